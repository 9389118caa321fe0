//! Finds whose socket on this host would get a packet, by asking the kernel's socket diagnostics.

use core::ffi::c_int;

use bytemuck::{Pod, Zeroable};
use sentinel_ebpf::Endpoint;

use super::address::{TCP, UDP, is_v4};
use crate::base::kernel::{self, Descriptor};
use crate::daemon;

const SOCK_DIAG_BY_FAMILY: u16 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Receiver {
    Watched,
    Stranger,
    Nobody,
}

/// Marks a listener or a datagram socket as one of the group's.
pub(super) fn watch(socket: c_int, protocol: u16) {
    if let Some((shared, about)) = daemon::shared().zip(kernel::stat(socket)) {
        shared.receivers[usize::from(protocol == UDP)].push(about.st_ino);
    }
}

/// In any doubt it is a stranger's.
pub(super) fn of(socket: c_int, destination: &Endpoint) -> Receiver {
    let Some(shared) = daemon::shared() else { return Receiver::Stranger };
    let source =
        super::source(socket, destination).filter(|_| destination.protocol == UDP).unwrap_or(Endpoint::zeroed());
    match look_up(&source, destination) {
        Ok(inode) if shared.receivers[usize::from(destination.protocol == UDP)].contains(inode) => Receiver::Watched,
        // A kernel without the diagnostics gives the same answer, but then it cannot find the gate either.
        Err(libc::ENOENT) if look_up(&source, &super::gate(shared, destination)).is_ok() => Receiver::Nobody,
        _ => Receiver::Stranger,
    }
}

/// `nlmsghdr` and `inet_diag_req_v2`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    length: u32,
    kind: u16,
    flags: u16,
    sender: [u32; 2],
    family: u8,
    protocol: u8,
    extensions: u16,
    states: u32,
    ports: [u16; 2],
    addresses: [[u32; 4]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// `nlmsghdr` and `inet_diag_msg`, or `nlmsgerr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Reply {
    length: u32,
    kind: u16,
    flags: u16,
    sender: [u32; 2],
    error: i32,
    unused: [u32; 16],
    inode: u32,
}

fn look_up(source: &Endpoint, destination: &Endpoint) -> Result<u64, c_int> {
    // The kernel wants the receiver first for TCP, and second for UDP.
    let ends = if destination.protocol == TCP { [destination, source] } else { [source, destination] };
    let request = Request {
        length: size_of::<Request>() as u32,
        kind: SOCK_DIAG_BY_FAMILY,
        flags: libc::NLM_F_REQUEST as u16,
        family: if is_v4(destination) { libc::AF_INET } else { libc::AF_INET6 } as u8,
        protocol: destination.protocol as u8,
        states: u32::MAX,
        ports: ends.map(|end| end.port.to_be()),
        addresses: ends.map(|end| if is_v4(destination) { [end.address[3], 0, 0, 0] } else { end.address }),
        cookie: [u32::MAX; 2],
        ..Request::zeroed()
    };
    let (socket, mut reply) =
        (Descriptor::socket(libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG)?, Reply::zeroed());
    call!(SYS_write, socket.0, &raw const request, size_of::<Request>())?;
    call!(SYS_recvfrom, socket.0, &raw mut reply, size_of::<Reply>(), libc::MSG_DONTWAIT)?;
    if reply.kind == SOCK_DIAG_BY_FAMILY { Ok(reply.inode.into()) } else { Err(reply.error.wrapping_neg()) }
}
