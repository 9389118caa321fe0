//! Starts the guarded command: inside the cgroup, as its user, trusting the gate.

mod confine;
mod signals;
mod trust;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::Result;
pub(crate) use confine::{Confinement, Settings as ConfineSettings};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
pub(crate) use signals::{Signals, end_like};
pub(crate) use trust::{SYSTEM_BUNDLES, Trust};

use crate::account::Account;
use crate::observe::Cgroup;

/// The outer error is the guard's, and the inner one the command's own.
pub(crate) fn spawn(
    words: &[OsString],
    account: &Account,
    cgroup: &Cgroup,
    trust: &Trust,
    confinement: Confinement,
) -> Result<io::Result<Child>> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(trust.variables());
    // sudo leaves root's home behind, which the agent could not use.
    let roots_home = Account::named("0").ok().map(|root| root.home.into_os_string());
    if std::env::var_os("HOME").is_none_or(|home| Some(home) == roots_home) {
        command.env("HOME", &account.home);
    }
    for name in ["USER", "LOGNAME"].into_iter().filter(|name| std::env::var_os(name).is_some()) {
        command.env(name, &account.name);
    }

    let (entrance, overlay) = (cgroup.entrance()?, trust.overlay()?);
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from_raw).collect();
    let prepare = move || -> io::Result<()> {
        (&entrance).write_all(b"0")?;
        overlay.mount();
        confinement.apply()?;
        setgroups(&groups)?;
        setgid(gid)?;
        setuid(uid)?;
        // Killing `run` kills the command, as killing the command itself would.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls, on data that was allocated before the fork.
    Ok(unsafe { command.pre_exec(prepare) }.spawn())
}
