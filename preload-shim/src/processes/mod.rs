//! Reports the forks, execs and exits of watched processes, and what the agent reads of their output.

mod environment;
pub(crate) mod exec;
pub(crate) mod exit;
pub(crate) mod fork;
pub(crate) mod output;
mod program;

use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use preload_protocol::{FOLDER_VARIABLE, Shared};
use sentinel_ebpf::{FileId, Header, kind};

use self::environment::Note;
use crate::base::hook::{Hidden, errno, set_errno};
use crate::base::{Name, Names, kernel, text, texts};
use crate::daemon;
use crate::files::{self, identity, names, paths};

/// The inode of this process's executable if it is the agent itself, else zero.
static AGENT: AtomicU64 = AtomicU64::new(0);
/// The process that this memory belongs to.
static OWNER: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Names, Names) = start;

/// Runs before the C library's own constructor, so `environ` is not set yet.
unsafe extern "C" fn start(_: c_int, arguments: Names, variables: Names) {
    let saved = errno();
    // Only glibc gives a constructor these arguments.
    if !libc::dlsym(libc::RTLD_DEFAULT, c"gnu_get_libc_version".as_ptr()).is_null() {
        Hidden::find_all();
        environment::find_library();
        OWNER.store(kernel::pid(), Relaxed);
        if let Some(shared) = environment::value(variables, FOLDER_VARIABLE.as_bytes()).and_then(|at| daemon::join(at))
        {
            introduce(shared, arguments, Note::take(variables));
        }
    }
    set_errno(saved);
}

/// Reports the exec that began this program.
unsafe fn introduce(shared: &Shared, arguments: Names, note: Note) {
    let pid = kernel::pid();
    let is_first = shared.first.compare_exchange(0, pid, SeqCst, SeqCst).err().is_none_or(|first| first == pid);
    let executable = kernel::stat_at(libc::AT_FDCWD, c"/proc/self/exe", 0).map_or(u64::MAX, |about| about.st_ino);
    if is_first || note.agent == executable {
        AGENT.store(executable, Relaxed);
    }
    let is_spawned = note.pid != pid;
    match note.fork {
        Some(fork) => fork.wait(),
        None if is_spawned && !is_first => fork::report_unseen(),
        None => {}
    }
    let program = text(libc::getauxval(libc::AT_EXECFN) as Name);
    report_exec(shared, daemon::header(kind::EXEC), identity::streams(), program, arguments);

    names::entered_folder(shared);
    names::add_arguments(shared, texts(arguments).skip(1));
    // `posix_spawn` opens a child's files where no hook sees it.
    for descriptor in (0..3).filter(|_| is_spawned) {
        if kernel::stat(descriptor).is_some_and(|about| kernel::file_type(&about) == libc::S_IFREG)
            && let Ok(flags) = call!(SYS_fcntl, descriptor, libc::F_GETFL)
        {
            files::opened(descriptor, core::ptr::null(), flags as c_int, true);
        }
    }
}

unsafe fn report_exec(shared: &Shared, header: Header, streams: [FileId; 3], program: &CStr, arguments: Names) {
    let mut arguments = texts(arguments).map(CStr::to_bytes_with_nul).peekable();
    while let Some(mut run) = arguments.next() {
        // The kernel lays them end to end, so one event usually holds them all.
        while let Some(next) = arguments.next_if(|next| next.as_ptr() == run.as_ptr_range().end) {
            run = core::slice::from_raw_parts(run.as_ptr(), run.len() + next.len());
        }
        daemon::send_pieces(&Header { kind: kind::ARGUMENTS.into(), ..header }, run);
    }
    if header.flags & sentinel_ebpf::flag::AGENT == 0 {
        streams[1..].iter().for_each(|&stream| shared.copy_output(stream));
    }
    let send = |folder: &mut [u8]| {
        daemon::send(&Header { streams, ..header }, &[program.to_bytes_with_nul(), paths::components(folder)]);
    };
    paths::resolve(libc::AT_FDCWD, send).unwrap_or_else(|| send(&mut []));
}

/// Whether this is the guarded command's exec chain, or a descendant that runs the same executable with no other
/// program between.
#[inline]
pub(crate) fn is_agent() -> bool {
    AGENT.load(Relaxed) != 0
}

/// False in the child of a `vfork`.
pub(crate) fn owns_memory() -> bool {
    OWNER.load(Relaxed) == kernel::pid()
}
