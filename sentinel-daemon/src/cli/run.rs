//! `sentinel run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::Shutdown;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{StateFolder, say};
use crate::account::Account;
use crate::config::Config;
use crate::control::{self, Reply, Watch};
use crate::launch::{self, Confinement, Signals, Trust};
use crate::observe::Cgroup;
use crate::record::{Event, Tally, printable, random};
use crate::state::State;

/// Run a command and its descendants under the guard
#[derive(Args)]
pub(super) struct Run {
    /// The user that the command runs as [default: sudo's caller]
    #[arg(long, value_name = "U")]
    user: Option<String>,
    /// The configuration [default: /etc/sentinel/config.toml, if it exists]
    #[arg(long, value_name = "F")]
    config: Option<PathBuf>,
    #[command(flatten)]
    state: StateFolder,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (config, config_text) = Config::load(self.config.as_deref())?;
        ensure!(nix::unistd::geteuid().is_root(), "the guard needs root to load its kernel programs: try sudo");
        let user = self.user.or_else(|| std::env::var("SUDO_USER").ok().filter(|user| user != "root"));
        let account = Account::named(&user.context("name the user that the command runs as, with --user")?)?;
        if account.uid == 0 {
            say("the command runs as root, so it can switch the guard off");
        }
        let state = State::create(&self.state.state_dir)?;
        let name = format!("sentinel-{:016x}", u64::from_ne_bytes(random()?));
        let trust = Trust::gather(&config.tls.roots, &name)?;

        let confinement = Confinement::prepare(&config.confine, &account)?;
        let signals = Signals::catch()?;
        let cgroup = Cgroup::create(&name)?;
        let tidy = Tidy(&cgroup, &trust);
        let watch = Watch {
            cgroup: cgroup.path().to_owned(),
            account,
            config: config_text,
            roots: trust.roots(),
            scratch: trust.folder().to_owned(),
        };
        let (mut replies, authority) = control::connect(&state, &watch, show)?;
        trust.write(&authority)?;
        let mut child = match launch::spawn(&self.command, &watch.account, &cgroup, &trust, confinement)? {
            Ok(child) => child,
            Err(error) => {
                let program = printable(&self.command[0].to_string_lossy());
                say(format!("cannot run {program} as {}: {error}", watch.account.name));
                return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
        };

        let socket = replies.get_ref().try_clone()?;
        let listener = thread::spawn(move || {
            let mut has_ended = false;
            while let Some(reply) = control::receive(&mut replies) {
                let lingering = matches!(reply, Reply::Ended { lingering: true, .. });
                has_ended |= matches!(reply, Reply::Ended { .. });
                show(reply);
                if lingering {
                    return;
                }
            }
            if !has_ended {
                say("the daemon has died, so the command has no network");
            }
        });
        let status = signals.wait_for(&mut child)?;
        _ = socket.shutdown(Shutdown::Write);
        _ = listener.join();
        drop(tidy);
        Ok(launch::end_like(status))
    }
}

/// Removes what `run` made, unless processes still need it. The daemon then does.
struct Tidy<'a>(&'a Cgroup, &'a Trust);

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        if self.0.is_empty() {
            self.0.remove();
            _ = fs::remove_dir_all(self.1.folder());
        }
    }
}

fn show(reply: Reply) {
    match reply {
        Reply::Event(event) => {
            say(&event);
            show_remedy(&event);
        }
        Reply::Ended { tally, lingering } => {
            sum_up(&tally);
            if lingering {
                say("the processes that the command left running stay guarded");
            }
        }
        Reply::Ready { .. } | Reply::Failed(_) => {}
    }
}

fn show_remedy(event: &Event) {
    if let Some(remedy) = &event.remedy {
        say(format!("  to allow it: {}", printable(remedy)));
    }
}

fn sum_up(tally: &Tally) {
    let counts = [(tally.blocked, "blocked"), (tally.redacted, "redacted"), (tally.rerouted, "kept local")];
    let counts: Vec<String> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    match tally.examples.first() {
        None => say("nothing had to be stopped"),
        Some(event) if event.enforced == Some(false) => {
            say(format!("not enforced, or there would be {}:", counts.join(", ")))
        }
        Some(_) => say(format!("{}:", counts.join(", "))),
    }
    tally.examples.iter().for_each(|event| say(format!("  {event}")));
}
