//! All that the probes need to know about a processor's system calls. The compiled object itself knows none of it.

use sentinel_ebpf::{CALL_NUMBERS, Call, kind};

const NONE: u8 = 4;
const OPEN: Call = Call { kind: kind::OPEN, path: 0, new_path: NONE, new_folder: NONE };
const OPEN_AT: Call = Call { path: 1, ..OPEN };
const OPEN_HANDLE: Call = Call { path: NONE, ..OPEN };
const MOVE: Call = Call { kind: kind::MOVE, path: 0, new_path: 1, new_folder: NONE };
const MOVE_AT: Call = Call { kind: kind::MOVE, path: 1, new_path: 3, new_folder: 2 };

const READ: Call = Call { kind: kind::OUTPUT, ..OPEN };
const READ_VECTOR: Call = Call { path: 1, ..READ };
const READ_MESSAGE: Call = Call { path: 2, ..READ };

/// `open`, `creat`, `openat`, `openat2`, `open_by_handle_at`, `link`, `rename`, `linkat`, `renameat`, `renameat2`.
const CALLS: [Call; 10] = [OPEN, OPEN, OPEN_AT, OPEN_AT, OPEN_HANDLE, MOVE, MOVE, MOVE_AT, MOVE_AT, MOVE_AT];
/// The ways in which an agent reads a command's output.
const READS: [(libc::c_long, Call); 5] = [
    (libc::SYS_read, READ),
    (libc::SYS_pread64, READ),
    (libc::SYS_recvfrom, READ),
    (libc::SYS_readv, READ_VECTOR),
    (libc::SYS_recvmsg, READ_MESSAGE),
];

pub(super) struct Registers {
    pub(super) number: &'static str,
    /// The first four arguments of a native and of a 32-bit call, each as a member and an index into it.
    pub(super) arguments: [[(&'static str, u32); 4]; 2],
    pub(super) compat_flags: &'static str,
    pub(super) compat_mask: u32,
    /// The native and 32-bit numbers of [`CALLS`]. Zero means that there is no such call.
    numbers: [[u32; 10]; 2],
}

#[cfg(target_arch = "x86_64")]
pub(super) const REGISTERS: Registers = Registers {
    number: "pt_regs.orig_ax",
    arguments: [
        [("pt_regs.di", 0), ("pt_regs.si", 0), ("pt_regs.dx", 0), ("pt_regs.r10", 0)],
        [("pt_regs.bx", 0), ("pt_regs.cx", 0), ("pt_regs.dx", 0), ("pt_regs.si", 0)],
    ],
    compat_flags: "task_struct.thread_info.status",
    compat_mask: 2,
    numbers: [[2, 85, 257, 437, 304, 86, 82, 265, 264, 316], [5, 8, 295, 437, 342, 9, 38, 303, 302, 353]],
};

#[cfg(target_arch = "aarch64")]
pub(super) const REGISTERS: Registers = Registers {
    number: "pt_regs.syscallno",
    arguments: [[("pt_regs.orig_x0", 0), ("pt_regs.regs", 1), ("pt_regs.regs", 2), ("pt_regs.regs", 3)]; 2],
    compat_flags: "task_struct.thread_info.flags",
    compat_mask: 1 << 22,
    numbers: [[0, 0, 56, 437, 265, 0, 0, 37, 38, 276], [5, 8, 322, 437, 371, 9, 38, 330, 329, 382]],
};

/// The entries of the probes' `CALLS` map.
pub(super) fn table() -> impl Iterator<Item = (u32, Call)> {
    let files = [0, CALL_NUMBERS].into_iter().zip(REGISTERS.numbers).flat_map(|(base, numbers)| {
        numbers
            .into_iter()
            .zip(CALLS)
            .filter(|&(number, _)| number != 0)
            .map(move |(number, call)| (base + number, call))
    });
    files.chain(READS.map(|(number, call)| (number as u32, call)))
}
