//! Tells from a path alone, with no system call, whether an open deserves a closer look. What the kernel probes get
//! from the file itself must here be noted beforehand, whenever a file gets or shows another name.

use core::ffi::{CStr, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use preload_protocol::{Shared, head, tail};
use sentinel_ebpf::clue::{Bit, LENGTHS};

use super::paths;
use crate::base::file_name;
use crate::base::kernel::{self, Descriptor, file_type};
use crate::base::room::with_room;
use crate::processes;

/// How many of a file's nearest folders can be its clue.
const FOLDER_REACH: usize = 5;
const ARGUMENT_LIMIT: usize = 64;
/// Some 2,000 entries.
const LISTING_READS: usize = 64;

static IS_IN_SECRET_FOLDER: AtomicBool = AtomicBool::new(false);

/// What it takes to tell whether a file is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suspicion {
    Inode,
    Path,
}

pub(super) fn suspect(shared: &Shared, asked: &CStr) -> Option<Suspicion> {
    let asked = asked.to_bytes();
    let mut names = nearest(asked);
    let name = names.next().unwrap_or_default();
    let (mut is_suspect, own) = (is_clue(shared, name), head(name));
    let mut bit = Bit::folder(own);
    for _ in 0..=FOLDER_REACH {
        is_suspect |= shared.clues.has(bit) | shared.leads.has(bit);
        let Some(folder) = names.next() else { break };
        bit = Bit::folder(head(folder));
    }
    let is_inside = asked.first() != Some(&b'/') && IS_IN_SECRET_FOLDER.load(Relaxed);
    // These lead through a descriptor, and `fopen` cannot be made to stop at a symlink.
    let is_descriptor = || name == b"stdin" || asked.strip_suffix(name).is_some_and(|rest| rest.ends_with(b"/fd/"));
    if is_suspect || is_inside || is_descriptor() {
        Some(Suspicion::Path)
    } else {
        shared.aliases.has(Bit::name(own, name.len())).then_some(Suspicion::Inode)
    }
}

#[inline(always)]
pub(super) fn is_clue(shared: &Shared, name: &[u8]) -> bool {
    let (clues, head, tail) = (&shared.clues, head(name), tail(name));
    let has_end = |part| clues.has(Bit::prefix(head, part)) | clues.has(Bit::suffix(tail, part));
    let [long, middle, short] = LENGTHS;
    clues.has(Bit::name(head, name.len())) | has_end(long) | has_end(middle) | has_end(short)
}

/// Whether a resolved path's own name or one of its nearest folders is a clue.
pub(super) fn is_secret(shared: &Shared, path: &[u8]) -> bool {
    is_clue(shared, file_name(path)) || has_folder_clue(shared, path)
}

fn has_folder_clue(shared: &Shared, path: &[u8]) -> bool {
    nearest(path).take(1 + FOLDER_REACH).any(|name| shared.clues.has(Bit::folder(head(name))))
}

/// The components of a path, the last one first.
fn nearest(mut path: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        while !path.is_empty() {
            let start = name_start(path);
            let name = &path[start..];
            path = &path[..start.saturating_sub(1)];
            if !matches!(name, [] | [b'.']) {
                return Some(name);
            }
        }
        None
    })
}

/// It looks at eight bytes at a time, since this search is most of what an ordinary open costs.
#[inline(always)]
fn name_start(mut path: &[u8]) -> usize {
    const SLASHES: u64 = u64::from_le_bytes([b'/'; 8]);
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    while let Some((rest, &last)) = path.split_last_chunk() {
        let word = u64::from_le_bytes(last) ^ SLASHES;
        let slashes = !(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS);
        if slashes != 0 {
            return path.len() - (slashes.leading_zeros() / 8) as usize;
        }
        path = rest;
    }
    path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)
}

/// Notes a name that a file has just got.
pub(super) fn add(shared: &Shared, folder: c_int, path: &CStr) {
    shared.add_name(file_name(path.to_bytes()));
    if kernel::stat_at(folder, path, libc::AT_SYMLINK_NOFOLLOW).is_some_and(|about| file_type(&about) == libc::S_IFLNK)
    {
        let target = Descriptor::open(folder, path, libc::O_PATH);
        // One that dangles may yet lead anywhere.
        if target.and_then(|target| paths::resolve(target.0, |path| is_secret(shared, path))) != Some(false) {
            shared.add_folder(file_name(path.to_bytes()));
        }
    }
}

/// Notes the links, made before the watch began, that a program is told to open.
pub(crate) fn add_arguments<'a>(shared: &Shared, arguments: impl Iterator<Item = &'a CStr>) {
    for path in arguments.take(ARGUMENT_LIMIT) {
        let is_link = |about: libc::stat| match file_type(&about) {
            libc::S_IFREG => about.st_nlink > 1,
            kind => kind == libc::S_IFLNK || kind == libc::S_IFIFO,
        };
        if kernel::stat_at(libc::AT_FDCWD, path, libc::AT_SYMLINK_NOFOLLOW).is_some_and(is_link) {
            add(shared, libc::AT_FDCWD, path);
        }
    }
}

pub(crate) fn entered_folder(shared: &Shared) {
    let is_inside = paths::resolve(libc::AT_FDCWD, |path| has_folder_clue(shared, path)).unwrap_or(false);
    // The child of a `vfork` must not lower its parent's guard.
    if is_inside || processes::owns_memory() {
        IS_IN_SECRET_FOLDER.store(is_inside, Relaxed);
    }
}

/// Notes what a folder of secrets holds, since `grep -r` and `tar` open each entry by its bare name.
pub(super) fn opened_folder(shared: &Shared, descriptor: c_int) {
    const LENGTH: usize = core::mem::offset_of!(libc::dirent64, d_reclen);
    const NAME: usize = core::mem::offset_of!(libc::dirent64, d_name);
    if paths::resolve(descriptor, |path| has_folder_clue(shared, path)) != Some(true) {
        return;
    }
    // The program's own descriptor must keep its place in the listing.
    let Some(folder) = Descriptor::open(descriptor, c".", libc::O_DIRECTORY) else { return };
    with_room(1024, |room| {
        for _ in 0..LISTING_READS {
            let Ok(length @ 1..) = call!(SYS_getdents64, folder.0, room.as_mut_ptr(), room.len()) else { break };
            let mut entries = &room[..length];
            while entries.len() > NAME {
                let name = CStr::from_bytes_until_nul(&entries[NAME..]).unwrap_or_default().to_bytes();
                if !matches!(name, b"." | b"..") {
                    shared.add_folder(name);
                }
                let length = u16::from_ne_bytes([entries[LENGTH], entries[LENGTH + 1]]);
                entries = entries.get(usize::from(length).max(NAME)..).unwrap_or_default();
            }
        }
    });
}
