//! The `bpf` calls that aya lacks: it cannot attach a program that changes a function's return value.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};

use crate::observe::bpf;

const LOG_SIZE: usize = 1 << 16;
/// The verifier's verdict and totals, without each instruction.
const LOG_STATISTICS: u32 = 4;

/// Loads a program for the kernel function with the BTF id `target`.
pub(super) fn load(
    (kind, attachment): (bpf_prog_type, bpf_attach_type),
    target: u32,
    instructions: &[bpf_insn],
    license: &CStr,
) -> Result<OwnedFd> {
    let mut log = vec![0_u8; LOG_SIZE];
    let program = descriptor(bpf_cmd::BPF_PROG_LOAD, |request| {
        request.__bindgen_anon_3.prog_type = kind as u32;
        request.__bindgen_anon_3.expected_attach_type = attachment as u32;
        request.__bindgen_anon_3.attach_btf_id = target;
        request.__bindgen_anon_3.insns = instructions.as_ptr() as u64;
        request.__bindgen_anon_3.insn_cnt = instructions.len() as u32;
        request.__bindgen_anon_3.license = license.as_ptr() as u64;
        request.__bindgen_anon_3.log_level = LOG_STATISTICS;
        request.__bindgen_anon_3.log_buf = log.as_mut_ptr() as u64;
        request.__bindgen_anon_3.log_size = LOG_SIZE as u32;
    });
    program.with_context(|| format!("refused {:?}", CStr::from_bytes_until_nul(&log).unwrap_or_default()))
}

/// Attaches a program to the function that it was loaded for, as long as the link is open or pinned.
pub(super) fn attach(program: impl AsFd) -> io::Result<OwnedFd> {
    descriptor(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |request| request.raw_tracepoint.prog_fd = number(&program))
}

/// Sets an element of an array whose values have the size of `value`.
pub(super) fn set(array: &aya::maps::MapData, index: u32, value: &[u8]) -> io::Result<()> {
    let size = array.info().map_err(io::Error::other)?.value_size();
    if size as usize != value.len() {
        return Err(io::Error::other("the eBPF object does not fit this daemon"));
    }
    let result = bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |request| {
        request.__bindgen_anon_2.map_fd = number(array.fd());
        request.__bindgen_anon_2.key = &raw const index as u64;
        request.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
    });
    result.map(drop)
}

pub(super) fn pin(object: impl AsFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let result = bpf(bpf_cmd::BPF_OBJ_PIN, |request| {
        request.__bindgen_anon_4.bpf_fd = number(&object);
        request.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    });
    result.map(drop)
}

fn descriptor(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the command returns a new descriptor.
    bpf(command, fill).map(|number| unsafe { OwnedFd::from_raw_fd(number) })
}

fn number(object: impl AsFd) -> u32 {
    object.as_fd().as_raw_fd().cast_unsigned()
}
