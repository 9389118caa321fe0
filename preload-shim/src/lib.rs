//! Sentinel's sensor for hosts with no root or no eBPF. It reports and redirects; it decides nothing.
//!
//! A hook may run in a signal handler, in the child of a `vfork`, or while an allocator starts. So nothing here
//! allocates, takes a lock or keeps a descriptor, and the shim's own system calls leave `errno` alone.

// Only the `shim` profile can do without `std`. The others build the library just to check it.
#![cfg_attr(panic = "abort", no_std)]
#![expect(unsafe_op_in_unsafe_fn, reason = "an unsafe function here passes on the promises of a C function's caller")]

#[macro_use]
mod base;
mod daemon;
mod files;
mod network;
mod processes;
mod syscall;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: it takes nothing.
    unsafe { libc::abort() }
}

#[link(name = "c")]
unsafe extern "C" {}

/// AddressSanitizer stops any program in which it is not the first library. It need not be: the shim has no `malloc`.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const core::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
