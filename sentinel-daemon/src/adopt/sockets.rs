//! Deals with the sockets that a cgroup had before it was watched.

use std::collections::HashSet;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::sockopt::{AcceptConn, Priority, SockType};
use nix::sys::socket::{self, getsockopt, setsockopt};

use crate::observe::{Census, Task};
use crate::record::Reporter;

/// A copy of a process's IP socket. The type serves for any of them, since it is only asked for addresses.
struct Held {
    socket: TcpStream,
    own: SocketAddr,
}

/// Marks the sockets as watched ones, and resets each connection that leads out of the group, so that its process
/// connects again through the gate.
pub(crate) fn take_sockets(census: &Census, tag: u32, reporter: &Reporter) {
    let (held, missed) = borrow_all(census);
    let ends: HashSet<_> = held.iter().filter_map(|held| Some((held.own, held.peer()?))).collect();
    let listeners = held.iter().filter(|held| getsockopt(&held.socket, AcceptConn) == Ok(true));
    let listeners: Vec<SocketAddr> = listeners.map(|held| held.own).collect();
    // The other end may still wait to be accepted.
    let is_awaited = |peer: SocketAddr| {
        let takes = |own: &SocketAddr| *own == peer || own.ip().is_unspecified() && own.port() == peer.port();
        peer.ip().is_loopback() && listeners.iter().any(takes)
    };
    let mut count = 0;
    for held in held.iter().filter(|held| !held.has(tag)) {
        let is_stream = getsockopt(&held.socket, SockType) == Ok(socket::SockType::Stream);
        match held.peer() {
            Some(peer) if is_stream && !ends.contains(&(peer, held.own)) && !is_awaited(peer) => {
                held.reset();
                count += 1;
            }
            _ => _ = setsockopt(&held.socket, Priority, &tag.cast_signed()),
        }
    }
    if count > 0 {
        reporter
            .notice(format!("connections that were open before the watch, and were reset to pass the gate: {count}"));
    }
    if let Some(error) = missed {
        reporter
            .notice(format!("some sockets from before the watch cannot be reached ({error}): restart their processes"));
    }
}

/// Takes the mark off again, or other groups would go on taking these sockets for watched ones.
pub(crate) fn return_sockets(census: &Census, tag: u32) {
    borrow_all(census)
        .0
        .iter()
        .filter(|held| held.has(tag))
        .for_each(|held| _ = setsockopt(&held.socket, Priority, &0));
}

impl Held {
    fn peer(&self) -> Option<SocketAddr> {
        self.socket.peer_addr().ok().map(canonical)
    }

    fn has(&self, tag: u32) -> bool {
        getsockopt(&self.socket, Priority) == Ok(tag.cast_signed())
    }

    /// To its process this looks like the server's own reset. What it had not yet sent is dropped.
    fn reset(&self) {
        let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
        // SAFETY: the address is as long as the call is told.
        if unsafe { libc::connect(self.socket.as_raw_fd(), &raw const nowhere, size_of_val(&nowhere) as _) } != 0 {
            _ = self.socket.shutdown(Shutdown::Both);
        }
    }
}

/// Each IP socket once, and the reason if one could not be had.
fn borrow_all(census: &Census) -> (Vec<Held>, Option<Errno>) {
    let (mut held, mut seen, mut missed) = (Vec::new(), HashSet::new(), None);
    for task in census.tasks() {
        for (number, name) in task.descriptors().filter(|(_, name)| name.starts_with("socket:")) {
            if seen.contains(&name) {
                continue;
            }
            match borrow(task, number).map(TcpStream::from) {
                Ok(socket) => {
                    seen.insert(name);
                    held.extend(socket.local_addr().map(|own| Held { socket, own: canonical(own) }));
                }
                // It was closed meanwhile.
                Err(Errno::ESRCH | Errno::EBADF) => {}
                Err(error) => missed = Some(error),
            }
        }
    }
    (held, missed)
}

fn borrow(task: Task, number: i32) -> nix::Result<OwnedFd> {
    // SAFETY: both calls take only numbers, and give a new descriptor.
    unsafe {
        let own = |result| Errno::result(result).map(|descriptor| OwnedFd::from_raw_fd(descriptor as i32));
        let process = own(libc::syscall(libc::SYS_pidfd_open, task.pid, 0))?;
        if !task.is_alive() {
            return Err(Errno::ESRCH);
        }
        own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0))
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
