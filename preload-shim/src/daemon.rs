//! The ways to the daemon: shared memory, events and questions.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_int};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Zeroable, bytes_of};
use preload_protocol::{ALLOWED, EVENTS, FOLDER_LIMIT, QUESTIONS, SHARED, Shared};
use sentinel_ebpf::{Header, flag};

use crate::base::kernel::{self, Descriptor};
use crate::base::room::Writer;
use crate::processes;

/// How long an event waits for room in the queue.
pub(crate) const PATIENCE_SECONDS: u64 = 5;
const PIECE: usize = 32 << 10;
const PIECE_LIMIT: usize = 64;

static MEMORY: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());
/// A copy, since programs overwrite their environment to change their title.
static FOLDER: Folder = Folder(UnsafeCell::new([0; FOLDER_LIMIT + 1]));

struct Folder(UnsafeCell<[u8; FOLDER_LIMIT + 1]>);
// SAFETY: it is written once, before the process has a second thread.
unsafe impl Sync for Folder {}

/// Maps the daemon's memory. Only the library's constructor may call it.
pub(crate) unsafe fn join(folder: &[u8]) -> Option<&'static Shared> {
    Writer::new(&mut *FOLDER.0.get()).push(folder).finish().to_bytes().first()?;
    let file = Descriptor::open(libc::AT_FDCWD, path(&mut [0; 108], SHARED), libc::O_RDWR)?;
    kernel::stat(file.0).filter(|about| about.st_size as usize >= size_of::<Shared>())?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let memory = call!(SYS_mmap, 0, size_of::<Shared>(), access, libc::MAP_SHARED, file.0, 0).ok()? as *mut Shared;
    // Reading ahead would fill the page cache with the holes of a sparse file.
    _ = call!(SYS_madvise, memory, size_of::<Shared>(), libc::MADV_RANDOM);
    (*memory).is_configured().then(|| MEMORY.store(memory, Release))?;
    shared()
}

/// `None` if the daemon was out of reach when this program started. It then has no network.
#[inline]
pub(crate) fn shared() -> Option<&'static Shared> {
    // SAFETY: the mapping is never removed.
    unsafe { MEMORY.load(Acquire).as_ref() }
}

pub(crate) fn folder() -> &'static [u8] {
    // SAFETY: see `Folder`.
    CStr::from_bytes_until_nul(unsafe { &*FOLDER.0.get() }).unwrap_or_default().to_bytes()
}

pub(crate) fn enforces() -> bool {
    shared().is_none_or(|shared| shared.gate().enforces != 0)
}

/// An event about the running process.
pub(crate) fn header(kind: u8) -> Header {
    let flags = if processes::is_agent() { flag::AGENT } else { 0 };
    Header { flags, ..header_of(kernel::pid(), kind) }
}

pub(crate) fn header_of(pid: u32, kind: u8) -> Header {
    Header { time: kernel::now(), kind: kind.into(), pid, local_pid: pid, ..Header::zeroed() }
}

/// Queues an event, followed by up to three parts, or counts it as lost.
pub(crate) fn send(header: &Header, parts: &[&[u8]]) {
    let Some(shared) = shared() else { return };
    let queued = connect(libc::SOCK_DGRAM, EVENTS).and_then(|socket| match write(&socket, header, parts, false) {
        // A daemon that has stopped costs the group one wait, not one for each event.
        Err(libc::EAGAIN) if shared.is_stalled.load(Relaxed) == 0 => {
            let deadline = kernel::now() + PATIENCE_SECONDS * 1_000_000_000;
            while let Some(left) = deadline.checked_sub(kernel::now()) {
                let mut room = libc::pollfd { fd: socket.0, events: libc::POLLOUT, revents: 0 };
                let mut left = [left / 1_000_000_000, left % 1_000_000_000];
                _ = call!(SYS_ppoll, &raw mut room, 1, &raw mut left);
                match write(&socket, header, parts, false) {
                    Err(libc::EAGAIN) => {}
                    result => return result,
                }
            }
            shared.is_stalled.store(1, Relaxed);
            Err(libc::EAGAIN)
        }
        result => result,
    });
    match queued {
        Ok(_) if shared.is_stalled.load(Relaxed) != 0 => shared.is_stalled.store(0, Relaxed),
        Ok(_) => {}
        Err(_) => shared.lose(),
    }
}

/// Sends bytes in pieces that each have this header.
pub(crate) fn send_pieces(header: &Header, bytes: &[u8]) {
    for (index, piece) in bytes.chunks(PIECE).take(PIECE_LIMIT).enumerate() {
        let is_cut = index + 1 == PIECE_LIMIT && bytes.len() > PIECE * PIECE_LIMIT;
        send(&Header { flags: header.flags | if is_cut { flag::CUT } else { 0 }, ..*header }, &[piece]);
    }
}

/// Once the daemon has gone, anyone could be listening on the gate's ports.
pub(crate) fn is_alive() -> bool {
    shared().is_some() && connect(libc::SOCK_DGRAM, EVENTS).is_ok()
}

/// Whether the daemon answers yes. It may ask the user first, so the wait has no limit.
pub(crate) fn allows(kind: u8, bytes: &[u8]) -> bool {
    let ask = || {
        let socket = connect(libc::SOCK_STREAM, QUESTIONS)?;
        let (written, mut answer) = (write(&socket, &header(kind), &[bytes], true)?, 0_u8);
        call!(SYS_shutdown, socket.0, libc::SHUT_WR)?;
        call!(SYS_read, socket.0, &raw mut answer, 1)?;
        Ok::<_, c_int>(answer == ALLOWED && written == size_of::<Header>() + bytes.len())
    };
    shared().is_some() && size_of::<Header>() + bytes.len() <= preload_protocol::EVENT_LIMIT && ask() == Ok(true)
}

fn connect(kind: c_int, name: &str) -> Result<Descriptor, c_int> {
    let mut address = [0; size_of::<libc::sockaddr_un>()];
    address[..2].copy_from_slice(&(libc::AF_UNIX as u16).to_ne_bytes());
    path(&mut address[2..], name);
    let socket = Descriptor::socket(libc::AF_UNIX, kind, 0)?;
    call!(SYS_connect, socket.0, address.as_ptr(), address.len())?;
    Ok(socket)
}

fn write(socket: &Descriptor, header: &Header, parts: &[&[u8]], waits: bool) -> Result<usize, c_int> {
    let mut vectors: [libc::iovec; 4] = core::array::from_fn(|index| {
        let part = if index == 0 { bytes_of(header) } else { parts.get(index - 1).copied().unwrap_or(b"") };
        libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() }
    });
    let mut message: libc::msghdr = kernel::zeroed();
    (message.msg_iov, message.msg_iovlen) = (vectors.as_mut_ptr(), vectors.len());
    call!(SYS_sendmsg, socket.0, &raw const message, libc::MSG_NOSIGNAL | if waits { 0 } else { libc::MSG_DONTWAIT })
}

fn path<'a>(room: &'a mut [u8], name: &str) -> &'a CStr {
    Writer::new(room).push(folder()).push(b"/").push(name.as_bytes()).finish()
}
