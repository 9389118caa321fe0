//! The first program under the shim. It becomes the guarded command, which the shim thus sees before it starts.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::Args;

#[derive(Args)]
pub(super) struct Preloaded {
    library: PathBuf,
    user: String,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl Preloaded {
    pub(super) fn run(self) -> Result<ExitCode> {
        let library = CString::new(self.library.into_os_string().into_vec())?;
        // SAFETY: the name ends in NUL, and nothing is loaded.
        let is_loaded = !unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null();
        // The loader only warns, and would run the command unguarded.
        ensure!(is_loaded, "the loader did not take the shim, so the command was not started");
        let error = Command::new(&self.command[0]).args(&self.command[1..]).exec();
        Ok(super::run::cannot_run(&self.command[0], &self.user, &error))
    }
}
