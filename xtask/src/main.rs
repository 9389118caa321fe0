//! Every developer task, as `cargo xtask TASK`.

mod ebpf;
mod install;
mod lint;
mod shell;
mod test;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask TASK

  test [PYTEST ARGUMENT]...   run every test, or only the black-box tests that the arguments select
  lint                        run rustfmt, clippy and ruff
  ebpf [--check]              rebuild sentinel-ebpf/probes.o, or fail if it is stale";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    std::env::set_current_dir(shell::workspace())?;
    match arguments[..] {
        ["test", ref selection @ ..] => test::run(selection),
        ["lint"] => lint::run(),
        ["ebpf"] => ebpf::rebuild(),
        ["ebpf", "--check"] => ebpf::check(),
        _ => bail!(USAGE),
    }
}
