//! The folder through which the shim and the daemon meet. It also holds the library.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, geteuid};
use preload_protocol::{EVENTS, FOLDER_LIMIT, QUESTIONS, SHARED, Shared};
use sentinel_ebpf::Gate;

use crate::account::Account;
use crate::observe::Task;

const LIBRARY: &str = "libsentinel_shim.so";
static CODE: &[u8] = include_bytes!(env!("SHIM_LIBRARY"));
/// Not the user's runtime folder, which goes at logout: a program that then finds no library runs unguarded.
const PLACES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub(crate) struct ShimFolder {
    pub(super) path: PathBuf,
    folder: File,
}

impl ShimFolder {
    /// Where the folder of a new group can be: the loader must be able to run a library from there.
    pub(crate) fn place(group: &str, state: &Path) -> Result<PathBuf> {
        let is_fit = |path: &PathBuf| {
            let (parent, bytes) = (path.with_file_name(""), path.as_os_str().as_bytes());
            statvfs(&parent).is_ok_and(|system| !system.flags().contains(FsFlags::ST_NOEXEC))
                && access(&parent, AccessFlags::W_OK).is_ok()
                && bytes.len() <= FOLDER_LIMIT
                && !bytes.iter().any(|byte| b" :$".contains(byte))
        };
        let mut paths = PLACES.map(Path::new).into_iter().chain([state]).map(|parent| parent.join(group));
        paths.find(is_fit).context("the shim needs /tmp, /var/tmp or /dev/shm to be writable and not mounted noexec")
    }

    pub(crate) fn library_in(folder: &Path) -> PathBuf {
        folder.join(LIBRARY)
    }

    pub(crate) fn create(path: &Path) -> Result<()> {
        let create = || {
            DirBuilder::new().mode(0o700).create(path)?;
            let library = Self::library_in(path);
            fs::write(&library, CODE)?;
            fs::set_permissions(library, Permissions::from_mode(0o555))?;
            fs::set_permissions(path, Permissions::from_mode(0o755))
        };
        create().with_context(|| format!("cannot write the shim to {}", path.display()))
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let folder = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY).open(path)?;
        ensure!(folder.metadata()?.uid() == geteuid().as_raw(), "{} is another user's", path.display());
        // systemd does not age a folder that is locked.
        _ = folder.try_lock_shared();
        Ok(Self { path: path.to_owned(), folder })
    }

    /// Maps the shared file. After a restart it is the one that the group's processes still have.
    pub(super) fn map(&self, account: &Account, gate: Gate, variables: &[(String, String)]) -> Result<Memory> {
        let path = self.entry(SHARED);
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)?;
        file.set_len(size_of::<Shared>() as u64)?;
        hand_over(&path, account)?;
        let (size, access) = (size_of::<Shared>().try_into()?, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
        // SAFETY: the mapping is new, as long as a `Shared`, and any bytes are a valid one.
        let (memory, shared) = unsafe {
            let start =
                mmap(None, size, access, MapFlags::MAP_SHARED, &file, 0).context("cannot map the shim's memory")?;
            // Reading ahead would fill the page cache with the holes of a sparse file.
            _ = madvise(start, size.get(), MmapAdvise::MADV_RANDOM);
            (Memory(start.cast()), start.cast::<Shared>().as_mut())
        };
        let variables = variables.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        ensure!(shared.configure(gate, variables), "the shim has no room for the certificate settings");
        Ok(memory)
    }

    pub(super) fn listen(&self, account: &Account) -> Result<(UnixDatagram, UnixListener)> {
        let paths = [EVENTS, QUESTIONS].map(|name| self.entry(name));
        paths.iter().for_each(|path| _ = fs::remove_file(path));
        let (questions, events) = (UnixListener::bind(&paths[1])?, UnixDatagram::bind(&paths[0])?);
        paths.iter().try_for_each(|path| hand_over(path, account))?;
        questions.set_nonblocking(true)?;
        events.set_nonblocking(true)?;
        Ok((events, questions))
    }

    fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }
}

/// Leaves a file to the agent's user alone.
fn hand_over(path: &Path, account: &Account) -> std::io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    chown(path, Some(account.uid), None)
}

/// Whether a process, or one of those that started it, runs under the shim. One that has slipped away cannot be told.
pub(crate) fn is_preloaded(pid: u32) -> bool {
    let mut line = std::iter::successors(Task::of(pid), |task| Task::of(task.parent()?));
    line.any(|task| task.text("maps").contains(LIBRARY) || task.text("environ").contains(LIBRARY))
}

/// The daemon's mapping of the shared file.
pub(crate) struct Memory(NonNull<Shared>);

// SAFETY: `Shared` is made to be used from many processes at once.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Deref for Memory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: it stays mapped until `self` is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: no reference outlives `self`.
        _ = unsafe { munmap(self.0.cast(), size_of::<Shared>()) };
    }
}
