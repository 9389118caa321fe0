//! Paths that a watched group may not open.
//!
//! `rules` restates the user's patterns for the group's mounts, `automaton` compiles them into one table, and `hooks`
//! has the kernel run it. The daemon takes no part in a verdict, and only records what was refused.

mod automaton;
mod bpf;
mod hooks;
mod pins;
mod refusals;
mod rules;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use sentinel_core::policy::Mode;

use self::hooks::{Hooks, Mechanism};
use self::refusals::Refusals;
use crate::account::Account;
use crate::observe::Cgroup;
use crate::record::Reporter;

/// The `[deny]` table.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) paths: Vec<String>,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        automaton::compile(&rules::as_written(&self.paths)?).map(drop)
    }
}

/// The denial in force for one group. It outlasts the daemon, until it is lifted.
pub(crate) struct Denial(Option<InForce>);

struct InForce {
    mechanism: Mechanism,
    refusals: Refusals,
}

impl Denial {
    /// `pid` is a process whose root folder and namespaces the group has, or is about to get.
    pub(crate) fn start(
        paths: &[String],
        cgroup: &Cgroup,
        pid: i32,
        account: &Account,
        reporter: &Arc<Reporter>,
    ) -> Result<Self> {
        if paths.is_empty() {
            return Ok(Self(None));
        }
        let states = automaton::compile(&rules::for_process(paths, pid, account)?)?;
        let hooks = Hooks::attach(&states, cgroup, reporter.mode() == Mode::Enforce)?;
        pins::hold(cgroup.path(), &hooks.lasting).context("cannot pin the programs that deny paths")?;
        let refusals = Refusals::follow(hooks.refusals, reporter.clone())?;
        Ok(Self(Some(InForce { mechanism: hooks.mechanism, refusals })))
    }

    /// Ends the denial of this cgroup, whichever daemon began it.
    pub(crate) fn lift(cgroup: &Path) {
        pins::sweep(cgroup, None);
    }

    /// How paths are denied, or `None` if none is.
    pub(crate) fn mechanism(&self) -> Option<&'static str> {
        self.0.as_ref().map(|denial| denial.mechanism.name)
    }

    /// Records all that has been refused so far.
    pub(crate) fn settle(&self) {
        self.0.iter().for_each(|denial| denial.refusals.settle());
    }
}
