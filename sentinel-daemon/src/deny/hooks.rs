//! Attaches the programs that deny paths, by the first mechanism that proves to work.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};
use aya::maps::{Map, MapData, RingBuf};
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use bytemuck::bytes_of;
use nix::sys::memfd::{MFdFlags, memfd_create};
use sentinel_ebpf::denial::{OBJECT, Settings, State};
use sentinel_ebpf::{FileId, PidNamespace};

use super::bpf;
use crate::observe::{Cgroup, Layouts};

/// The first is the one that is tried out.
const HOOKS: [&str; 4] = ["file_open", "inode_follow_link", "path_link", "path_rename"];

const MECHANISMS: [Mechanism; 2] = [
    Mechanism {
        name: "BPF LSM",
        prefix: "bpf_lsm_",
        kind: (bpf_prog_type::BPF_PROG_TYPE_LSM, bpf_attach_type::BPF_LSM_MAC),
    },
    // Ubuntu and WSL2 accept LSM programs and never call them. The functions that would call them run all the same.
    Mechanism {
        name: "BPF fmod_ret",
        prefix: "security_",
        kind: (bpf_prog_type::BPF_PROG_TYPE_TRACING, bpf_attach_type::BPF_MODIFY_RETURN),
    },
];

#[derive(Clone, Copy)]
pub(super) struct Mechanism {
    pub(super) name: &'static str,
    /// What the kernel's function for a hook starts with.
    prefix: &'static str,
    kind: (bpf_prog_type, bpf_attach_type),
}

pub(super) struct Hooks {
    pub(super) mechanism: Mechanism,
    pub(super) refusals: RingBuf<MapData>,
    /// The links and tail-call tables. The denial lasts as long as they do.
    pub(super) lasting: Vec<OwnedFd>,
}

impl Hooks {
    pub(super) fn attach(states: &[State], cgroup: &Cgroup, enforces: bool) -> Result<Self> {
        let kernel = Layouts::read()?;
        let mut failures = Vec::new();
        for mechanism in MECHANISMS {
            match Programs::new(&kernel, states, cgroup, enforces).and_then(|new| new.attach(&kernel, mechanism)) {
                Ok(hooks) => return Ok(hooks),
                Err(error) => failures.push(format!("{}: {error:#}", mechanism.name)),
            }
        }
        bail!(
            "this kernel cannot deny paths, so remove [deny] or use one with BPF trampolines and ftrace enabled ({})",
            failures.join("; ")
        )
    }
}

/// The programs, tied to maps that are filled in.
struct Programs {
    object: Object,
    maps: HashMap<String, MapData>,
}

impl Programs {
    fn new(kernel: &Layouts, states: &[State], cgroup: &Cgroup, enforces: bool) -> Result<Self> {
        let (offsets, settings) = (kernel.for_probes()?, settings(kernel, enforces)?);
        let mut object = Object::parse(OBJECT)?;
        object.patch_map_data(
            [("OFFSETS", (bytes_of(&offsets), true)), ("SETTINGS", (bytes_of(&settings), true))].into(),
        )?;
        let (mut layouts, mut maps) = (std::mem::take(&mut object.maps), HashMap::new());
        layouts.get_mut("STATES").context("no map `STATES`")?.set_max_entries(states.len() as u32);
        for (name, layout) in &layouts {
            let map = MapData::create(layout.clone(), name, None)?;
            if !layout.data().is_empty() {
                bpf::set(&map, 0, layout.data())?;
            }
            maps.insert(name.clone(), map);
        }
        let code = object.functions.keys().map(|&(section, _)| section).collect();
        let numbered =
            layouts.iter().map(|(name, layout)| (name.as_str(), maps[name].fd().as_fd().as_raw_fd(), layout));
        object.relocate_maps(numbered, &code)?;
        object.relocate_calls(&code)?;

        bpf::set(&maps["WATCHED"], 0, bytes_of(&cgroup.folder().as_raw_fd()))?;
        (0..).zip(states).try_for_each(|(index, state)| bpf::set(&maps["STATES"], index, bytes_of(state)))?;
        Ok(Self { object, maps })
    }

    fn attach(mut self, kernel: &Layouts, mechanism: Mechanism) -> Result<Hooks> {
        let mut lasting = Vec::new();
        for hook in HOOKS {
            let code = &self.object.functions[&self.object.programs[hook].function_key()].instructions;
            let target = kernel.function(&format!("{}{hook}", mechanism.prefix))?;
            let program = bpf::load(mechanism.kind, target, code, &self.object.license).context(hook)?;
            let again = &self.maps[&hook.to_uppercase()];
            bpf::set(again, 0, bytes_of(&program.as_raw_fd())).context(hook)?;
            lasting.extend([bpf::attach(program).context(hook)?, again.fd().as_fd().try_clone_to_owned()?]);
            if hook == HOOKS[0] {
                ensure!(self.refuses_a_trial()?, "its programs are accepted and never run");
            }
        }
        let refusals = Map::RingBuf(self.maps.remove("REFUSALS").context("no map `REFUSALS`")?).try_into()?;
        Ok(Hooks { mechanism, refusals, lasting })
    }

    /// The file has no name, so the trial touches nobody else.
    fn refuses_a_trial(&self) -> Result<bool> {
        let file = File::from(memfd_create("trial", MFdFlags::MFD_CLOEXEC)?);
        let (about, path) = (file.metadata()?, format!("/proc/self/fd/{}", file.as_raw_fd()));
        let device = libc::major(about.dev()) << 20 | libc::minor(about.dev());
        File::open(&path)?;
        bpf::set(&self.maps["TRIAL"], 0, bytes_of(&FileId { inode: about.ino(), device, generation: 0 }))?;
        let opened = File::open(&path);
        bpf::set(&self.maps["TRIAL"], 0, bytes_of(&FileId::default()))?;
        Ok(opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied))
    }
}

fn settings(kernel: &Layouts, enforces: bool) -> Result<Settings> {
    let namespace = fs::metadata("/proc/self/ns/pid")?;
    Ok(Settings {
        pid_namespace: PidNamespace { device: namespace.dev(), inode: namespace.ino() },
        enforces: enforces.into(),
        dentry_inode: kernel.offset("dentry.d_inode")?,
        dentry_alias: kernel.offset("dentry.d_u.d_alias").or_else(|_| kernel.offset("dentry.d_alias"))?,
        inode_aliases: kernel.offset("inode.i_dentry")?,
    })
}
