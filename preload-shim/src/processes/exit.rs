//! Reports the end of a process: by itself, or by the parent that learns that a signal killed it.

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use sentinel_ebpf::{Header, kind};

use crate::base::kernel;
use crate::daemon;
use crate::files::identity;

/// The process whose destructors have run. One of the others may still call `_exit`.
static ENDED: AtomicU32 = AtomicU32::new(0);

/// It covers `exit` and a return from `main`, after the program's own handlers.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = end;

extern "C" fn end() {
    report();
    ENDED.store(kernel::pid(), Relaxed);
}

pub(crate) fn report() {
    if ENDED.load(Relaxed) != kernel::pid() {
        daemon::send(&Header { streams: identity::streams(), ..daemon::header(kind::EXIT) }, &[]);
    }
}

hook!(_exit, _Exit, quick_exit => |real, status: c_int| -> () {
    report();
    real(status);
});

hook!(wait => |real, status: *mut c_int| -> c_int { waiting(status, |status| real(status)) });
hook!(wait3 => |real, status: *mut c_int, options: c_int, usage: usize| -> c_int {
    waiting(status, |status| real(status, options, usage))
});
hook!(waitpid, wait4 => |real, pid: c_int, status: *mut c_int, options: c_int, usage: usize| -> c_int {
    waiting(status, |status| real(pid, status, options, usage))
});
hook!(waitid => |real, of: c_int, id: c_int, about: *mut libc::siginfo_t, options: c_int| -> c_int {
    let mut own = kernel::zeroed();
    let about = if about.is_null() { &raw mut own } else { about };
    let result = real(of, id, about, options);
    if result == 0 && options & libc::WNOWAIT == 0 && matches!((*about).si_code, libc::CLD_KILLED | libc::CLD_DUMPED) {
        report_killed((*about).si_pid());
    }
    result
});

unsafe fn waiting(status: *mut c_int, wait: impl FnOnce(*mut c_int) -> c_int) -> c_int {
    let mut own = 0;
    let status = if status.is_null() { &raw mut own } else { status };
    let child = wait(status);
    if child > 0 && libc::WIFSIGNALED(*status) {
        report_killed(child);
    }
    child
}

fn report_killed(child: c_int) {
    daemon::send(&daemon::header_of(child as u32, kind::EXIT), &[]);
}
