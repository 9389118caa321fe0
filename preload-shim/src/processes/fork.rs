//! Reports each fork before either side goes on, so that no event of the child or the parent comes ahead of it.

use core::arch::naked_asm;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sentinel_ebpf::{Header, kind};

use super::OWNER;
use crate::base::hook::fail;
use crate::base::kernel;
use crate::daemon;
use crate::files::identity;

/// A fork that the parent will report, and that the child waits for.
#[derive(Clone, Copy)]
pub(super) struct Fork(pub(super) u32);

impl Fork {
    pub(super) fn begin() -> Self {
        Self(daemon::shared().map_or(0, |shared| shared.forks.fetch_add(1, Relaxed).wrapping_add(1)))
    }

    /// In the parent.
    pub(super) fn report(self, child: c_int) {
        report(kernel::pid(), child as u32);
        if let Some(slot) = self.slot() {
            _ = slot.try_update(SeqCst, SeqCst, |latest| self.is_after(latest).then_some(self.0));
            _ = call!(SYS_futex, slot.as_ptr(), libc::FUTEX_WAKE, c_int::MAX);
        }
    }

    /// In the child. It speaks for a parent that was killed meanwhile.
    pub(super) fn wait(self) {
        let Some(slot) = self.slot() else { return };
        let patience = [daemon::PATIENCE_SECONDS + 1, 0];
        while let Some(latest) = Some(slot.load(SeqCst)).filter(|&latest| self.is_after(latest)) {
            let woken = call!(SYS_futex, slot.as_ptr(), libc::FUTEX_WAIT, latest, &raw const patience);
            if !matches!(woken, Ok(_) | Err(libc::EAGAIN)) {
                daemon::shared().inspect(|shared| shared.lose());
                return report_unseen();
            }
        }
    }

    fn is_after(self, other: u32) -> bool {
        self.0.wrapping_sub(other).cast_signed() > 0
    }

    fn slot(self) -> Option<&'static AtomicU32> {
        daemon::shared().map(|shared| &shared.reported_forks[self.0 as usize % shared.reported_forks.len()])
    }
}

/// The caller is the parent, or a child that has not yet touched its descriptors.
fn report(parent: u32, child: u32) {
    let header = Header { pid: parent, local_pid: parent, number: child, ..daemon::header(kind::FORK) };
    daemon::send(&Header { streams: identity::streams(), ..header }, &[]);
}

/// Reports this process's own birth, which passed no hook.
pub(super) fn report_unseen() {
    let header = daemon::header_of(parent(), kind::FORK);
    daemon::send(&Header { number: kernel::pid(), streams: identity::streams_of(header.pid), ..header }, &[]);
}

fn parent() -> u32 {
    call!(SYS_getppid).unwrap_or(0) as u32
}

/// Calls something that returns twice, as `fork` does.
pub(crate) fn forking(fork: impl FnOnce() -> c_int) -> c_int {
    let begun = Fork::begin();
    let child = fork();
    match child {
        0 => {
            OWNER.store(kernel::pid(), Relaxed);
            begun.wait();
        }
        1.. => begun.report(child),
        _ => {}
    }
    child
}

hook!(fork, __fork => |real| -> c_int { forking(|| real()) });
hook!(late _Fork => |real| -> c_int { forking(|| real()) });
hook!(late forkpty => |real, master: usize, name: usize, modes: usize, size: usize| -> c_int {
    forking(|| real(master, name, modes, size))
});

// Its parent ends inside the C library.
hook!(daemon => |real, keeps_folder: c_int, keeps_streams: c_int| -> c_int {
    let parent = kernel::pid();
    let result = real(keeps_folder, keeps_streams);
    if kernel::pid() != parent {
        OWNER.store(kernel::pid(), Relaxed);
        report(parent, kernel::pid());
        daemon::send(&daemon::header_of(parent, kind::EXIT), &[]);
    }
    result
});

type Work = unsafe extern "C" fn(*mut c_void) -> c_int;

/// What a clone needs to begin, at the top of its own stack.
#[repr(C, align(16))]
struct Beginning {
    work: Work,
    argument: *mut c_void,
    flags: c_int,
    fork: Fork,
}

hook!(clone => |real, work: Option<Work>, stack: *mut Beginning, flags: c_int, argument: *mut c_void,
    parent_id: usize, storage: usize, child_id: usize| -> c_int {
    let Some(work) = work.filter(|_| !stack.is_null() && flags & libc::CLONE_THREAD == 0) else {
        return real(work, stack, flags, argument, parent_id, storage, child_id);
    };
    let (top, begun) = (stack.map_addr(|address| address & !15).sub(1), Fork::begin());
    top.write(Beginning { work, argument, flags, fork: begun });
    let child = real(Some(cloned), top, flags, top.cast(), parent_id, storage, child_id);
    if child > 0 && flags & libc::CLONE_VFORK == 0 {
        begun.report(child);
    }
    child
});

unsafe extern "C" fn cloned(beginning: *mut c_void) -> c_int {
    let Beginning { work, argument, flags, fork } = beginning.cast::<Beginning>().read();
    if flags & libc::CLONE_VM == 0 {
        OWNER.store(kernel::pid(), Relaxed);
    }
    if flags & libc::CLONE_VFORK == 0 {
        fork.wait()
    } else {
        report(parent(), kernel::pid())
    }
    let status = work(argument);
    super::exit::report();
    status
}

/// The child runs on its parent's stack, so the return address is kept in a register, and no frame can be.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> c_int {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("pop rdi", "mov eax, {call}", "syscall", "push rdi", "mov edi, eax", "jmp {then}",
        call = const libc::SYS_vfork, then = sym vforked);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, {flags}", "mov x1, 0", "mov x8, {call}", "svc 0", "b {then}",
        flags = const libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD, call = const libc::SYS_clone,
        then = sym vforked);
}

extern "C" fn vforked(result: c_int) -> c_int {
    match result {
        ..0 => return fail(-result),
        0 => report(parent(), kernel::pid()),
        _ => {}
    }
    result
}
