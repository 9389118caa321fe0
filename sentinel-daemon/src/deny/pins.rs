//! Keeps the programs attached if the daemon is killed, and clears away those that nothing needs any more.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::bpf;
use crate::record::random;

const BPF_FS: &str = "/sys/fs/bpf";
const PREFIX: &str = "sentinel-deny-";
/// A symlink among the pins, to the cgroup that they serve.
const OWNER: &str = "cgroup";

/// Pins `objects`, and only then lets go of what an earlier daemon pinned for this cgroup.
pub(super) fn hold(cgroup: &Path, objects: &[OwnedFd]) -> Result<()> {
    if statfs(BPF_FS)?.filesystem_type() != BPF_FS_MAGIC {
        mount(Some("bpf"), BPF_FS, Some("bpf"), MsFlags::empty(), Some("mode=700"))?;
    }
    let folder = Path::new(BPF_FS).join(format!("{PREFIX}{:016x}", u64::from_ne_bytes(random()?)));
    fs::create_dir(&folder)?;
    symlink(cgroup, folder.join(OWNER))?;
    for (number, object) in objects.iter().enumerate() {
        bpf::pin(object, &folder.join(number.to_string()))?;
    }
    sweep(cgroup, Some(&folder));
    Ok(())
}

/// Removes the pins of `cgroup` except `kept`, and those of every cgroup that is gone.
pub(super) fn sweep(cgroup: &Path, kept: Option<&Path>) {
    let entries = fs::read_dir(BPF_FS).into_iter().flatten().flatten();
    for folder in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let folder = folder.path();
        let is_stale = fs::read_link(folder.join(OWNER)).is_ok_and(|owner| owner == cgroup || !owner.exists());
        if is_stale && kept != Some(&folder) {
            _ = fs::remove_dir_all(folder);
        }
    }
}
