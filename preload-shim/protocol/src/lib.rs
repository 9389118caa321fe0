//! What the preload shim and the daemon must agree on.
//!
//! The daemon makes a private folder, of at most [`FOLDER_LIMIT`] bytes of path, with three things in it:
//!
//! - [`SHARED`], a sparse file of `size_of::<Shared>()` bytes that both sides map. See [`Shared`].
//! - [`EVENTS`], a Unix datagram socket. Each datagram is one event as the kernel probes send it: a
//!   [`Header`](sentinel_ebpf::Header) and its trailing bytes, at most [`EVENT_LIMIT`] in all. It is queued before the
//!   call that caused it returns. The queue is short, and a full one holds the sender up, so the daemon reads it
//!   whenever it is readable. An event that cannot be queued counts in [`Shared::take_lost`]. While nobody is bound
//!   to this socket, the shim refuses the network.
//! - [`QUESTIONS`], a Unix stream socket. The shim connects, writes a header of kind [`kind::NAME`] or
//!   [`kind::QUERY`] with its bytes, and shuts its side down. It goes on only if it then reads [`ALLOWED`].
//!
//! The guarded command starts with the library first in `LD_PRELOAD`, the folder in [`FOLDER_VARIABLE`], and the
//! variables given to [`Shared::configure`]. The first process to load the library is the agent. The library's file
//! should outlast the daemon: without it, a program that starts later is not held back.

#![no_std]

mod origins;
mod sets;

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

pub use origins::Origins;
use sentinel_ebpf::clue::{Bit, Piece};
use sentinel_ebpf::{FileId, Gate};
pub use sets::{Bits, Set};

/// The variable that names the daemon's folder.
pub const FOLDER_VARIABLE: &str = "SENTINEL_SHIM";
/// The longest path of that folder, since a socket's address is short.
pub const FOLDER_LIMIT: usize = 96;
/// The name of the file that holds [`Shared`].
pub const SHARED: &str = "shared";
/// The name of the datagram socket for events.
pub const EVENTS: &str = "events";
/// The name of the stream socket for questions.
pub const QUESTIONS: &str = "questions";
/// The size of the largest event or question.
pub const EVENT_LIMIT: usize = 64 << 10;
/// The one byte that answers a question with yes.
pub const ALLOWED: u8 = b'y';

const VERSION: u64 = u64::from_le_bytes(*b"shim\0\0\0\x01");
const VARIABLES_LIMIT: usize = 16 << 10;

/// The kinds that only the shim sends, beside those of [`sentinel_ebpf::kind`].
pub mod kind {
    /// An event: the process runs a program that will not load the shim. The program's path follows, ending in NUL,
    /// and the header's number is one of [`reason`](super::reason). Its `ARGUMENTS` and `EXEC` come just before.
    pub const UNFOLLOWED: u8 = 64;
    /// A question: may the C library look up this host name? The name follows, with no NUL.
    pub const NAME: u8 = 65;
    /// A question: may the C library send this DNS message? The message follows.
    pub const QUERY: u8 = 66;
}

/// Why a program cannot be followed.
pub mod reason {
    /// It is linked statically.
    pub const STATIC: u32 = 1;
    /// It is set-uid or set-gid, or has capabilities, so the loader ignores `LD_PRELOAD`.
    pub const PRIVILEGED: u32 = 2;
    /// It is built for another processor or C library.
    pub const FOREIGN: u32 = 3;
}

/// The memory that the daemon shares with every watched process. All zeros are a valid start, and any bytes are safe.
#[repr(C)]
pub struct Shared {
    version: u64,
    gate: Gate,
    lost: AtomicU64,
    /// The guarded command's process, or zero until it has started.
    pub first: AtomicU32,
    /// For the shim alone: not zero from when an event has waited in vain until one is queued again.
    pub is_stalled: AtomicU32,
    /// For the shim alone: the number of the latest fork.
    pub forks: AtomicU32,
    /// For the shim alone: the latest forks that have been reported, which their children wait for.
    pub reported_forks: [AtomicU32; 512],
    variables: [u8; VARIABLES_LIMIT],
    /// The clue table, as the kernel probes have it. The daemon fills it before the command starts.
    pub clues: Bits,
    /// The names given to [`Self::add_name`].
    pub aliases: Bits,
    /// The names given to [`Self::add_folder`].
    pub leads: Bits,
    /// The inodes of known secret and tainted files. The daemon adds them with [`Set::insert`], and each one's name
    /// with [`Self::add_name`]: an open is compared with this set only if its name is a clue or an alias.
    pub known: Set<8192>,
    /// The inodes of files that the group has lately written.
    pub written: Set<4096>,
    outputs: Set<2048>,
    /// For the shim alone: the inodes of the group's TCP listeners, and of its UDP sockets.
    pub receivers: [Set<1024>; 2],
    /// Where the sockets that reach the gate were going.
    pub origins: Origins,
}

