//! Keeps the programs attached if the daemon is killed, and clears away those that nothing needs any more.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::bpf;
use crate::observe::Cgroup;
use crate::record::random;

const BPF_FS: &str = "/sys/fs/bpf";
const PREFIX: &str = "sentinel-deny-";
/// A symlink among the pins, to the cgroup that they serve.
const OWNER: &str = "cgroup";

pub(super) struct Pins(PathBuf);

impl Pins {
    /// Pins `objects`, and only then lets go of what an earlier daemon pinned for this cgroup.
    pub(super) fn hold(cgroup: &Cgroup, objects: &[OwnedFd]) -> Result<Self> {
        if statfs(BPF_FS)?.filesystem_type() != BPF_FS_MAGIC {
            mount(Some("bpf"), BPF_FS, Some("bpf"), MsFlags::empty(), Some("mode=700"))?;
        }
        let pins = Self(Path::new(BPF_FS).join(format!("{PREFIX}{:016x}", u64::from_ne_bytes(random()?))));
        fs::create_dir(&pins.0)?;
        symlink(cgroup.path(), pins.0.join(OWNER))?;
        for (number, object) in objects.iter().enumerate() {
            bpf::pin(object, &pins.0.join(number.to_string()))?;
        }
        sweep(cgroup, Some(&pins.0));
        Ok(pins)
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// Removes the pins of `cgroup` except `kept`, and those of every cgroup that is gone.
pub(super) fn sweep(cgroup: &Cgroup, kept: Option<&Path>) {
    let entries = fs::read_dir(BPF_FS).into_iter().flatten().flatten();
    for folder in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let folder = folder.path();
        let is_stale = fs::read_link(folder.join(OWNER)).is_ok_and(|owner| owner == cgroup.path() || !owner.exists());
        if is_stale && kept != Some(&folder) {
            _ = fs::remove_dir_all(folder);
        }
    }
}
