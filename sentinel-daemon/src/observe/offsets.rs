//! Finds where the running kernel keeps what the probes read.

use anyhow::{Context, Result};
use btf_rs::{Btf, Member, Struct, Type};
use sentinel_ebpf::Offsets;

use super::calls::REGISTERS;

const BTF: &str = "/sys/kernel/btf/vmlinux";

pub(super) fn of_running_kernel() -> Result<Offsets> {
    let bytes = std::fs::read(BTF)
        .with_context(|| format!("cannot read {BTF}: Sentinel needs a kernel built with CONFIG_DEBUG_INFO_BTF"))?;
    let btf = Btf::from_bytes(&bytes).with_context(|| format!("cannot parse {BTF}"))?;
    let at =
        |path: &str| offset(&btf, path).with_context(|| format!("this kernel has no `{path}`, which Sentinel reads"));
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
        binprm_filename: at("linux_binprm.filename")?,
        fs_pwd: at("fs_struct.pwd")?,
        files_fdt: at("files_struct.fdt")?,
        fdtable_fd: at("fdtable.fd")?,
        file_path: at("file.f_path")?,
        file_inode: at("file.f_inode")?,
        file_mode: at("file.f_mode")?,
        path_mnt: at("path.mnt")?,
        path_dentry: at("path.dentry")?,
        dentry_parent: at("dentry.d_parent")?,
        dentry_name: at("dentry.d_name.name")?,
        mount_mnt: at("mount.mnt")?,
        mount_root: at("mount.mnt.mnt_root")?,
        mount_parent: at("mount.mnt_parent")?,
        mount_mountpoint: at("mount.mnt_mountpoint")?,
        inode_mode: at("inode.i_mode")?,
        inode_ino: at("inode.i_ino")?,
        inode_sb: at("inode.i_sb")?,
        sb_dev: at("super_block.s_dev")?,
        task_compat: at(REGISTERS.compat_flags)?,
        compat_mask: REGISTERS.compat_mask,
        regs_number: at(REGISTERS.number)?,
        regs_arguments,
    })
}

/// The byte offset of `struct.member.member`.
fn offset(btf: &Btf, path: &str) -> Option<u32> {
    let (name, members) = path.split_once('.')?;
    let members: Vec<&str> = members.split('.').collect();
    btf.resolve_types_by_name(name).ok()?.iter().find_map(|found| match found {
        Type::Struct(outer) => descend(btf, outer, &members),
        _ => None,
    })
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
