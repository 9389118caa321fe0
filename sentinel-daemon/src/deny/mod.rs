//! Paths that a watched group may not open.

use std::sync::Arc;

use anyhow::{Result, ensure};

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
        ensure!(self.paths.is_empty(), "[deny] is not supported");
        Ok(())
    }
}

/// The denial in force for one group.
pub(crate) struct Denial;

impl Denial {
    /// `pid` is a process whose root folder and namespaces the group has, or is about to get.
    pub(crate) fn start(_: &[String], _: &Cgroup, _pid: i32, _: &Account, _: &Arc<Reporter>) -> Result<Self> {
        Ok(Self)
    }

    /// How paths are denied, or `None` if none is.
    pub(crate) fn mechanism(&self) -> Option<&'static str> {
        None
    }
}
