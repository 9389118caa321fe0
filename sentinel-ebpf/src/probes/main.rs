//! Sentinel's kernel programs. One copy is loaded for each watched cgroup.

#![no_std]
#![no_main]

mod event;
mod files;
mod inbound;
mod kernel;
mod processes;
mod sockets;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this loop.
    loop {}
}
