//! `cargo xtask bench`: builds the measuring program in `xtask/bench/` and runs it in a network of its own.

use anyhow::Result;

use crate::install;
use crate::shell::{self, Run, as_root, cargo, target};

pub(crate) fn run(sections: &[&str]) -> Result<()> {
    install::debian(&["iproute2", "nginx-light"])?;
    let sentinel = shell::sentinel()?;
    cargo("build --locked --release --package xtask --example bench").run()?;
    as_root(&[("SENTINEL", sentinel.as_ref())], "unshare")
        .args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"])
        .arg(target().join("release/examples/bench"))
        .args(sections)
        .run()
}
