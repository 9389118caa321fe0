//! The cgroup that holds a watched group.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) struct Cgroup {
    path: PathBuf,
    folder: File,
    events: File,
}

impl Cgroup {
    /// Makes a cgroup at the top of the tree, where only root can move a process out of it.
    pub(crate) fn create(name: &str) -> Result<Self> {
        let path = hierarchy()?.join(name);
        fs::create_dir(&path).with_context(|| format!("cannot make the cgroup {}", path.display()))?;
        // Runtimes size their heaps and pools from what they read here.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        Self::open(&path)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = |path: &Path| File::open(path).with_context(|| format!("cannot open {}", path.display()));
        Ok(Self { path: path.to_owned(), folder: open(path)?, events: open(&path.join("cgroup.events"))? })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn folder(&self) -> &File {
        &self.folder
    }

    /// A file that has priority data when [`Self::is_empty`] may have changed.
    pub(crate) fn events(&self) -> &File {
        &self.events
    }

    /// A file that a process writes `0` to, to join.
    pub(crate) fn entrance(&self) -> Result<File> {
        Ok(OpenOptions::new().write(true).open(self.path.join("cgroup.procs"))?)
    }

    pub(crate) fn members(&self) -> Vec<u32> {
        let members = fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default();
        members.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        let mut text = [0; 128];
        !self.events.read_at(&mut text, 0).is_ok_and(|length| text[..length].starts_with(b"populated 1"))
    }

    /// Removes it, and with it the programs that are attached to it. The kernel refuses unless it is empty.
    pub(crate) fn remove(&self) {
        _ = fs::remove_dir(&self.path);
    }
}

fn hierarchy() -> Result<PathBuf> {
    let mounts = fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
    let mounts = String::from_utf8_lossy(&mounts);
    let point = mounts.lines().filter(|line| line.contains(" - cgroup2 ")).find_map(|line| line.split(' ').nth(4));
    point
        .map(PathBuf::from)
        .context("cgroup v2 is not mounted: boot with systemd.unified_cgroup_hierarchy=1, or mount it")
}