impl Shared {
    /// Fills in a new file, before any process maps it. A child whose environment lacks one of the `variables`, given
    /// as names and values, gets it back. False if they do not fit.
    #[must_use]
    pub fn configure<'a>(&mut self, gate: Gate, variables: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> bool {
        let mut room = self.variables[..VARIABLES_LIMIT - 1].iter_mut();
        let mut bytes = variables.into_iter().flat_map(|(name, value)| [name, b"=", value, b"\0"]).flatten();
        (self.version, self.gate) = (VERSION, gate);
        bytes.all(|&byte| room.next().map(|slot| *slot = byte).is_some())
    }

    /// Whether a daemon of this version has configured it.
    pub fn is_configured(&self) -> bool {
        self.version == VERSION
    }

    /// The gate's ports. Its tag is not used.
    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// The variables to keep, each as `NAME=value`.
    pub fn variables(&self) -> impl Iterator<Item = &core::ffi::CStr> {
        let strings = self.variables.split_inclusive(|&byte| byte == 0);
        strings.map_while(|string| core::ffi::CStr::from_bytes_with_nul(string).ok().filter(|text| !text.is_empty()))
    }

    /// Counts an event that could not be queued.
    pub fn lose(&self) {
        self.lost.fetch_add(1, SeqCst);
    }

    /// The number of events lost since the last call.
    pub fn take_lost(&self) -> u64 {
        if self.lost.load(Relaxed) == 0 { 0 } else { self.lost.swap(0, SeqCst) }
    }

    /// Has opens by this file name (the last component of a path) compared with the sets of inodes.
    pub fn add_name(&self, name: &[u8]) {
        self.aliases.set(Bit::name(head(name), name.len()));
    }

    /// Has opens of or through this name resolved in full. It is for a symlink to a secret file or to their folder.
    pub fn add_folder(&self, name: &[u8]) {
        self.leads.set(Bit::folder(head(name)));
    }

    /// Has what the agent reads from a channel copied. The shim adds each command's output by itself.
    pub fn copy_output(&self, channel: FileId) {
        self.outputs.push(key(channel));
    }

    /// Whether what the agent reads from a channel is wanted. The generation is not compared.
    pub fn is_output(&self, channel: FileId) -> bool {
        channel.device != 0 && self.outputs.contains(key(channel))
    }
}

fn key(channel: FileId) -> u64 {
    channel.inode ^ (u64::from(channel.device) << 32)
}

/// The first sixteen bytes of a name.
#[inline(always)]
pub fn head(name: &[u8]) -> Piece {
    // Two overlapping loads, since a call to `memcpy` would take longer than all the hashing.
    #[inline(always)]
    fn word(bytes: &[u8]) -> u64 {
        match (bytes.first_chunk(), bytes.first_chunk().zip(bytes.last_chunk())) {
            (Some(&all), _) => u64::from_le_bytes(all),
            (_, Some((&low, &high))) => {
                u64::from(u32::from_le_bytes(low)) | u64::from(u32::from_le_bytes(high)) << (8 * (bytes.len() - 4))
            }
            _ => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }
    [word(name), word(name.get(8..).unwrap_or_default())]
}

/// The last sixteen bytes of a name, with zeros before a short one.
#[inline(always)]
pub fn tail(name: &[u8]) -> Piece {
    let last = &name[name.len().saturating_sub(16)..];
    let [low, high] = head(last);
    let moved = (u128::from(high) << 64 | u128::from(low)).unbounded_shl(8 * (16 - last.len() as u32));
    [moved as u64, (moved >> 64) as u64]
}
