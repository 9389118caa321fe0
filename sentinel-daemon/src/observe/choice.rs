//! The one place that chooses a sensor.

use std::path::Path;

use anyhow::{Result, bail};
use nix::errno::Errno;

use super::Cgroup;
use super::offsets::BTF;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum SensorKind {
    /// Kernel probes, which see every program. They need root
    Ebpf,
    /// A library that is loaded into each program
    Shim,
}

impl SensorKind {
    /// Why the shim is used, or `None` if the probes are. Probes that then fail to load are an error, not a reason.
    pub(crate) fn reason_for_shim(wanted: Option<Self>) -> Result<Option<&'static str>> {
        match (wanted, lack()) {
            (Some(Self::Shim), _) => Ok(Some("as asked")),
            (Some(Self::Ebpf), Some(lack)) => bail!("the kernel probes cannot be used {lack}"),
            (_, lack) => Ok(lack),
        }
    }
}

/// What this host or user plainly does not have.
fn lack() -> Option<&'static str> {
    let release = nix::sys::utsname::uname().map(|about| about.release().to_string_lossy().into_owned());
    // SAFETY: with no request, the call can only fail.
    let has_no_call = || Errno::result(unsafe { libc::syscall(libc::SYS_bpf, -1, 0, 0) }) == Err(Errno::ENOSYS);
    if !nix::unistd::geteuid().is_root() {
        Some("without root")
    } else if has_no_call() {
        Some("on a kernel without eBPF")
    } else if release.is_ok_and(|release| is_too_old(&release)) {
        Some("on a kernel older than 5.15")
    } else if !Path::new(BTF).exists() {
        Some("on a kernel without BTF")
    } else {
        Cgroup::hierarchy().is_err().then_some("without cgroup v2")
    }
}

fn is_too_old(release: &str) -> bool {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (5, 15))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plainly_old_release_is_too_old() {
        let verdicts = ["4.19.0-27-amd64", "5.4.0", "5.15.0-91-generic", "6.1-rc2", "odd"].map(super::is_too_old);
        assert_eq!(verdicts, [true, true, false, false, false]);
    }
}
