//! Makes `run` look like the command itself to whoever signals it or waits for it.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode, ExitStatus};

use anyhow::Result;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid, getsid};

const PASSED_ON: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]
};

pub(crate) struct Signals(SignalFd);

impl Signals {
    /// Holds signals back from now on. It must come before any other thread starts.
    pub(crate) fn catch() -> Result<Self> {
        let caught: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
        caught.thread_block()?;
        // SAFETY: no handler is installed. An inherited "ignore" would make the kernel discard the exit status.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Self(SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC)?))
    }

    /// Passes signals on until the command has ended.
    pub(crate) fn wait_for(&self, child: &mut Child) -> Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let Some(caught) = self.0.read_signal()? else { continue };
            let number = Signal::try_from(caught.ssi_signo.cast_signed())?;
            // The terminal signals the command by itself, except that a hang-up reaches only the session's leader.
            let is_hang_up = number == Signal::SIGHUP && getsid(None) == Ok(getpid());
            if number != Signal::SIGCHLD && (caught.ssi_code != libc::SI_KERNEL || is_hang_up) {
                _ = kill(Pid::from_raw(child.id().cast_signed()), number);
            }
        }
    }
}

/// Ends with the command's exit code, or dies of its signal.
pub(crate) fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(number) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        _ = nix::sys::prctl::set_dumpable(false);
        // SAFETY: no handler is installed.
        _ = unsafe { signal(number, SigHandler::SigDfl) };
        _ = SigSet::from(number).thread_unblock();
        _ = raise(number);
    }
    ExitCode::from(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8)
}
