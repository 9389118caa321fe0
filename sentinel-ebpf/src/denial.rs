//! What the programs in `src/deny` and the daemon must agree on.
//!
//! A path is judged by an automaton. It reads each name followed by `/`, the file's own first, then [`END`] and the
//! four bytes of a device: zero for a path as it is mounted, or that of the file system within which the path is given.

use bytemuck::{Pod, Zeroable};

use crate::PidNamespace;

/// The compiled programs. `cargo xtask ebpf` rebuilds them.
#[cfg(not(feature = "kernel"))]
pub static OBJECT: &[u8] = &crate::Aligned(*include_bytes!("../deny.o")).0;

/// The byte that follows a path's last name.
pub const END: u8 = 0;
/// The [`State::class`] of a denied path.
pub const DENIED: u16 = u16::MAX;

/// One state of the automaton, which starts in the first, or for a folder that is moved in the second.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    /// The state after each byte.
    pub next: [u16; 256],
    /// [`DENIED`], or a number for the set of patterns that a folder here leads to. Zero is the empty set.
    pub class: u16,
}

/// What the loader tells the programs, beside [`Offsets`](crate::Offsets).
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
#[expect(missing_docs, reason = "the offsets have the kernel's names")]
pub struct Settings {
    pub pid_namespace: PidNamespace,
    /// Zero if a denial is only reported.
    pub enforces: u32,
    pub dentry_inode: u32,
    pub dentry_alias: u32,
    pub inode_aliases: u32,
}

/// How many bytes of a path a [`Refusal`] has room for, before its last name.
pub const PATH_ROOM: usize = 767;

/// The event of one denial.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Refusal {
    /// One of [`action`].
    pub action: u32,
    /// The process as the daemon's PID namespace numbers it, or zero.
    pub pid: u32,
    /// The process's name.
    pub process: [u8; 16],
    /// How much of `path` is filled.
    pub length: u64,
    /// The path's names, each ending in NUL, the file's own first.
    pub path: [u8; PATH_ROOM + 257],
}

/// What was refused.
pub mod action {
    /// Opening a file, or following a symlink.
    pub const OPEN: u32 = 0;
    /// Making a hard link.
    pub const LINK: u32 = 1;
    /// Renaming a file or folder.
    pub const RENAME: u32 = 2;
    /// Any of them, on a path too deep to judge.
    pub const TOO_DEEP: u32 = 3;
}
