//! The shim's own system calls. They pass no other library's hooks, never cancel a thread, and leave `errno` alone.

use core::arch::asm;
use core::ffi::{CStr, c_int, c_long};

/// Makes a system call, again if a signal interrupts it.
macro_rules! call {
    ($name:ident $(, $argument:expr)*) => {{
        let arguments = [$($argument as usize),*];
        // SAFETY: each caller passes what its call takes, and buffers of the lengths that it names.
        unsafe { $crate::base::kernel::call(libc::$name, &arguments) }
    }};
}

pub(crate) unsafe fn call(number: c_long, given: &[usize]) -> Result<usize, c_int> {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    loop {
        let result: isize;
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e,
            in("x5") f, options(nostack));
        match result {
            -4095..0 if -result as c_int == libc::EINTR && number != libc::SYS_close => {}
            -4095..0 => return Err(-result as c_int),
            _ => return Ok(result as usize),
        }
    }
}

/// A descriptor that lives no longer than the hook, so that the program can neither close nor reuse it.
pub(crate) struct Descriptor(pub(crate) c_int);

impl Descriptor {
    pub(crate) fn open(folder: c_int, path: &CStr, flags: c_int) -> Option<Self> {
        let flags = flags | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        call!(SYS_openat, folder, path.as_ptr(), flags).ok().map(|number| Self(number as c_int))
    }

    pub(crate) fn socket(family: c_int, kind: c_int, protocol: c_int) -> Result<Self, c_int> {
        call!(SYS_socket, family, kind | libc::SOCK_CLOEXEC, protocol).map(|number| Self(number as c_int))
    }

    pub(crate) fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = call!(SYS_pread64, self.0, buffer.as_mut_ptr(), buffer.len(), offset).unwrap_or(0);
        &buffer[..length]
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        _ = call!(SYS_close, self.0);
    }
}

pub(crate) fn pid() -> u32 {
    call!(SYS_getpid).unwrap_or(0) as u32
}

/// Nanoseconds on the monotonic clock.
pub(crate) fn now() -> u64 {
    let mut time = [0_u64; 2];
    _ = call!(SYS_clock_gettime, libc::CLOCK_MONOTONIC, &raw mut time);
    time[0] * 1_000_000_000 + time[1]
}

pub(crate) fn stat(descriptor: c_int) -> Option<libc::stat> {
    let mut about: libc::stat = zeroed();
    call!(SYS_fstat, descriptor, &raw mut about).ok().map(|_| about)
}

pub(crate) fn stat_at(folder: c_int, path: &CStr, flags: c_int) -> Option<libc::stat> {
    let mut about: libc::stat = zeroed();
    call!(SYS_newfstatat, folder, path.as_ptr(), &raw mut about, flags).ok().map(|_| about)
}

pub(crate) fn file_type(about: &libc::stat) -> libc::mode_t {
    about.st_mode & libc::S_IFMT
}

/// The C structures for which all zeros are valid.
pub(crate) trait Plain {}
impl Plain for libc::stat {}
impl Plain for libc::msghdr {}
impl Plain for libc::siginfo_t {}
impl Plain for libc::Dl_info {}

pub(crate) fn zeroed<T: Plain>() -> T {
    // SAFETY: that is what `Plain` says.
    unsafe { core::mem::zeroed() }
}
