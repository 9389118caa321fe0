//! Reads the kernel's structures by offset, since rustc emits no CO-RE relocations.

use aya_ebpf::helpers::{bpf_get_current_task, bpf_get_current_task_btf, bpf_probe_read_kernel, bpf_task_pt_regs};
use aya_ebpf::macros::map;
use aya_ebpf::maps::CgroupArray;
use bytemuck::Pod;
use sentinel_ebpf::{FileId, Offsets};

#[unsafe(no_mangle)]
// SAFETY: every field is an integer. The loader fills them in.
pub(crate) static OFFSETS: Offsets = unsafe { core::mem::zeroed() };

pub(crate) const REGULAR: u16 = 0o100_000;
pub(crate) const FIFO: u16 = 0o010_000;
const SOCKET: u16 = 0o140_000;
const CHARACTERS: u16 = 0o020_000;

#[map]
static WATCHED: CgroupArray = CgroupArray::with_max_entries(1, 0);

/// Reads one field of a global that the loader fills in. A plain read would be folded to its initial zero.
macro_rules! setting {
    ($place:expr) => {
        // SAFETY: the place is part of a static that never changes once loaded.
        unsafe { core::ptr::read_volatile(&raw const $place) }
    };
}
pub(crate) use setting;

/// One of [`Offsets`].
macro_rules! at {
    ($field:ident) => {
        $crate::kernel::setting!($crate::kernel::OFFSETS.$field)
    };
}
pub(crate) use at;

/// Whether the running process is in the watched cgroup. Every tracepoint asks this first.
#[inline(always)]
pub(crate) fn is_watched() -> bool {
    WATCHED.current_task_under_cgroup(0) == Ok(true)
}

/// An address in the kernel. A read that faults gives zero, and so does every read through that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address(pub(crate) u64);

impl Address {
    #[inline(always)]
    pub(crate) fn task() -> Self {
        // SAFETY: the helper takes nothing and returns a number.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub(crate) fn member(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    #[inline(always)]
    pub(crate) fn read<T: Pod>(self, offset: u32) -> T {
        // SAFETY: the helper checks the address, and any bytes are a valid `T`.
        unsafe { bpf_probe_read_kernel(self.member(offset).0 as *const T) }.unwrap_or(T::zeroed())
    }

    #[inline(always)]
    pub(crate) fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }

    /// The `struct file` behind one of the running task's descriptors.
    #[inline(always)]
    pub(crate) fn descriptor(number: u32) -> Self {
        let table = Typed::task().follow(at!(task_files)).follow(at!(files_fdt));
        Self(table.read(at!(fdtable_fd))).follow(number.wrapping_mul(8))
    }

    /// The identity of this `struct file`.
    #[inline(always)]
    pub(crate) fn file_id(self) -> FileId {
        const AF_UNIX: u16 = 1;
        const TERMINAL_MASTER: u32 = 5 << 20 | 2;
        const TERMINAL_MAJOR: u32 = 136;
        let inode = self.follow(at!(file_inode));
        let channel = |device: u32, inode: u64| FileId { inode, device, generation: 0 };
        match inode.file_type() {
            kind @ (REGULAR | FIFO) => {
                let (number, device) = (inode.read(at!(inode_ino)), inode.follow(at!(inode_sb)).read(at!(sb_dev)));
                match kind {
                    REGULAR => FileId { inode: number, device, generation: inode.read(at!(inode_generation)) },
                    _ => FileId { inode: number, device: FileId::PIPE, generation: device },
                }
            }
            SOCKET => {
                let socket = self.follow(at!(file_private_data)).follow(at!(socket_sk));
                match socket.read::<u16>(at!(sock_family)) {
                    AF_UNIX => channel(FileId::SOCKETS, socket.0.min(socket.read(at!(unix_peer)))),
                    _ => FileId::default(),
                }
            }
            CHARACTERS => match inode.read::<u32>(at!(inode_rdev)) {
                TERMINAL_MASTER => {
                    let terminal = self.follow(at!(file_private_data)).follow(at!(tty_private_tty));
                    channel(FileId::TERMINAL, terminal.read::<u32>(at!(tty_index)).into())
                }
                device if device >> 20 == TERMINAL_MAJOR => channel(FileId::TERMINAL, (device & 0xf_ffff).into()),
                _ => FileId::default(),
            },
            _ => FileId::default(),
        }
    }

    /// The type bits of this `struct inode`.
    #[inline(always)]
    pub(crate) fn file_type(self) -> u16 {
        self.read::<u16>(at!(inode_mode)) & 0o170_000
    }
}

/// An address whose type the verifier knows. It is read with a plain load, many times faster than an [`Address`], but
/// only at an offset that is fixed when the program is loaded.
#[derive(Clone, Copy)]
pub(crate) struct Typed(*const u8);

impl Typed {
    #[inline(always)]
    pub(crate) fn task() -> Self {
        // SAFETY: the helper takes nothing.
        Self(unsafe { bpf_get_current_task_btf() }.cast())
    }

    /// The registers of the running task's system call.
    #[inline(always)]
    pub(crate) fn registers() -> Self {
        // SAFETY: the helper takes any task.
        Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as *const u8)
    }

    #[inline(always)]
    pub(crate) fn read<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the member against BTF, and the kernel turns a fault into zero.
        unsafe { core::ptr::read_volatile(self.0.add(offset as usize).cast()) }
    }

    #[inline(always)]
    fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }
}

/// A place on the way from a file up to the root, across mounts.
#[derive(Clone, Copy)]
pub(crate) struct Climb {
    dentry: Address,
    mount: Address,
    mount_root: Address,
}

/// What one step of a [`Climb`] passed.
pub(crate) enum Step {
    Name(Address),
    Mount,
    Root,
}

impl Climb {
    /// Starts at a `struct path`.
    #[inline(always)]
    pub(crate) fn from(path: Address) -> Self {
        Self::at(path.follow(at!(path_dentry)), path.follow(at!(path_mnt)))
    }

    /// Starts at a name on a `struct vfsmount`. With zero for that, it ends at the root of the name's file system.
    #[inline(always)]
    pub(crate) fn at(dentry: Address, mount: Address) -> Self {
        let mount = Address(mount.0.wrapping_sub(at!(mount_mnt).into()));
        Self { dentry, mount, mount_root: mount.follow(at!(mount_root)) }
    }

    /// Tells this place from any other. The hash of its name tells it from a later one at the same address.
    #[inline(always)]
    pub(crate) fn place(&self) -> (u64, u64, u64) {
        (self.dentry.0, self.mount.0, self.dentry.read(at!(dentry_hash)))
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) -> Step {
        if self.dentry == self.mount_root {
            let mount = self.mount.follow(at!(mount_parent));
            if mount == self.mount {
                return Step::Root;
            }
            let dentry = self.mount.follow(at!(mount_mountpoint));
            *self = Self { dentry, mount, mount_root: mount.follow(at!(mount_root)) };
            return Step::Mount;
        }
        let (name, parent) = (self.dentry.follow(at!(dentry_name)), self.dentry.follow(at!(dentry_parent)));
        if parent == self.dentry {
            return Step::Root;
        }
        self.dentry = parent;
        Step::Name(name)
    }
}
