//! The command's own view of the mounts, in which the closed services' sockets are missing.
//!
//! A mount on a socket falls off when its service restarts. So where it can be, the folder is replaced instead, by
//! one that holds only the other entries.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io, thread};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::unistd::{chdir, mkdir, symlinkat};

use super::services::{RUNTIME_FOLDERS, runtime_folder};
use crate::account::Account;

const NONE: Option<&CStr> = None;
const RESOLVER_FOLDER: &str = "/run/systemd/resolve";

pub(super) struct View(Vec<Step>);

enum Step {
    /// Holds on to a folder that is about to be covered.
    Hold(CString),
    /// Mounts an empty folder with these options.
    Empty(CString, CString),
    MakeFolder(CString),
    /// Brings back an entry of the held folder.
    Keep {
        name: CString,
        path: CString,
        is_folder: bool,
    },
    Symlink {
        target: CString,
        path: CString,
    },
    CoverSocket(CString),
    /// The working folder would otherwise still lead into what is covered.
    Enter(CString),
}

/// Whether this process may have a mount namespace of its own.
pub(super) fn can_mount() -> bool {
    thread::spawn(|| own_namespace().is_ok()).join().unwrap_or(false)
}

fn own_namespace() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
}

impl View {
    pub(super) fn without(places: &[PathBuf], account: &Account) -> io::Result<Self> {
        let mut view = Self(Vec::new());
        let hides_in = |folder: &Path| places.iter().any(|place| place.parent() == Some(folder));
        for place in places {
            match fs::metadata(place) {
                Ok(about) if about.is_dir() => view.0.push(Step::Empty(text(place)?, c"mode=755".into())),
                Ok(about) if about.file_type().is_socket() => view.0.push(Step::CoverSocket(text(place)?)),
                _ => {}
            }
        }
        // The list of real name servers changes with the network, so a copy of it would not do.
        let resolver = Path::new(RESOLVER_FOLDER);
        let lists_servers = fs::canonicalize("/etc/resolv.conf").is_ok_and(|real| real == resolver.join("resolv.conf"));
        if hides_in(resolver) && resolver.is_dir() && !lists_servers {
            view.0.push(Step::Hold(text(resolver)?));
            view.replace(resolver, places)?;
        }
        // Each login makes the user's folder anew, so the one above it is covered too.
        let runtime = runtime_folder(account);
        if hides_in(&runtime) && Path::new(RUNTIME_FOLDERS).is_dir() {
            let cover = Step::Empty(text(Path::new(RUNTIME_FOLDERS))?, c"mode=755".into());
            if runtime.is_dir() {
                view.0.extend([Step::Hold(text(&runtime)?), cover, Step::MakeFolder(text(&runtime)?)]);
                view.replace(&runtime, places)?;
            } else {
                view.0.push(cover);
            }
        }
        let covered = [resolver, Path::new(RUNTIME_FOLDERS)].into_iter().chain(places.iter().map(PathBuf::as_path));
        if let Ok(working) = env::current_dir()
            && covered.into_iter().any(|folder| working.starts_with(folder))
        {
            view.0.push(Step::Enter(text(&working)?));
        }
        Ok(view)
    }

    /// Replaces the held `folder` with one that has its present entries, except `hidden`.
    fn replace(&mut self, folder: &Path, hidden: &[PathBuf]) -> io::Result<()> {
        let about = fs::metadata(folder)?;
        let options = format!("mode={:o},uid={},gid={}", about.mode() & 0o7777, about.uid(), about.gid());
        self.0.push(Step::Empty(text(folder)?, CString::new(options)?));
        for entry in fs::read_dir(folder)?.flatten().filter(|entry| !hidden.contains(&entry.path())) {
            let (name, path) = (text(entry.file_name().as_ref())?, text(&entry.path())?);
            self.0.push(match fs::read_link(entry.path()) {
                Ok(target) => Step::Symlink { target: text(&target)?, path },
                Err(_) => Step::Keep { name, path, is_folder: entry.file_type().is_ok_and(|kind| kind.is_dir()) },
            });
        }
        Ok(())
    }

    /// Moves the calling process into the view. Nothing spreads to the host, and nothing is allocated.
    pub(super) fn enter(&self) -> io::Result<()> {
        own_namespace()?;
        let mut held = None;
        for step in &self.0 {
            match step.take(&mut held) {
                // It has gone since it was listed.
                Err(Errno::ENOENT) if !matches!(step, Step::Enter(_)) => {}
                result => result?,
            }
        }
        Ok(())
    }
}

impl Step {
    fn take(&self, held: &mut Option<OwnedFd>) -> nix::Result<()> {
        match self {
            Self::Hold(folder) => {
                *held = None;
                *held = Some(open(folder.as_c_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?);
                Ok(())
            }
            Self::Empty(folder, options) => {
                let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
                mount(Some(c"tmpfs"), folder.as_c_str(), Some(c"tmpfs"), flags, Some(options.as_c_str()))
            }
            Self::MakeFolder(path) => mkdir(path.as_c_str(), Mode::S_IRWXU),
            // An entry that cannot be brought back, such as a FUSE mount that refuses root, opens nothing.
            Self::Keep { name, path, is_folder } => {
                _ = held.as_ref().map(|folder| bring_back(folder, name, path, *is_folder));
                Ok(())
            }
            Self::Symlink { target, path } => symlinkat(target.as_c_str(), AT_FDCWD, path.as_c_str()),
            Self::CoverSocket(path) => mount(Some(c"/dev/null"), path.as_c_str(), NONE, MsFlags::MS_BIND, NONE),
            Self::Enter(folder) => chdir(folder.as_c_str()),
        }
    }
}

fn bring_back(folder: &OwnedFd, name: &CStr, path: &CStr, is_folder: bool) -> nix::Result<()> {
    const MOVE_MOUNT_F_EMPTY_PATH: u32 = 4;
    let flags =
        libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | (libc::AT_RECURSIVE | libc::AT_SYMLINK_NOFOLLOW) as u32;
    // SAFETY: the call reads a string and returns a new descriptor.
    let tree = unsafe {
        let number = Errno::result(libc::syscall(libc::SYS_open_tree, folder.as_raw_fd(), name.as_ptr(), flags))?;
        OwnedFd::from_raw_fd(number as i32)
    };
    if is_folder { mkdir(path, Mode::S_IRWXU) } else { mknod(path, SFlag::S_IFREG, Mode::empty(), 0) }?;
    let (from, to) = (tree.as_raw_fd(), libc::AT_FDCWD);
    // SAFETY: the call reads two strings.
    let moved =
        unsafe { libc::syscall(libc::SYS_move_mount, from, c"".as_ptr(), to, path.as_ptr(), MOVE_MOUNT_F_EMPTY_PATH) };
    Errno::result(moved).map(drop)
}

fn text(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
