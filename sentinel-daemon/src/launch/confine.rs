//! Takes from the command the ways of acting that the probes cannot see.

use std::io;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// The same on every processor, for 32-bit calls too.
const IO_URING_SETUP: u32 = 425;
const X32_CALL: u32 = 0x4000_0000;

/// io_uring opens files with no system call. Programs take `ENOSYS` for an old kernel and do without it.
static FILTER: [sock_filter; 5] = [
    step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
    step(BPF_ALU | BPF_AND | BPF_K, !X32_CALL, 0),
    step(BPF_JMP | BPF_JEQ | BPF_K, IO_URING_SETUP, 1),
    step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
];

/// The `[confine]` table.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {}

pub(crate) struct Confinement;

impl Confinement {
    pub(crate) fn prepare(_: &Settings, _: &crate::account::Account) -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// Confines the calling process and all its descendants. It allocates nothing.
    pub(super) fn apply(&self) -> io::Result<()> {
        // Root could leave the cgroup, so sudo and other set-uid programs gain nothing.
        nix::sys::prctl::set_no_new_privs()?;
        let program = sock_fprog { len: FILTER.len() as u16, filter: FILTER.as_ptr().cast_mut() };
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the kernel only reads the program, which is static.
        match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

const fn step(code: u32, value: u32, skip_unless: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_unless, k: value }
}
