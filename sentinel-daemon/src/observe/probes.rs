//! Loads the kernel programs for one cgroup, and reads what they report.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow};
use aya::maps::{self, Array, CgroupArray, Map, MapData, MapError, PerCpuArray, ProgramArray, RingBuf};
use aya::programs::{CgroupSkb, CgroupSock, CgroupSockAddr, Program, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use aya_obj::generated::{bpf_attach_type as attach, bpf_attr, bpf_cmd};
use bytemuck::{bytes_of, cast};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;
use sentinel_core::learn::Clue;
use sentinel_ebpf::clue::{Bit, LENGTHS, Piece};
use sentinel_ebpf::{Call, Endpoint, FileId, Gate, Header, Origin, PidNamespace};

use super::{Cgroup, Observation, Sense, calls, event, offsets};

const TRACEPOINTS: [&str; 4] = ["sched_process_fork", "sched_process_exec", "sched_process_exit", "sys_exit"];
const CGROUP_HOOKS: [(&str, attach); 10] = [
    ("egress", attach::BPF_CGROUP_INET_EGRESS),
    ("create", attach::BPF_CGROUP_INET_SOCK_CREATE),
    ("connect4", attach::BPF_CGROUP_INET4_CONNECT),
    ("connect6", attach::BPF_CGROUP_INET6_CONNECT),
    ("sendmsg4", attach::BPF_CGROUP_UDP4_SENDMSG),
    ("sendmsg6", attach::BPF_CGROUP_UDP6_SENDMSG),
    ("recvmsg4", attach::BPF_CGROUP_UDP4_RECVMSG),
    ("recvmsg6", attach::BPF_CGROUP_UDP6_RECVMSG),
    ("getpeername4", attach::BPF_CGROUP_INET4_GETPEERNAME),
    ("getpeername6", attach::BPF_CGROUP_INET6_GETPEERNAME),
];

/// The loaded programs, in the parts that different stages hold.
pub(crate) struct Probes {
    pub(crate) sensor: Sensor,
    pub(crate) origins: Origins,
}

impl Probes {
    pub(crate) fn attach(cgroup: &Cgroup, gate: Gate, clues: &[Clue]) -> Result<Self> {
        // Each side parses the kernel's BTF, which is most of the time that a start takes.
        let (offsets, mut loader) = thread::scope(|scope| {
            let offsets = scope.spawn(offsets::of_running_kernel);
            let loader = EbpfLoader::new();
            (offsets.join(), loader)
        });
        let offsets = offsets.map_err(|_| anyhow!("cannot parse the kernel's BTF"))??;
        let namespace = fs::metadata("/proc/self/ns/pid")?;
        let namespace = PidNamespace { device: namespace.dev(), inode: namespace.ino() };
        loader
            .btf(None)
            .override_global("OFFSETS", bytes_of(&offsets), true)
            .override_global("GATE", bytes_of(&gate), true)
            .override_global("PID_NAMESPACE", bytes_of(&namespace), true);
        let needs = "the kernel refused Sentinel's eBPF programs, which need Linux 5.15 or later and full root";
        Self::start(loader.load(sentinel_ebpf::OBJECT).context(needs)?, cgroup, clues).context(needs)
    }

    fn start(mut ebpf: Ebpf, cgroup: &Cgroup, clues: &[Clue]) -> Result<Self> {
        for (name, program) in ebpf.programs_mut() {
            match program {
                Program::RawTracePoint(program) => RawTracePoint::load(program),
                Program::CgroupSkb(program) => CgroupSkb::load(program),
                Program::CgroupSock(program) => CgroupSock::load(program),
                Program::CgroupSockAddr(program) => CgroupSockAddr::load(program),
                _ => continue,
            }
            .with_context(|| format!("loading `{name}`"))?;
        }
        take::<CgroupArray<_>>(&mut ebpf, "WATCHED")?.set(0, cgroup.folder().as_raw_fd(), 0)?;
        let mut table: Array<_, [u8; size_of::<Call>()]> = take(&mut ebpf, "CALLS")?;
        calls::table().try_for_each(|(number, call)| table.set(number, cast::<_, [u8; 4]>(call), 0))?;
        let mut table: Array<_, u64> = take(&mut ebpf, "CLUES")?;
        clue_words(clues).into_iter().try_for_each(|(index, word)| table.set(index, word, 0))?;
        take::<Array<_, u32>>(&mut ebpf, "AWAITED")?.set(0, 1, 0)?;
        let mut tail_calls: ProgramArray<_> = take(&mut ebpf, "RESOLVE")?;
        tail_calls.set(0, program(&mut ebpf, "resolve")?.fd()?, 0)?;

        for name in TRACEPOINTS {
            let tracepoint: &mut RawTracePoint = program(&mut ebpf, name)?.try_into()?;
            tracepoint.attach(name).with_context(|| format!("attaching `{name}`"))?;
        }
        for (name, hook) in CGROUP_HOOKS {
            let program = program(&mut ebpf, name)?.fd()?;
            attach_for_good(program.as_fd(), cgroup, hook).with_context(|| format!("attaching `{name}`"))?;
        }
        Ok(Self {
            origins: Origins(Mutex::new(take(&mut ebpf, "ORIGINS")?)),
            sensor: Sensor {
                events: take(&mut ebpf, "EVENTS")?,
                lost: take(&mut ebpf, "LOST")?,
                known: take(&mut ebpf, "KNOWN")?,
                outputs: take(&mut ebpf, "OUTPUTS")?,
                counted: 0,
                log: EbpfLogger::init(&mut ebpf)?,
                _programs: (ebpf, tail_calls),
            },
        })
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program `{name}`"))
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    Ok(ebpf.take_map(name).with_context(|| format!("the eBPF object has no map `{name}`"))?.try_into()?)
}

/// Attaches without a link, which aya cannot do. The program then stays when the daemon dies, until the cgroup is
/// removed or the next daemon replaces it in one step.
fn attach_for_good(program: BorrowedFd<'_>, cgroup: &Cgroup, hook: attach) -> io::Result<()> {
    // SAFETY: all zeros are a valid `bpf_attr`, and the kernel reads no more than its size.
    let result = unsafe {
        let mut request: bpf_attr = std::mem::zeroed();
        request.__bindgen_anon_5.__bindgen_anon_1.target_fd = cgroup.folder().as_raw_fd().cast_unsigned();
        request.__bindgen_anon_5.attach_bpf_fd = program.as_raw_fd().cast_unsigned();
        request.__bindgen_anon_5.attach_type = hook as u32;
        libc::syscall(libc::SYS_bpf, bpf_cmd::BPF_PROG_ATTACH as u32, &raw const request, size_of::<bpf_attr>())
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn clue_words(clues: &[Clue]) -> HashMap<u32, u64> {
    fn piece<'a>(bytes: impl Iterator<Item = &'a u8>) -> [u8; 16] {
        let mut piece = [0; 16];
        piece.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = *byte);
        piece
    }
    let head = |text: &str| cast::<_, Piece>(piece(text.as_bytes().iter()));
    let tail = |text: &str| {
        let mut backwards = piece(text.as_bytes().iter().rev());
        backwards.reverse();
        cast::<_, Piece>(backwards)
    };
    let part = |text: &str| LENGTHS.into_iter().find(|&length| length <= text.len()).unwrap_or(LENGTHS[2]);
    let mut words = HashMap::new();
    for clue in clues {
        let bit = match clue {
            Clue::Name(name) => Bit::name(head(name), name.len()),
            Clue::Prefix(prefix) => Bit::prefix(head(prefix), part(prefix)),
            Clue::Suffix(suffix) => Bit::suffix(tail(suffix), part(suffix)),
            Clue::Folder(name) => Bit::folder(head(name)),
        };
        *words.entry(bit.word).or_default() |= bit.mask;
    }
    words
}

/// The stream of events. The tracepoints are detached when it is dropped.
pub(crate) struct Sensor {
    events: RingBuf<MapData>,
    lost: PerCpuArray<MapData, u64>,
    known: maps::HashMap<MapData, u64, u8>,
    outputs: maps::HashMap<MapData, [u8; size_of::<FileId>()], u8>,
    counted: u64,
    log: EbpfLogger<&'static dyn log::Log>,
    _programs: (Ebpf, ProgramArray<MapData>),
}

impl Sense for Sensor {
    fn drain(&mut self, visit: &mut dyn FnMut(&Header, Observation<'_>)) -> u64 {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(std::time::Duration::from).unwrap_or_default();
        loop {
            let visit_one = |(header, observation): (Header, Observation<'_>)| {
                visit(&header, observation);
                header.time
            };
            let Some(time) = self.events.next().map(|bytes| event::decode(&bytes).map_or(0, visit_one)) else {
                // An event that another processor is still writing hides the finished ones behind it.
                if poll(&mut [PollFd::new(self.events.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0) {
                    break;
                }
                thread::yield_now();
                continue;
            };
            if u128::from(time) > now.as_nanos() {
                break;
            }
        }
        self.log.flush();
        let lost = self.lost.get(&0, 0).map_or(self.counted + 1, |counts| counts.iter().sum());
        lost.abs_diff(std::mem::replace(&mut self.counted, lost))
    }

    fn report_opens(&mut self, inode: u64) -> bool {
        self.known.insert(inode, 1, 0).is_ok()
    }

    fn copy_output(&mut self, channel: FileId, is_wanted: bool) {
        let key: [u8; size_of::<FileId>()] = cast(channel);
        _ = if is_wanted { self.outputs.insert(key, 1, 0) } else { self.outputs.remove(&key) };
    }
}

impl AsFd for Sensor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

/// Where the sockets that reach the gate were going.
pub(crate) struct Origins(Mutex<maps::HashMap<MapData, [u8; size_of::<Endpoint>()], [u8; size_of::<Origin>()]>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp = 6,
    Udp = 17,
}

impl Origins {
    /// The original destination and the process of the socket at `peer`, or `None` if it is not a watched one.
    pub(crate) fn of(&self, peer: SocketAddr, transport: Transport) -> Option<(SocketAddr, u32)> {
        let (mut origins, key) = (self.0.lock(), cast(event::endpoint(peer, transport as u16)));
        let origin: Origin = cast(origins.get(&key, 0).ok()?);
        if transport == Transport::Tcp {
            _ = origins.remove(&key);
        }
        Some((event::address(origin.destination), origin.pid))
    }
}
