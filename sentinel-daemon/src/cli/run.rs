//! `sentinel run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{StateFolder, news, say};
use crate::account::Account;
use crate::config::Config;
use crate::control::{Client, Subject, Watch};
use crate::launch::{self, Confinement, Signals, Trust};
use crate::observe::Cgroup;
use crate::record::{printable, random};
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
        let state = Arc::new(State::create(&self.state.state_dir)?);
        let name = format!("sentinel-{:016x}", u64::from_ne_bytes(random()?));
        let trust = Trust::gather(&config.tls.roots, &name)?;

        let confinement = Confinement::prepare(&config.confine, &account)?;
        let signals = Signals::catch()?;
        let cgroup = Cgroup::hierarchy()?.join(&name);
        let watch = Watch {
            name,
            subject: Subject::Launched { cgroup: cgroup.clone() },
            account: account.clone(),
            config: config_text,
            roots: trust.roots(),
            scratch: Some(trust.folder().to_owned()),
        };
        let (mut client, authority) = Client::guard(&state, watch, news::show)?;
        trust.write(&authority)?;
        let mut child = match launch::spawn(&self.command, &account, &Cgroup::open(&cgroup)?, &trust, confinement)? {
            Ok(child) => child,
            Err(error) => {
                let program = printable(&self.command[0].to_string_lossy());
                say(format!("cannot run {program} as {}: {error}", account.name));
                return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
        };
        let status = signals.wait_for(&mut child)?;
        if let Some(end) = client.leave() {
            news::sum_up(&end);
        }
        Ok(launch::end_like(status))
    }
}
