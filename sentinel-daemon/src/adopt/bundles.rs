//! Adds the gate's certificate to a container's own roots, by a mount that nothing outside the container sees.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{chroot, fchdir, gettid};

use crate::account::Account;
use crate::launch::SYSTEM_BUNDLES;
use crate::learn::Files;
use crate::observe::{Mount, Task};
use crate::state::State;

/// In the name of each mounted file, so that a later `watch` knows it.
const MARK: &str = "sentinel-bundle-";

pub(crate) struct Bundles {
    agent: Task,
    files: Files,
    namespace: File,
    root: File,
}

impl Bundles {
    pub(crate) fn of(agent: Task, account: &Account) -> Result<Self> {
        let (namespace, root) = (File::open(agent.entry("ns/mnt"))?, File::open(agent.entry("root"))?);
        Ok(Self { agent, files: Files::of(agent.pid, account.clone())?, namespace, root })
    }

    /// Covers each bundle with a read-only copy that also holds `authority`.
    pub(crate) fn add(&self, authority: &str, state: &State) -> Result<()> {
        let outsiders = [Some(std::process::id()), Some(1), self.starter()].into_iter().flatten().filter_map(Task::of);
        let outsiders: Vec<Task> = outsiders.collect();
        let is_own = outsiders.iter().all(|outsider| outsider.inode("ns/mnt") != self.agent.inode("ns/mnt"));
        ensure!(is_own, "it has no mount namespace of its own");
        let outside: Vec<Mount> = outsiders.iter().flat_map(|outsider| outsider.mounts()).collect();
        let spreads = |mount: &Mount| {
            let mut groups = mount.propagation.iter().filter_map(|word| word.strip_prefix("shared"));
            groups.any(|group| outside.iter().flat_map(|other| &other.propagation).any(|word| word.ends_with(group)))
        };
        let mut has_bundle = false;
        for path in SYSTEM_BUNDLES.map(Path::new) {
            let Some(roots) = self.files.text(path) else { continue };
            has_bundle = true;
            if !roots.contains(authority) {
                let target = self.files.place(path)?;
                ensure!(!spreads(&self.mount_of(&target)?), "a mount over {} would spread to the host", path.display());
                self.cover(&target, &format!("{authority}{roots}"), state)
                    .with_context(|| format!("cannot mount over {}", path.display()))?;
            }
        }
        ensure!(has_bundle, "it has no bundle of root certificates");
        Ok(())
    }

    pub(crate) fn restore(&self) -> Result<()> {
        let own_threads = File::open("/proc/self/task")?;
        let unmount = || {
            // The agent that the watch began with may have gone, so this thread's own list is read.
            let name = format!("{}/mountinfo", gettid());
            let mut listing = Vec::new();
            File::from(openat(&own_threads, &*name, OFlag::O_CLOEXEC, Mode::empty())?).read_to_end(&mut listing)?;
            let mut ours = Mount::all_in(&String::from_utf8_lossy(&listing))
                .into_iter()
                .filter(|mount| mount.source.to_string_lossy().contains(MARK));
            Ok(ours.try_for_each(|mount| umount2(&mount.point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW))?)
        };
        self.inside(unmount).context("cannot take the certificate out of its bundle")
    }

    /// The nearest ancestor outside the agent's cgroup: the container runtime, or systemd.
    fn starter(&self) -> Option<u32> {
        let mut ancestors = std::iter::successors(Some(self.agent), |task| Task::of(task.parent()?));
        ancestors.find(|task| task.text("cgroup") != self.agent.text("cgroup")).map(|task| task.pid)
    }

    fn mount_of(&self, file: &File) -> Result<Mount> {
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
        let id = about.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
        self.agent.mounts().into_iter().find(|mount| Some(mount.id) == id).context("its root folder is not a mount")
    }

    fn cover(&self, target: &File, text: &str, state: &State) -> Result<()> {
        let name = format!("{MARK}{}", std::process::id());
        let mut copy = state.private_file(&name)?;
        let mut mount = || {
            copy.write_all(text.as_bytes())?;
            copy.set_permissions(Permissions::from_mode(0o644))?;
            let mount = detached_mount(&copy)?;
            let (from, to) = (mount.as_raw_fd(), target.as_raw_fd());
            let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
            self.inside(|| {
                // SAFETY: both strings end in NUL.
                Errno::result(unsafe {
                    libc::syscall(libc::SYS_move_mount, from, c"".as_ptr(), to, c"".as_ptr(), flags)
                })?;
                Ok(())
            })
        };
        let result = mount();
        // The mount keeps the file for as long as it needs it.
        fs::remove_file(state.entry(&name))?;
        result
    }

    /// Does `work` on a thread that has the agent's mounts and root folder.
    fn inside(&self, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        let enter = || {
            unshare(CloneFlags::CLONE_FS)?;
            setns(&self.namespace, CloneFlags::CLONE_NEWNS)?;
            fchdir(&self.root)?;
            chroot(".")?;
            work()
        };
        thread::scope(|scope| scope.spawn(enter).join()).map_err(|_| anyhow!("cannot enter its mount namespace"))?
    }
}

/// A read-only mount of one file, which is in no namespace yet.
fn detached_mount(file: &File) -> nix::Result<OwnedFd> {
    let (here, own_path) = (c"".as_ptr(), libc::AT_EMPTY_PATH.cast_unsigned());
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    // SAFETY: the string ends in NUL, the first call gives a new descriptor, and the second is told the size of `change`.
    unsafe {
        let flags = own_path | libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC;
        let mount = Errno::result(libc::syscall(libc::SYS_open_tree, file.as_raw_fd(), here, flags))?;
        let (mount, size) = (OwnedFd::from_raw_fd(mount as i32), size_of_val(&change));
        Errno::result(libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            here,
            own_path,
            &raw const change,
            size,
        ))?;
        Ok(mount)
    }
}
