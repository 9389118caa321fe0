//! The `bpf` system call, for the commands that aya does not offer.

use std::io;

use aya_obj::generated::{bpf_attr, bpf_cmd};

/// Makes the request that `fill` writes. Any memory that it points to must outlive the call.
pub(crate) fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: all zeros are a valid `bpf_attr`, and the kernel touches no more of it than its size.
    let result = unsafe {
        let mut request: bpf_attr = std::mem::zeroed();
        fill(&mut request);
        libc::syscall(libc::SYS_bpf, command as u32, &raw mut request, size_of::<bpf_attr>())
    };
    Ok(nix::Error::result(result)? as i32)
}
