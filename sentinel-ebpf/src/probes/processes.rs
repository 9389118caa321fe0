//! Reports the forks, execs and exits of watched processes.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use sentinel_ebpf::kind;

use crate::event::Draft;
use crate::kernel::{Address, at, is_watched};

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> i32 {
    if !is_watched() {
        return 0;
    }
    let child = Address(context.arg(1));
    let pid: u32 = child.read(at!(task_tgid));
    let is_thread = child.read::<u32>(at!(task_pid)) != pid;
    if !is_thread && let Some(draft) = Draft::start(kind::FORK) {
        draft.header.number = pid;
        draft.send();
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> i32 {
    if is_watched()
        && let Some(draft) = Draft::start(kind::EXEC)
    {
        let memory = Address::task().follow(at!(task_mm));
        draft.header.file = memory.follow(at!(mm_exe_file)).follow(at!(file_inode)).file_id();
        draft.push(Address(context.arg(2)).follow(at!(binprm_filename)));
        draft.send();
    }
    0
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> i32 {
    if is_watched()
        && Address::task().follow(at!(task_signal)).read::<u32>(at!(signal_live)) == 0
        && let Some(draft) = Draft::start(kind::EXIT)
    {
        draft.send();
    }
    0
}
