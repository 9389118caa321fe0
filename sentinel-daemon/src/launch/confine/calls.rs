//! The seccomp filter. It answers with errors that programs take for an older kernel, and never kills.

use std::io;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// Setting up, entering and registering. They are the same on every processor, for 32-bit calls too.
const IO_URING: [u32; 3] = [425, 426, 427];
const X32_CALL: u32 = 0x4000_0000;
/// `SYS_SOCKET` and `SYS_SOCKETPAIR`, whose arguments lie in memory where a filter cannot look.
const SOCKETCALL_MAKES: [u32; 2] = [1, 8];
const SOCKET_TYPE_BITS: u32 = 0xf;

// Offsets into `seccomp_data`. Of an argument only the low half is read, as the kernel does for these calls.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: [u32; 3] = [16, 24, 32];

/// One way of numbering system calls.
struct Table {
    architecture: u32,
    /// `socket` and `socketpair`.
    sockets: [u32; 2],
    socketcall: &'static [u32],
    ioctl: &'static [u32],
}

#[cfg(target_arch = "x86_64")]
const TABLES: [Table; 2] = [
    Table { architecture: 0xc000_003e, sockets: [41, 53], socketcall: &[], ioctl: &[16, 514] },
    Table { architecture: 0x4000_0003, sockets: [359, 360], socketcall: &[102], ioctl: &[54] },
];
#[cfg(target_arch = "aarch64")]
const TABLES: [Table; 2] = [
    Table { architecture: 0xc000_00b7, sockets: [198, 199], socketcall: &[], ioctl: &[29] },
    Table { architecture: 0x4000_0028, sockets: [281, 288], socketcall: &[], ioctl: &[54] },
];

type Steps = Vec<sock_filter>;

pub(super) struct Filter(Steps);

impl Filter {
    pub(super) fn new() -> Self {
        let tables = TABLES.iter().flat_map(|table| when(&[table.architecture], calls(table)));
        Self([load(ARCHITECTURE), tables.collect(), refuse(libc::ENOSYS)].concat())
    }

    pub(super) fn install(&self) -> io::Result<()> {
        let program = sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the kernel only reads the program, during the call.
        match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn calls(table: &Table) -> Steps {
    // What is pushed into the terminal's input, the user's shell runs unwatched.
    let typing = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
    [
        load(NUMBER),
        keep(!X32_CALL),
        // io_uring opens files and sockets with no system call.
        when(&IO_URING, refuse(libc::ENOSYS)),
        when(&table.sockets, socket()),
        when(table.socketcall, [load(ARGUMENTS[0]), when(&SOCKETCALL_MAKES, refuse(libc::ENOSYS)), allow()].concat()),
        when(table.ioctl, [load(ARGUMENTS[1]), when(&typing, refuse(libc::EPERM)), allow()].concat()),
        allow(),
    ]
    .concat()
}

/// Allows local sockets, TCP and UDP.
fn socket() -> Steps {
    let protocols = [0, libc::IPPROTO_TCP as u32, libc::IPPROTO_UDP as u32];
    let by_protocol = [load(ARGUMENTS[2]), when(&protocols, allow()), refuse(libc::EPROTONOSUPPORT)].concat();
    let types = [libc::SOCK_STREAM as u32, libc::SOCK_DGRAM as u32];
    let by_type = [load(ARGUMENTS[1]), keep(SOCKET_TYPE_BITS), when(&types, by_protocol), refuse(libc::EPERM)].concat();
    [
        load(ARGUMENTS[0]),
        when(&[libc::AF_UNIX as u32, libc::AF_NETLINK as u32], allow()),
        when(&[libc::AF_INET as u32, libc::AF_INET6 as u32], by_type),
        refuse(libc::EAFNOSUPPORT),
    ]
    .concat()
}

/// Runs `then`, which must give an answer, if what was loaded is one of `values`.
fn when(values: &[u32], then: Steps) -> Steps {
    let length = u8::try_from(then.len()).expect("each branch is short");
    let tests = values.iter().zip((0..values.len() as u8).rev()).map(|(&value, left)| sock_filter {
        code: (BPF_JMP | BPF_JEQ | BPF_K) as u16,
        jt: left,
        jf: if left == 0 { length } else { 0 },
        k: value,
    });
    if values.is_empty() { Vec::new() } else { tests.chain(then).collect() }
}

fn load(offset: u32) -> Steps {
    step(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn keep(bits: u32) -> Steps {
    step(BPF_ALU | BPF_AND | BPF_K, bits)
}

fn allow() -> Steps {
    step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW)
}

fn refuse(error: i32) -> Steps {
    step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | error as u32)
}

fn step(code: u32, value: u32) -> Steps {
    vec![sock_filter { code: code as u16, jt: 0, jf: 0, k: value }]
}
