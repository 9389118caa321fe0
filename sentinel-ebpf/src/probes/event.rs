//! Builds events and hands them to the daemon, counting those that do not fit.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{PerCpuArray, ProgramArray, RingBuf};
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use bytemuck::Zeroable;
use sentinel_ebpf::{Header, PidNamespace, flag};

use crate::kernel::{Address, Climb, Step, setting};
use crate::processes::is_agent;

/// The longest path that a system call takes.
const STRING_LIMIT: usize = 4096;
const TEXT_LIMIT: usize = 24 * 1024;
/// Enough for all that a socket's buffer holds.
const PIECE_LIMIT: usize = 12;
/// The kernel allows 32 tail calls, so paths are followed through some 750 folders.
const STEPS_A_CALL: usize = 24;

#[unsafe(no_mangle)]
static PID_NAMESPACE: PidNamespace = PidNamespace { device: 0, inode: 0 };

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 22, 0);
#[map]
static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
#[map]
static DRAFT: PerCpuArray<Draft> = PerCpuArray::with_max_entries(1, 0);

#[map]
static RESOLVE: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// An event being written. It is too big for the stack, and it must outlast a tail call.
#[repr(C)]
pub(crate) struct Draft {
    /// How far the path has been followed.
    pub(crate) climb: Climb,
    length: usize,
    pub(crate) header: Header,
    text: [u8; TEXT_LIMIT + STRING_LIMIT],
}

impl Draft {
    /// This processor's draft, as it was left.
    #[inline(always)]
    pub(crate) fn resume() -> Option<&'static mut Self> {
        // SAFETY: only tracepoints in process context use the draft, and they do not nest on one processor.
        DRAFT.get_ptr_mut(0).map(|draft| unsafe { &mut *draft })
    }

    /// An empty event about the running process.
    #[inline(always)]
    pub(crate) fn start(kind: u8) -> Option<&'static mut Self> {
        let draft = Self::resume()?;
        let mut local = bpf_pidns_info { pid: 0, tgid: 0 };
        let PidNamespace { device, inode } = setting!(PID_NAMESPACE);
        // SAFETY: the helper writes one `bpf_pidns_info`, and zeros if it fails.
        unsafe { generated::bpf_get_ns_current_pid_tgid(device, inode, &raw mut local, size_of_val(&local) as u32) };
        let flags = if is_agent() { flag::AGENT } else { 0 };
        draft.header = Header { local_pid: local.tgid, flags, ..header(kind, pid()) };
        draft.length = 0;
        Some(draft)
    }

    /// Notes the process's standard streams.
    #[inline(always)]
    pub(crate) fn add_streams(&mut self) {
        for number in 0..3 {
            self.header.streams[number as usize] = Address::descriptor(number).file_id();
        }
    }

    /// Follows the path at [`Self::climb`] in a program of its own, which sends the event. It returns only on failure.
    #[inline(always)]
    pub(crate) fn resolve_and_send(context: &RawTracePointContext) {
        // SAFETY: `resolve` takes the same kind of context.
        unsafe { RESOLVE.tail_call(context, 0) };
    }

    /// Sends `length` bytes of the process's memory, in pieces that each have this header.
    #[inline(always)]
    pub(crate) fn send_memory(&mut self, mut address: u64, mut length: u64) {
        for left in (0..PIECE_LIMIT).rev() {
            self.length = length as usize;
            // Older verifiers lose the range of a count that is carried round the loop.
            let piece = self.length().unwrap_or(TEXT_LIMIT) as u64;
            // SAFETY: the text has room for the piece, and the helper checks the source.
            let result =
                unsafe { generated::bpf_probe_read_user(self.text.as_mut_ptr().cast(), piece as u32, address as _) };
            (self.length, address, length) = (piece as usize, address + piece, length - piece);
            if result < 0 || left == 0 && length > 0 {
                self.header.flags |= flag::CUT;
            }
            self.send();
            if length == 0 {
                break;
            }
        }
    }

    /// Appends a string from the kernel's memory. False if there is no room.
    #[inline(always)]
    pub(crate) fn push(&mut self, string: Address) -> bool {
        // SAFETY: `append` passes room for `STRING_LIMIT` bytes, and the helper checks the source.
        self.append(|to| unsafe { generated::bpf_probe_read_kernel_str(to.cast(), STRING_LIMIT as u32, string.0 as _) })
    }

    /// Appends a string from the process's memory.
    #[inline(always)]
    pub(crate) fn push_user(&mut self, string: u64) -> bool {
        // SAFETY: as in `push`.
        self.append(|to| unsafe { generated::bpf_probe_read_user_str(to.cast(), STRING_LIMIT as u32, string as _) })
    }

    #[inline(always)]
    fn append(&mut self, copy: impl FnOnce(*mut u8) -> i64) -> bool {
        let Some(length) = self.length() else { return false };
        // A failed copy leaves zeros, which make an empty string.
        self.length = length + copy(self.text.as_mut_ptr().wrapping_add(length)).max(1) as usize;
        true
    }

    #[inline(always)]
    fn length(&self) -> Option<usize> {
        // SAFETY: a field of `self`. Reading it afresh gives the verifier one range instead of one for each path.
        Some(unsafe { core::ptr::read_volatile(&raw const self.length) }).filter(|&length| length <= TEXT_LIMIT)
    }

    #[inline(always)]
    pub(crate) fn send(&self) {
        let size = size_of::<Header>() + self.length().unwrap_or(TEXT_LIMIT);
        // SAFETY: the text follows the header with no padding, and `size` stays inside it.
        send(unsafe { core::slice::from_raw_parts((&raw const self.header).cast(), size) });
    }
}

/// Appends the draft's path and sends it. It calls itself, since a loop this long would slow every start.
#[raw_tracepoint]
fn resolve(context: RawTracePointContext) -> i32 {
    let Some(draft) = Draft::resume() else { return 0 };
    for _ in 0..STEPS_A_CALL {
        match draft.climb.step() {
            Step::Name(name) => _ = draft.push(name),
            Step::Mount => {}
            Step::Root => {
                draft.send();
                return 0;
            }
        }
    }
    Draft::resolve_and_send(&context);
    draft.send();
    warn!(&context, "process {} used a path too deep to follow", draft.header.pid);
    0
}

#[inline(always)]
pub(crate) fn header(kind: u8, pid: u32) -> Header {
    // SAFETY: the helper takes nothing and returns a number.
    Header { time: unsafe { generated::bpf_ktime_get_ns() }, kind: kind.into(), pid, ..Header::zeroed() }
}

/// The running process, as the kernel numbers it.
#[inline(always)]
pub(crate) fn pid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

#[inline(always)]
pub(crate) fn send(event: &[u8]) {
    if EVENTS.output::<[u8]>(event, 0).is_err()
        && let Some(lost) = LOST.get_ptr_mut(0)
    {
        // SAFETY: the counter is this processor's own.
        unsafe { *lost += 1 };
    }
}
