//! Finds where the running kernel keeps what the probes read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use btf_rs::{Backend, Btf, Member, Struct, Type};
use nix::sys::memfd::{MFdFlags, memfd_create};
use sentinel_ebpf::Offsets;

use super::calls::REGISTERS;

pub(super) const BTF: &str = "/sys/kernel/btf/vmlinux";

pub(super) fn of_running_kernel() -> Result<Offsets> {
    Layouts::read()?.for_probes()
}

fn offsets(kernel: &Layouts) -> Result<Offsets> {
    let at = |path: &str| kernel.offset(path);
    let mut regs_arguments = [[0; 4]; 2];
    for (slot, (path, index)) in regs_arguments.as_flattened_mut().iter_mut().zip(REGISTERS.arguments.as_flattened()) {
        *slot = at(path)? + index * 8;
    }
    Ok(Offsets {
        task_pid: at("task_struct.pid")?,
        task_tgid: at("task_struct.tgid")?,
        task_files: at("task_struct.files")?,
        task_fs: at("task_struct.fs")?,
        task_mm: at("task_struct.mm")?,
        task_signal: at("task_struct.signal")?,
        signal_live: at("signal_struct.live")?,
        mm_exe_file: at("mm_struct.exe_file")?,
        mm_arg_start: at("mm_struct.arg_start")?,
        mm_arg_end: at("mm_struct.arg_end")?,
        binprm_filename: at("linux_binprm.filename")?,
        fs_pwd: at("fs_struct.pwd")?,
        files_fdt: at("files_struct.fdt")?,
        fdtable_fd: at("fdtable.fd")?,
        file_path: at("file.f_path")?,
        file_inode: at("file.f_inode")?,
        file_mode: at("file.f_mode")?,
        file_private_data: at("file.private_data")?,
        path_mnt: at("path.mnt")?,
        path_dentry: at("path.dentry")?,
        dentry_parent: at("dentry.d_parent")?,
        dentry_name: at("dentry.d_name.name")?,
        dentry_hash: at("dentry.d_name.hash_len")?,
        mount_mnt: at("mount.mnt")?,
        mount_root: at("mount.mnt.mnt_root")?,
        mount_parent: at("mount.mnt_parent")?,
        mount_mountpoint: at("mount.mnt_mountpoint")?,
        inode_mode: at("inode.i_mode")?,
        inode_ino: at("inode.i_ino")?,
        inode_sb: at("inode.i_sb")?,
        inode_size: at("inode.i_size")?,
        inode_rdev: at("inode.i_rdev")?,
        inode_generation: at("inode.i_generation")?,
        sb_dev: at("super_block.s_dev")?,
        socket_sk: at("socket.sk")?,
        sock_family: at("sock.__sk_common.skc_family")?,
        unix_peer: at("unix_sock.peer")?,
        tty_private_tty: at("tty_file_private.tty")?,
        tty_index: at("tty_struct.index")?,
        task_compat: at(REGISTERS.compat_flags)?,
        compat_mask: REGISTERS.compat_mask,
        regs_number: at(REGISTERS.number)?,
        regs_arguments,
    })
}

/// The running kernel's structures.
pub(crate) struct Layouts {
    btf: Btf,
    /// A look-up by name reads through every type.
    by_name: RefCell<HashMap<String, Vec<Type>>>,
}

impl Layouts {
    pub(crate) fn read() -> Result<Self> {
        let mut source = File::open(BTF)
            .with_context(|| format!("cannot read {BTF}: Sentinel needs a kernel built with CONFIG_DEBUG_INFO_BTF"))?;
        // Only the mapping parser is quick, and only the newest kernels let their own file be mapped.
        let mut copy = File::from(memfd_create("btf", MFdFlags::MFD_CLOEXEC)?);
        io::copy(&mut source, &mut copy)?;
        let btf = Btf::from_file_with_backend(format!("/proc/self/fd/{}", copy.as_raw_fd()), Backend::Mmap);
        Ok(Self { btf: btf.with_context(|| format!("cannot parse {BTF}"))?, by_name: RefCell::default() })
    }

    pub(crate) fn for_probes(&self) -> Result<Offsets> {
        offsets(self)
    }

    /// The BTF id of a function.
    pub(crate) fn function(&self, name: &str) -> Result<u32> {
        let mut ids = self.btf.resolve_ids_by_name(name).unwrap_or_default().into_iter();
        let id = ids.find(|&id| matches!(self.btf.resolve_type_by_id(id), Ok(Type::Func(_))));
        id.with_context(|| format!("this kernel has no `{name}`"))
    }

    /// The byte offset of `struct.member.member`.
    pub(crate) fn offset(&self, path: &str) -> Result<u32> {
        let (mut by_name, mut names) = (self.by_name.borrow_mut(), path.split('.'));
        let (name, members) = (names.next().unwrap_or_default(), names.collect::<Vec<_>>());
        let types =
            by_name.entry(name.into()).or_insert_with(|| self.btf.resolve_types_by_name(name).unwrap_or_default());
        let offset = types.iter().find_map(|found| match found {
            Type::Struct(outer) => descend(&self.btf, outer, &members),
            _ => None,
        });
        offset.with_context(|| format!("this kernel has no `{path}`, which Sentinel reads"))
    }
}

fn descend(btf: &Btf, outer: &Struct, path: &[&str]) -> Option<u32> {
    outer.members.iter().find_map(|member| {
        let name = btf.resolve_name(member).unwrap_or_default();
        // Kernels move members in and out of nameless unions.
        let rest = if name.is_empty() { path } else { path.strip_prefix(&[name.as_str()])? };
        let inner = if rest.is_empty() { 0 } else { descend(btf, &layout(btf, member)?, rest)? };
        Some(member.bit_offset() / 8 + inner)
    })
}

/// A member's struct or union, under any `const` and `typedef`.
fn layout(btf: &Btf, member: &Member) -> Option<Struct> {
    btf.chained_type_iter(member).find_map(|found| match found {
        Type::Struct(inner) | Type::Union(inner) => Some(inner),
        _ => None,
    })
}
