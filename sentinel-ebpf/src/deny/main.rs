//! Refuses denied paths to one cgroup. Each program can be attached as an LSM hook, or to the function that calls it.

#![no_std]
#![no_main]

#[expect(dead_code, reason = "the probes use the rest")]
#[path = "../probes/kernel.rs"]
mod kernel;
mod walk;

use aya_ebpf::macros::{lsm, map};
use aya_ebpf::maps::{Array, ProgramArray};
use aya_ebpf::programs::LsmContext;
use sentinel_ebpf::FileId;
use sentinel_ebpf::denial::action;

use crate::kernel::{Address, at, is_watched, setting};
use crate::walk::{ALLOW, Place, Question, REFUSE, SETTINGS, judge};

const FOLDER: u16 = 0o040_000;
const RENAME_EXCHANGE: u32 = 2;

/// A file of the daemon's own, which is refused to prove that the programs run. Zero afterwards.
#[map]
static TRIAL: Array<FileId> = Array::with_max_entries(1, 0);

// A program can only hand over to one on the same hook, so each has a table that holds itself.
#[map]
static FILE_OPEN: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static INODE_FOLLOW_LINK: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static PATH_LINK: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static PATH_RENAME: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[lsm(hook = "file_open")]
fn file_open(context: LsmContext) -> i32 {
    let file = Address(context.arg(0));
    if is_watched() {
        return judge(&context, &FILE_OPEN, || opened(file));
    }
    match TRIAL.get(0) {
        Some(trial) if trial.inode != 0 && trial.inode == file.file_id().inode => {
            if trial.device == file.file_id().device { REFUSE } else { ALLOW }
        }
        _ => ALLOW,
    }
}

#[inline(always)]
fn opened(file: Address) -> Option<Question> {
    let (inode, path) = (file.follow(at!(file_inode)), file.member(at!(file_path)));
    if inode.file_type() == FOLDER {
        return None;
    }
    let mut place = Place::new(path.follow(at!(path_dentry)), path);
    // Older kernels open the file below an overlay under the overlay's name.
    if place.dentry.follow(setting!(SETTINGS.dentry_inode)) != inode {
        let alias = inode.follow(setting!(SETTINGS.inode_aliases));
        place.stored = Address(alias.0.wrapping_sub(setting!(SETTINGS.dentry_alias).into()));
    }
    Some(Question::about(action::OPEN, place))
}

/// A denied name may be a symlink to a name that is not.
#[lsm(hook = "inode_follow_link")]
fn inode_follow_link(context: LsmContext) -> i32 {
    if !is_watched() {
        return ALLOW;
    }
    let link = Address(context.arg(0));
    judge(&context, &INODE_FOLLOW_LINK, || Some(Question::about(action::OPEN, Place::unmounted(link))))
}

#[lsm(hook = "path_link")]
fn path_link(context: LsmContext) -> i32 {
    if !is_watched() {
        return ALLOW;
    }
    // Both names are on one mount.
    let (file, new_folder) = (Address(context.arg(0)), Address(context.arg(1)));
    judge(&context, &PATH_LINK, || Some(Question::about(action::LINK, Place::new(file, new_folder))))
}

#[lsm(hook = "path_rename")]
fn path_rename(context: LsmContext) -> i32 {
    if !is_watched() {
        return ALLOW;
    }
    let (folder, old, new) = (Address(context.arg(0)), Address(context.arg(1)), Address(context.arg(3)));
    // Before Linux 5.19 the LSM hook has a zero here, and is called for each direction instead.
    let swaps = context.arg::<u32>(4) & RENAME_EXCHANGE != 0;
    judge(&context, &PATH_RENAME, || {
        let question = Question::about(action::RENAME, Place::new(old, folder));
        let is_folder = old.follow(setting!(SETTINGS.dentry_inode)).file_type() == FOLDER;
        Some(if is_folder || swaps { question.moved_to(Place::new(new, folder), swaps) } else { question })
    })
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this loop.
    loop {}
}
