//! Reports opens of files that may hold secrets, and the links and renames that could disguise one.

mod hooks;
pub(crate) mod identity;
pub(crate) mod names;
pub(crate) mod paths;

use core::ffi::{CStr, c_int};

use preload_protocol::Shared;
use sentinel_ebpf::{COPY_LIMIT, Header, flag, kind};

use self::names::Suspicion;
use crate::base::hook::{errno, set_errno};
use crate::base::kernel::{self, file_type};
use crate::base::{Name, file_name, text};
use crate::daemon;

/// Opens a file by calling `open` with flags, and reports it if need be.
#[inline(always)]
pub(crate) unsafe fn open(path: Name, flags: c_int, open: impl Fn(c_int) -> c_int) -> c_int {
    const AS_GIVEN: c_int = libc::O_ACCMODE | libc::O_NOFOLLOW | libc::O_PATH | libc::O_CREAT;
    if flags & AS_GIVEN != 0 {
        return opened(open(flags), path, flags, false);
    }
    // A symlink of any name then shows itself, and an ordinary open still takes one system call.
    let saved = errno();
    match open(flags | libc::O_NOFOLLOW) {
        -1 if errno() == libc::ELOOP || errno() == libc::ENOTDIR && flags & libc::O_DIRECTORY != 0 => {
            set_errno(saved);
            opened(open(flags), path, flags, true)
        }
        descriptor => opened(descriptor, path, flags, false),
    }
}

/// Reports the result of an open if need be, and gives it back. `is_indirect` says that its name tells nothing.
#[inline(always)]
pub(crate) unsafe fn opened(descriptor: c_int, path: Name, flags: c_int, is_indirect: bool) -> c_int {
    if descriptor >= 0
        && let Some(shared) = daemon::shared()
    {
        let access = match flags & libc::O_ACCMODE {
            _ if flags & libc::O_PATH != 0 => 0,
            libc::O_RDONLY => flag::READS,
            libc::O_WRONLY => flag::WRITES,
            _ => flag::READS | flag::WRITES,
        };
        let asked = text(path);
        let is_certain = is_indirect || access & flag::WRITES != 0;
        if let Some(suspicion) = if is_certain { Some(Suspicion::Path) } else { names::suspect(shared, asked) } {
            examine(shared, descriptor, asked, access, suspicion);
        }
    }
    descriptor
}

/// Applies the kernel probes' rule to the file itself.
#[inline(never)]
fn examine(shared: &Shared, descriptor: c_int, asked: &CStr, access: u16, suspicion: Suspicion) {
    let Some(about) = kernel::stat(descriptor) else { return };
    match file_type(&about) {
        libc::S_IFDIR if suspicion == Suspicion::Path => return names::opened_folder(shared, descriptor),
        libc::S_IFREG | libc::S_IFIFO => {}
        _ => return,
    }
    if access & flag::WRITES != 0 {
        shared.written.push(about.st_ino);
    }
    let is_wanted = file_type(&about) == libc::S_IFIFO
        || shared.written.contains(about.st_ino)
        || shared.known.contains(about.st_ino)
        || names::is_clue(shared, file_name(asked.to_bytes()));
    if !is_wanted && suspicion == Suspicion::Inode {
        return;
    }
    let reported = paths::resolve(descriptor, |path| {
        let length = path.strip_suffix(b" (deleted)").filter(|_| about.st_nlink == 0).unwrap_or(path).len();
        let path = &mut path[..length];
        if is_wanted || names::is_secret(shared, path) {
            shared.add_name(file_name(path));
            let mut header = daemon::header(kind::OPEN);
            header.flags |= access;
            let (file, streams) = (identity::of_file(descriptor, &about), identity::streams());
            // It may be gone before the daemon can read it, and the agent is never tainted.
            if header.flags & flag::AGENT != 0
                && about.st_size <= COPY_LIMIT as i64
                && !shared.known.contains(about.st_ino)
            {
                shared.copy_output(file);
            }
            let header = Header { number: descriptor as u32, size: about.st_size as u64, file, streams, ..header };
            daemon::send(&header, &[asked.to_bytes_with_nul(), paths::components(path), b"\0"]);
        }
    });
    if reported.is_none() {
        shared.lose();
    }
}

/// Reports the result of a link or rename, and gives it back.
pub(crate) unsafe fn moved(result: c_int, from: Name, folder: c_int, to: Name) -> c_int {
    if result == 0
        && let Some(shared) = daemon::shared()
    {
        let (from, to) = (text(from), text(to));
        names::add(shared, folder, to);
        let send = |folder: &mut [u8]| {
            let parts = [from.to_bytes_with_nul(), to.to_bytes_with_nul(), paths::components(folder)];
            daemon::send(&daemon::header(kind::MOVE), &parts);
        };
        // With an absolute path, the descriptor need not be one.
        paths::resolve(folder, send).unwrap_or_else(|| send(&mut []));
    }
    result
}

/// Notes the name of a new symlink or FIFO, and gives the result back.
pub(crate) unsafe fn made(result: c_int, folder: c_int, path: Name) -> c_int {
    if result == 0
        && let Some(shared) = daemon::shared()
    {
        names::add(shared, folder, text(path));
    }
    result
}

/// Notes a change of the working folder, and gives the result back.
pub(crate) fn entered(result: c_int) -> c_int {
    if result == 0
        && let Some(shared) = daemon::shared()
    {
        names::entered_folder(shared);
    }
    result
}
