//! Every way to run a program. One that loads the shim reports its own exec; one that does not is reported here.

use core::arch::naked_asm;
use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::Relaxed;

use libc::{AT_FDCWD, E2BIG, FILE};
use preload_protocol::{kind::UNFOLLOWED, reason};
use sentinel_ebpf::{FileId, Header, flag, kind};

use super::AGENT;
use super::environment::{self, Note, current};
use super::fork::Fork;
pub(crate) use super::program::Program;
use crate::base::hook::{fail, set_errno};
use crate::base::{Name, Names, kernel, text, texts};
use crate::daemon;
use crate::files::identity;

/// Replaces the program by calling `exec` with an environment.
pub(crate) unsafe fn exec(
    program: Program<'_>,
    arguments: Names,
    given: Names,
    exec: impl FnOnce(Names) -> c_int,
) -> c_int {
    let result = program.inspect(|path, obstacle| {
        if let Some(reason) = obstacle {
            report_unfollowed(kernel::pid(), identity::streams(), path, arguments, reason);
        }
        environment::complete(given, note(obstacle, None), obstacle != Some(reason::FOREIGN), exec)
    });
    result.flatten().unwrap_or_else(|| fail(E2BIG))
}

/// Starts a child by calling `spawn` with a place for its number and an environment.
unsafe fn spawn(
    program: Program<'_>,
    pid: *mut c_int,
    arguments: Names,
    given: Names,
    spawn: impl FnOnce(*mut c_int, Names) -> c_int,
) -> c_int {
    let result = program.inspect(|path, obstacle| {
        let (fork, mut own) = (Fork::begin(), 0);
        let child = if pid.is_null() { &raw mut own } else { pid };
        let preloads = obstacle != Some(reason::FOREIGN);
        let error = environment::complete(given, note(obstacle, Some(fork)), preloads, |all| spawn(child, all))?;
        if error == 0 {
            let unfollowed = obstacle.map(|reason| (reason, identity::streams_of(*child as u32)));
            fork.report(*child);
            if let Some((reason, streams)) = unfollowed {
                report_unfollowed(*child as u32, streams, path, arguments, reason);
            }
        }
        Some(error)
    });
    result.flatten().unwrap_or(E2BIG)
}

/// A program that does not read the note would pass it on to its own children, so it gets a blank one.
fn note(obstacle: Option<u32>, fork: Option<Fork>) -> Note {
    let blank = Note { pid: kernel::pid(), ..Note::default() };
    if obstacle.is_some() { blank } else { Note { agent: AGENT.load(Relaxed), fork, ..blank } }
}

unsafe fn report_unfollowed(pid: u32, streams: [FileId; 3], path: &CStr, arguments: Names, reason: u32) {
    let Some(shared) = daemon::shared() else { return };
    let flags = if shared.first.load(Relaxed) == pid { flag::AGENT } else { 0 };
    let header = Header { flags, ..daemon::header_of(pid, kind::EXEC) };
    super::report_exec(shared, header, streams, path, arguments);
    daemon::send(&Header { kind: UNFOLLOWED.into(), number: reason, streams, ..header }, &[path.to_bytes_with_nul()]);
}

hook!(execve => |real, path: Name, arguments: Names, given: Names| -> c_int {
    exec(Program::At(AT_FDCWD, text(path)), arguments, given, |all| real(path, arguments, all))
});
hook!(execvpe => |real, name: Name, arguments: Names, given: Names| -> c_int {
    exec(Program::Searched(text(name)), arguments, given, |all| real(name, arguments, all))
});
hook!(fexecve => |real, file: c_int, arguments: Names, given: Names| -> c_int {
    exec(Program::At(file, c""), arguments, given, |all| real(file, arguments, all))
});

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(folder: c_int, path: Name, arguments: Names, given: Names, flags: c_int) -> c_int {
    exec(Program::At(folder, text(path)), arguments, given, |all| {
        call!(SYS_execveat, folder, path, arguments, all, flags).map_or_else(fail, |_| 0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Name, arguments: Names) -> c_int {
    execve(path, arguments, current())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: Name, arguments: Names) -> c_int {
    execvpe(name, arguments, current())
}

unsafe extern "C" fn execv_with_variables(path: Name, arguments: Names) -> c_int {
    execve(path, arguments, *arguments.add(texts(arguments).count() + 1).cast())
}

/// Stable Rust cannot define a variadic function. This lays the arguments that came in registers just below those
/// that came on the stack, which makes them one list.
macro_rules! listed {
    ($($name:ident => $target:ident),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() -> c_int {
            #[cfg(target_arch = "x86_64")]
            naked_asm!("pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push rax",
                "call {}", "pop rcx", "add rsp, 40", "push rcx", "ret", sym $target);
            #[cfg(target_arch = "aarch64")]
            naked_asm!("stp x30, x1, [sp, -64]!", "stp x2, x3, [sp, 16]", "stp x4, x5, [sp, 32]",
                "stp x6, x7, [sp, 48]", "add x1, sp, 8", "bl {}", "ldr x30, [sp], 64", "ret", sym $target);
        }
    )*};
}

listed!(execl => execv, execlp => execvp, execle => execv_with_variables);

hook!(posix_spawn => |real, pid: *mut c_int, path: Name, actions: usize, options: usize, arguments: Names,
    given: Names| -> c_int {
    let program = Program::At(AT_FDCWD, text(path));
    spawn(program, pid, arguments, given, |pid, all| real(pid, path, actions, options, arguments, all))
});
hook!(posix_spawnp => |real, pid: *mut c_int, name: Name, actions: usize, options: usize, arguments: Names,
    given: Names| -> c_int {
    let program = Program::Searched(text(name));
    spawn(program, pid, arguments, given, |pid, all| real(pid, name, actions, options, arguments, all))
});

hook!(system => |real, command: Name| -> c_int {
    environment::complete_command(command, |command| real(command)).unwrap_or_else(|| fail(E2BIG))
});
hook!(popen => |real, command: Name, mode: Name| -> *mut FILE {
    environment::complete_command(command, |command| real(command, mode)).unwrap_or_else(|| {
        set_errno(E2BIG);
        core::ptr::null_mut()
    })
});
