//! Builds the preload shim, which the binary carries. Stable Cargo cannot depend on a shared library by itself.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (target, folder) = (env::var("TARGET")?, PathBuf::from(env::var("OUT_DIR")?));
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--quiet", "--package", "preload-shim", "--profile", "shim", "--target", &target]);
    // The outer build holds the lock on its own folder, and its flags and linters are not meant for the shim.
    cargo.arg("--target-dir").arg(&folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    let is_outer = |name: &String| name.starts_with("CARGO_PROFILE_") || name.ends_with("RUSTFLAGS");
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(is_outer).chain(["RUSTC_WORKSPACE_WRAPPER".into()]) {
        cargo.env_remove(name);
    }
    if !cargo.status()?.success() {
        return Err("the preload shim does not build".into());
    }
    println!("cargo::rustc-env=SHIM_LIBRARY={}", folder.join(target).join("shim/libsentinel_shim.so").display());
    for source in ["preload-shim/src", "preload-shim/protocol", "preload-shim/build.rs", "preload-shim/Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    for source in ["sentinel-ebpf/src", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    Ok(())
}
