//! The file system as the agent sees it and may read it. A planted symlink or FIFO gains it nothing.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::dir::{Dir, Type};
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{AccessFlags, faccessat};
use sentinel_core::learn::FILE_LIMIT;

use crate::account::Account;

const PATH_LIMIT: usize = libc::PATH_MAX as usize;

pub(crate) struct Files {
    root: File,
    /// A mount namespace is taken apart when its last process ends, unless it is held.
    _mounts: File,
    pub(super) account: Account,
}

/// A file that is found but not opened, so that a FIFO or a device does not notice.
pub(super) struct Found {
    place: File,
    pub(super) about: Metadata,
}

/// One file for as long as it exists. Its birth tells it from a later one that reuses the inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    device: u64,
    pub(super) inode: u64,
    born: Option<SystemTime>,
}

impl Files {
    /// The view from the root folder of process `pid`.
    pub(crate) fn of(pid: u32, account: Account) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{pid}/{name}"));
        Ok(Self { root: open("root")?, _mounts: open("ns/mnt")?, account })
    }

    /// The daemon's own way to an absolute path that the agent has no say in.
    pub(crate) fn reach(&self, path: &Path) -> PathBuf {
        descriptor_path(&self.root).join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The text of a regular file of a usual size, if the agent can read it.
    pub(crate) fn text(&self, path: &Path) -> Option<String> {
        let found = self.find(path).ok().filter(|found| found.about.is_file() && !found.is_synthetic())?;
        Some(String::from_utf8_lossy(&self.read(&found, FILE_LIMIT).ok()??).into_owned())
    }

    /// The Unix sockets at or directly in `place` that the agent may connect to.
    pub(crate) fn sockets(&self, place: &Path) -> Vec<PathBuf> {
        let inside = self.list(place, 256).into_iter().flatten().map(|(name, _)| place.join(name));
        inside.chain([place.to_owned()]).filter(|path| self.can_connect(path)).collect()
    }

    /// A program's path without symlinks, and whether the agent's user could have made it.
    pub(super) fn program(&self, path: &Path) -> Option<(PathBuf, bool)> {
        let found = self.find(path).ok()?;
        let owner = found.about.uid();
        Some((std::fs::read_link(found.path()).ok()?, owner != 0 && owner == self.account.uid))
    }

    fn can_connect(&self, path: &Path) -> bool {
        let may_write = |found: &Found| {
            let flags = AtFlags::AT_EACCESS | AtFlags::AT_EMPTY_PATH;
            self.account.with_rights(|| faccessat(&found.place, "", AccessFlags::W_OK, flags).is_ok())
        };
        self.find(path).is_ok_and(|found| found.about.file_type().is_socket() && may_write(&found))
    }

    /// The file at this path, found but not opened.
    pub(crate) fn place(&self, path: &Path) -> io::Result<File> {
        Ok(self.find(path)?.place)
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<Found> {
        Found::new(self.account.with_rights(|| self.open(path, OFlag::O_PATH))?)
    }

    /// A folder's entries, each with whether it is a folder itself.
    pub(super) fn list(&self, path: &Path, limit: usize) -> io::Result<Vec<(OsString, bool)>> {
        self.account.with_rights(|| {
            let mut folder = Dir::from_fd(self.open(path, OFlag::O_DIRECTORY)?.into())?;
            let entries = folder.iter().flatten().filter(|entry| ![c".", c".."].contains(&entry.file_name()));
            let entry = |entry: nix::dir::Entry| {
                let is_folder = matches!(entry.file_type(), Some(Type::Directory) | None);
                (OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(), is_folder)
            };
            Ok(entries.take(limit).map(entry).collect())
        })
    }

    /// A regular file's content, or `None` if there is more than `limit` of it.
    pub(super) fn read(&self, found: &Found, limit: usize) -> io::Result<Option<Vec<u8>>> {
        if found.about.len() > limit as u64 {
            return Ok(None);
        }
        // A lease on the file would otherwise hold the open up.
        let open = || OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(found.path());
        let mut content = Vec::with_capacity(found.about.len() as usize + 1);
        self.account.with_rights(open)?.take(limit as u64 + 1).read_to_end(&mut content)?;
        Ok((content.len() <= limit).then_some(content))
    }

    /// Opens a path of any length, as many components at a time as the kernel takes.
    fn open(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        let step = |from: Option<&File>, piece: &[u8], flags: OFlag| {
            let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
            let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve);
            // The kernel gives up on `..` whenever any rename on the host races with it.
            let mut tries = (0..64).map(|_| openat2(from.unwrap_or(&self.root), piece, how));
            tries
                .find(|result| !matches!(result, Err(nix::Error::EAGAIN)))
                .unwrap_or(Err(nix::Error::EAGAIN))
                .map(File::from)
        };
        let (mut folder, mut rest) = (None, path.as_os_str().as_bytes());
        while rest.len() >= PATH_LIMIT {
            let cut =
                memchr::memrchr(b'/', &rest[..PATH_LIMIT]).filter(|&cut| cut > 0).ok_or(nix::Error::ENAMETOOLONG)?;
            folder = Some(step(folder.as_ref(), &rest[..cut], OFlag::O_PATH)?);
            rest = &rest[cut..];
        }
        Ok(step(folder.as_ref(), rest, flags)?)
    }
}

impl Found {
    /// The file behind a process's descriptor under `/proc`, which may have no name any more.
    pub(super) fn behind(handle: &Path) -> io::Result<Self> {
        Self::new(OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(handle)?)
    }

    fn new(place: File) -> io::Result<Self> {
        Ok(Self { about: place.metadata()?, place })
    }

    pub(super) fn identity(&self) -> Identity {
        Identity { device: self.about.dev(), inode: self.about.ino(), born: self.about.created().ok() }
    }

    /// A path that leads to this very file while `self` lives.
    pub(super) fn path(&self) -> PathBuf {
        descriptor_path(&self.place)
    }

    /// Whether the kernel makes its content up for whoever reads it, who here would be the daemon.
    pub(super) fn is_synthetic(&self) -> bool {
        use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};
        fstatfs(&self.place).is_ok_and(|system| [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&system.filesystem_type()))
    }
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
