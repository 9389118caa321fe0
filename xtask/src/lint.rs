//! `cargo xtask lint`: formatting and lints, for Rust and for the Python tests.

use std::process::Command;

use anyhow::Result;

use crate::install;
use crate::shell::{Run, cargo};

pub(crate) fn run() -> Result<()> {
    cargo("fmt --all --check").run()?;
    cargo("clippy --locked --workspace --all-targets -- -D warnings").run()?;
    let ruff = install::python()?.join("ruff");
    Command::new(&ruff).args(["check", "--no-cache", "tests"]).run()?;
    Command::new(&ruff).args(["format", "--no-cache", "--check", "tests"]).run()
}
