//! Reports the forks, execs and exits of watched processes, and what the agent reads of their output.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, LruHashMap};
use aya_ebpf::programs::RawTracePointContext;
use sentinel_ebpf::{Agent, FileId, kind};

use crate::event::{Draft, pid};
use crate::kernel::{Address, Climb, at, is_watched};

/// The agent itself: the guarded command's exec chain, and its descendants that run the same executable with no other
/// program between.
#[map]
static AGENTS: HashMap<u32, Agent> = HashMap::with_max_entries(4096, BPF_F_NO_PREALLOC);
/// While this is not zero, the next process to exec is the guarded command.
#[map]
static AWAITED: Array<u32> = Array::with_max_entries(1, 0);
/// The channels that commands have been given for their output.
#[map]
static OUTPUTS: LruHashMap<FileId, u8> = LruHashMap::with_max_entries(8192, 0);

#[inline(always)]
pub(crate) fn is_agent() -> bool {
    AGENTS.get_ptr(pid()).is_some()
}

/// Has the daemon sent a copy of what the agent reads from `channel`.
#[inline(always)]
pub(crate) fn copy_reads(channel: &FileId) {
    _ = OUTPUTS.insert(channel, 1, 0);
}

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> i32 {
    if !is_watched() {
        return 0;
    }
    let child = Address(context.arg(1));
    let number: u32 = child.read(at!(task_tgid));
    let is_thread = child.read::<u32>(at!(task_pid)) != number;
    if !is_thread && let Some(draft) = Draft::start(kind::FORK) {
        // SAFETY: the value is copied at once, and any bytes are a valid `Agent`.
        if let Some(&parent) = unsafe { AGENTS.get(pid()) } {
            _ = AGENTS.insert(number, Agent { is_first: 0, ..parent }, 0);
        }
        draft.header.number = number;
        draft.add_streams();
        draft.send();
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> i32 {
    if is_watched() {
        executed(&context);
    }
    0
}

#[inline(always)]
fn executed(context: &RawTracePointContext) -> Option<()> {
    let memory = Address::task().follow(at!(task_mm));
    let executable = memory.follow(at!(mm_exe_file)).follow(at!(file_inode)).read(at!(inode_ino));
    // SAFETY: as in `sched_process_fork`. Only the guarded command finds the flag set.
    let (before, awaited) = unsafe { (AGENTS.get(pid()).copied(), AWAITED.get_ptr_mut(0)?.replace(0)) };
    match before {
        _ if awaited != 0 => _ = AGENTS.insert(pid(), Agent { executable, is_first: 1 }, 0),
        Some(agent) if agent.is_first != 0 => _ = AGENTS.insert(pid(), Agent { executable, ..agent }, 0),
        Some(agent) if agent.executable != executable => _ = AGENTS.remove(pid()),
        _ => {}
    }

    let draft = Draft::start(kind::ARGUMENTS)?;
    let start: u64 = memory.read(at!(mm_arg_start));
    draft.send_memory(start, memory.read::<u64>(at!(mm_arg_end)).saturating_sub(start));
    let draft = Draft::start(kind::EXEC)?;
    draft.add_streams();
    if !is_agent() {
        copy_reads(&draft.header.streams[1]);
        copy_reads(&draft.header.streams[2]);
    }
    draft.push(Address(context.arg(2)).follow(at!(binprm_filename)));
    draft.climb = Climb::from(Address::task().follow(at!(task_fs)).member(at!(fs_pwd)));
    Draft::resolve_and_send(context);
    None
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> i32 {
    if is_watched()
        && Address::task().follow(at!(task_signal)).read::<u32>(at!(signal_live)) == 0
        && let Some(draft) = Draft::start(kind::EXIT)
    {
        draft.add_streams();
        draft.send();
        _ = AGENTS.remove(pid());
    }
    0
}

/// The agent has read `length` bytes from `file`. If that is a command's output, the daemon gets a copy: it is how a
/// tool result is tied to the processes that made it.
#[inline(always)]
pub(crate) fn read(file: Address, mut buffer: u64, pointers: u8, length: u32) -> Option<()> {
    /// Where `msghdr` points to its `iovec`.
    const VECTOR: u64 = 16;
    let channel = file.file_id();
    OUTPUTS.get_ptr(channel).filter(|_| channel.device != 0)?;
    // SAFETY: the helper checks the address.
    let follow = |address: u64| unsafe { bpf_probe_read_user(address as *const u64) }.ok();
    if pointers > 1 {
        buffer = follow(buffer + VECTOR)?;
    }
    if pointers > 0 {
        buffer = follow(buffer)?;
    }
    let draft = Draft::start(kind::OUTPUT)?;
    draft.header.file = channel;
    draft.send_memory(buffer, length.into());
    Some(())
}
