//! What the kernel programs and the daemon must agree on. The programs themselves are in `src/probes`.

#![no_std]

pub mod clue;
pub mod denial;

use bytemuck::{Pod, Zeroable};

/// The compiled programs. `cargo xtask ebpf` rebuilds them.
#[cfg(not(feature = "kernel"))]
pub static OBJECT: &[u8] = &Aligned(*include_bytes!("../probes.o")).0;

#[cfg(not(feature = "kernel"))]
#[repr(C, align(8))]
struct Aligned<T>(T);

/// Byte offsets into the running kernel's structures, from its BTF. Each is named `<struct>_<member>`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[expect(missing_docs, reason = "the names are the kernel's")]
pub struct Offsets {
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_files: u32,
    pub task_fs: u32,
    pub task_mm: u32,
    pub task_signal: u32,
    pub signal_live: u32,
    pub mm_exe_file: u32,
    pub mm_arg_start: u32,
    pub mm_arg_end: u32,
    pub binprm_filename: u32,
    pub fs_pwd: u32,
    pub files_fdt: u32,
    pub fdtable_fd: u32,
    pub file_path: u32,
    pub file_inode: u32,
    pub file_mode: u32,
    pub file_private_data: u32,
    pub path_mnt: u32,
    pub path_dentry: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_hash: u32,
    pub mount_mnt: u32,
    pub mount_root: u32,
    pub mount_parent: u32,
    pub mount_mountpoint: u32,
    pub inode_mode: u32,
    pub inode_ino: u32,
    pub inode_sb: u32,
    pub inode_size: u32,
    pub inode_rdev: u32,
    pub inode_generation: u32,
    pub sb_dev: u32,
    pub socket_sk: u32,
    pub sock_family: u32,
    pub unix_peer: u32,
    pub tty_private_tty: u32,
    pub tty_index: u32,
    /// Where a task keeps the flag that says its system call is a 32-bit one.
    pub task_compat: u32,
    /// That flag.
    pub compat_mask: u32,
    /// Where `pt_regs` keeps the system call's number.
    pub regs_number: u32,
    /// Where it keeps the first four arguments, of a native call and then of a 32-bit one.
    pub regs_arguments: [[u32; 4]; 2],
}

/// What the agent reads from a new secret file up to this size is copied to the daemon.
pub const COPY_LIMIT: u64 = 64 << 10;

/// How many system call numbers the `CALLS` map has room for. The 32-bit ones follow the native ones.
pub const CALL_NUMBERS: u32 = 512;

/// What a system call does, and which arguments name its files. An index past 3 means that there is none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    /// [`kind::OPEN`], [`kind::MOVE`], [`kind::OUTPUT`], or zero for a call of no interest.
    pub kind: u8,
    /// The path that is opened, linked or renamed. For a read, how many pointers lie between it and its buffer.
    pub path: u8,
    /// The new path of a link or rename.
    pub new_path: u8,
    /// The folder that the new path is relative to.
    pub new_folder: u8,
}

/// Where a watched group's sockets are sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Gate {
    /// The loopback ports that take TCP, for IPv4 and IPv6. Zero refuses that family.
    pub tcp: [u16; 2],
    /// The loopback ports that take DNS, likewise.
    pub dns: [u16; 2],
    /// The priority that marks a watched process's sockets. Loopback has no queue, so it has no other effect.
    pub tag: u32,
    /// Zero if a packet that cannot be inspected is only reported.
    pub enforces: u32,
}

/// The daemon's PID namespace, as `stat` names it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PidNamespace {
    /// Its device.
    pub device: u64,
    /// Its inode.
    pub inode: u64,
}

/// An address and port. IPv4 addresses are mapped into IPv6.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Endpoint {
    /// The address, in network order.
    pub address: [u32; 4],
    /// The port, in host order.
    pub port: u16,
    /// `IPPROTO_TCP` or `IPPROTO_UDP`.
    pub protocol: u16,
}

/// Where a redirected socket was meant to go, and who sent it there.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Origin {
    /// The original destination.
    pub destination: Endpoint,
    /// The process.
    pub pid: u32,
}

/// A file as the kernel knows it, or a channel between processes. All zeros is neither.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct FileId {
    /// Its inode. Both ends of a channel have the same number.
    pub inode: u64,
    /// Its file system in the kernel's own numbering, or the kind of channel.
    pub device: u32,
    /// Tells it from an earlier file with its inode, on most file systems.
    pub generation: u32,
}

impl FileId {
    /// The device of pipes and FIFOs.
    pub const PIPE: u32 = u32::MAX;
    /// The device of connected Unix sockets. Their numbers are reused at once.
    pub const SOCKETS: u32 = u32::MAX - 1;
    /// The device of pseudo-terminals. Their numbers are reused at once.
    pub const TERMINAL: u32 = u32::MAX - 2;

    /// Whether it is a regular file.
    pub fn is_file(self) -> bool {
        (1..Self::TERMINAL).contains(&self.device)
    }
}

/// A process that is the agent itself.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Agent {
    /// The inode of its executable. It stops being the agent when it runs another.
    pub executable: u64,
    /// Not zero for the guarded command, which stays the agent whatever it runs.
    pub is_first: u64,
}

/// The start of every event. What follows it depends on its [`kind`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    /// Nanoseconds on the monotonic clock, taken before the event gets its place in the ring.
    pub time: u64,
    /// One of [`kind`].
    pub kind: u16,
    /// Any of [`flag`].
    pub flags: u16,
    /// The process, as the kernel numbers it.
    pub pid: u32,
    /// The process as the daemon's PID namespace numbers it, or zero if it lives in another.
    pub local_pid: u32,
    /// A fork's child, or an open's descriptor.
    pub number: u32,
    /// The size of a file at the moment it was opened.
    pub size: u64,
    /// The file that was opened, or the channel that was read.
    pub file: FileId,
    /// The process's standard input, output and error.
    pub streams: [FileId; 3],
}

/// The bits of [`Header::flags`].
pub mod flag {
    /// The file was opened for reading.
    pub const READS: u16 = 1;
    /// The file was opened for writing.
    pub const WRITES: u16 = 2;
    /// The process is the agent itself.
    pub const AGENT: u16 = 4;
    /// The bytes that follow stop short of all that there were.
    pub const CUT: u16 = 8;
}

/// The kinds of event. Strings end in NUL. A resolved path is one string a component, the last component first.
pub mod kind {
    /// A process forked.
    pub const FORK: u8 = 1;
    /// A process replaced its program. The program's path follows, then the resolved working folder.
    pub const EXEC: u8 = 2;
    /// A process's last thread ended.
    pub const EXIT: u8 = 3;
    /// A file that may hold secrets, or that the group writes, was opened. The path as asked for follows, then the resolved path.
    pub const OPEN: u8 = 4;
    /// A file was linked or renamed. The old and new path follow, then the resolved folder of the new one.
    pub const MOVE: u8 = 5;
    /// A datagram was refused. Its [`Endpoint`](super::Endpoint) follows.
    pub const REFUSAL: u8 = 6;
    /// A piece of the arguments of the [`EXEC`] that comes next from this process follows.
    pub const ARGUMENTS: u8 = 7;
    /// A piece of a command's output, which the agent has just read, follows.
    pub const OUTPUT: u8 = 8;
}
