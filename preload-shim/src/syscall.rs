//! The C library's `syscall`, through which programs reach the calls that it has no function for.

use core::ffi::{c_int, c_long};

use libc::AT_FDCWD;

use crate::base::hook::fail;
use crate::base::{Name, text};
use crate::files::{self, identity};
use crate::processes::exec::{Program, exec};
use crate::processes::{exit, fork, output};
use crate::{daemon, network};

hook!(syscall => |real, number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize| -> isize {
    let arguments = [a, b, c, d, e, f];
    let call = |[a, b, c, d, e, f]: [usize; 6]| real(number, a, b, c, d, e, f);
    watched(number, arguments, call).or_else(|| network::hooks::system_call(number, arguments))
        .unwrap_or_else(|| call(arguments))
});

unsafe fn watched(number: c_long, arguments: [usize; 6], call: impl Fn([usize; 6]) -> isize) -> Option<isize> {
    let [a, b, c, d, e, f] = arguments;
    let plain = || call(arguments) as c_int;
    // Only a child with memory and a stack like its parent's can return through this function.
    let forks = |flags: usize, stack: usize| flags & (libc::CLONE_VM | libc::CLONE_VFORK) as usize == 0 && stack == 0;
    let result = match number {
        libc::SYS_read | libc::SYS_pread64 => return Some(output::filled(call(arguments), a as _, b as _)),
        libc::SYS_readv => return Some(output::scattered(call(arguments), a as _, b as _, c)),

        libc::SYS_openat => files::open(b as Name, c as _, |flags| call([a, b, flags as usize, d, e, f]) as c_int),
        libc::SYS_openat2 => match plain() {
            descriptor @ 0.. => files::opened(descriptor, b as Name, (c as *const u64).read_unaligned() as _, true),
            failure => failure,
        },
        libc::SYS_open_by_handle_at => files::opened(plain(), core::ptr::null(), c as _, true),
        libc::SYS_linkat | libc::SYS_renameat2 | RENAMEAT => files::moved(plain(), b as Name, c as _, d as Name),
        libc::SYS_symlinkat => files::made(plain(), b as _, c as Name),
        libc::SYS_chdir | libc::SYS_fchdir => files::entered(plain()),
        libc::SYS_socketpair => identity::paired(plain(), d as _),
        // A ring opens and connects with no further call. Programs fall back when the kernel has none.
        libc::SYS_io_uring_setup if daemon::enforces() => fail(libc::ENOSYS),

        libc::SYS_clone if forks(a, b) => fork::forking(plain),
        libc::SYS_clone3 if a != 0 && b >= 64 && forks(*(a as *const usize), *(a as *const usize).add(5)) => {
            fork::forking(plain)
        }
        libc::SYS_execve => exec(Program::At(AT_FDCWD, text(a as Name)), b as _, c as _, |all| {
            call([a, b, all as usize, d, e, f]) as c_int
        }),
        libc::SYS_execveat => exec(Program::At(a as _, text(b as Name)), c as _, d as _, |all| {
            call([a, b, c, all as usize, e, f]) as c_int
        }),
        libc::SYS_exit_group => {
            exit::report();
            plain()
        }

        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => files::open(a as Name, b as _, |flags| call([a, flags as usize, c, d, e, f]) as c_int),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat => files::opened(plain(), a as Name, libc::O_WRONLY, false),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link | libc::SYS_rename => files::moved(plain(), a as Name, AT_FDCWD, b as Name),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_symlink => files::made(plain(), AT_FDCWD, b as Name),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_fork => fork::forking(plain),
        _ => return None,
    };
    Some(result as isize)
}

/// The `libc` crate has no name for it on ARM.
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
