//! Every function of the C library that makes a socket, names a peer or shows one.

use core::ffi::{c_int, c_uint, c_void};

use libc::{mmsghdr, msghdr};

use super::address::{TCP, UDP};
use super::{Use, disguise, option, receiver, routed, sent};
use crate::base::hook::fail;
use crate::daemon;
use crate::processes::output;

/// The old name of a packet socket, which `AF_INET` still takes.
const SOCK_PACKET: c_int = 10;

hook!(socket => |real, family: c_int, kind: c_int, protocol: c_int| -> c_int {
    let is_ip = family == libc::AF_INET || family == libc::AF_INET6;
    let transport = match (kind & 0xf, protocol) {
        (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Some(TCP),
        (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Some(UDP),
        _ => None,
    };
    let is_packet = family == libc::AF_PACKET || kind & 0xf == SOCK_PACKET;
    if (is_ip && transport.is_none() || is_packet) && daemon::enforces() {
        return fail(libc::EPERM);
    }
    let made = real(family, kind, protocol);
    if made >= 0 && is_ip && transport == Some(UDP) {
        receiver::watch(made, UDP);
    }
    made
});
hook!(listen => |real, listener: c_int, backlog: c_int| -> c_int {
    if option(listener, libc::SOL_SOCKET, libc::SO_PROTOCOL) == Some(TCP.into()) {
        receiver::watch(listener, TCP);
    }
    real(listener, backlog)
});

hook!(connect, __connect => |real, from: c_int, named: *const u8, length: u32| -> c_int {
    routed(from, named, length, Use::Connect, |named, length| real(from, named, length) as isize) as c_int
});
hook!(write, writev, send => |real, to: c_int, data: usize, size: usize, flags: c_int| -> isize {
    sent(real(to, data, size, flags), to)
});
hook!(sendto => |real, from: c_int, data: usize, size: usize, flags: c_int, named: *const u8, length: u32| -> isize {
    routed(from, named, length, Use::Send(flags), |named, length| real(from, data, size, flags, named, length))
});
hook!(sendmsg => |real, from: c_int, message: *const msghdr, flags: c_int| -> isize {
    match message.as_ref() {
        Some(message) => routed_message(from, message, flags, |message| real(from, &raw const message, flags)),
        None => real(from, message, flags),
    }
});
hook!(sendmmsg, __sendmmsg => |real, from: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int| -> c_int {
    let count = count.min(libc::UIO_MAXIOV as c_uint);
    if messages.is_null() || (0..count as usize).all(|index| (*messages.add(index)).msg_hdr.msg_name.is_null()) {
        return sent(real(from, messages, count, flags) as isize, from) as c_int;
    }
    for (index, message) in core::slice::from_raw_parts_mut(messages, count as usize).iter_mut().enumerate() {
        let result = routed_message(from, &message.msg_hdr, flags, |msg_hdr| {
            let mut one = mmsghdr { msg_hdr, msg_len: 0 };
            if real(from, &raw mut one, 1, flags) == 1 { one.msg_len as isize } else { -1 }
        });
        match result {
            0.. => message.msg_len = result as c_uint,
            _ => return if index == 0 { -1 } else { index as c_int },
        }
    }
    count as c_int
});

unsafe fn routed_message(from: c_int, message: &msghdr, flags: c_int, send: impl FnOnce(msghdr) -> isize) -> isize {
    routed(from, message.msg_name.cast(), message.msg_namelen, Use::Send(flags), |named, length| {
        let mut copy = *message;
        (copy.msg_name, copy.msg_namelen) = (named.cast_mut().cast(), length);
        send(copy)
    })
}

hook!(getpeername => |real, of: c_int, place: *mut u8, length: *mut u32| -> c_int {
    showing(of, place, length, || real(of, place, length) as isize) as c_int
});
hook!(recv => |real, from: c_int, buffer: *mut c_void, size: usize, flags: c_int| -> isize {
    received(real(from, buffer, size, flags), from, buffer, size, flags)
});
hook!(__recv_chk => |real, from: c_int, buffer: *mut c_void, size: usize, room: usize, flags: c_int| -> isize {
    received(real(from, buffer, size, room, flags), from, buffer, size, flags)
});
hook!(recvfrom => |real, from: c_int, buffer: *mut c_void, size: usize, flags: c_int, place: *mut u8,
    length: *mut u32| -> isize {
    let result = showing(from, place, length, || real(from, buffer, size, flags, place, length));
    received(result, from, buffer, size, flags)
});
hook!(__recvfrom_chk => |real, from: c_int, buffer: *mut c_void, size: usize, room: usize, flags: c_int,
    place: *mut u8, length: *mut u32| -> isize {
    let result = showing(from, place, length, || real(from, buffer, size, room, flags, place, length));
    received(result, from, buffer, size, flags)
});
hook!(recvmsg => |real, from: c_int, message: *mut msghdr, flags: c_int| -> isize {
    if message.is_null() {
        return real(from, message, flags);
    }
    let (place, length) = ((*message).msg_name.cast(), &raw mut (*message).msg_namelen);
    let result = showing(from, place, length, || real(from, message, flags));
    if flags & libc::MSG_PEEK == 0 && (*message).msg_iovlen > 0 {
        output::scattered(result, from, (*message).msg_iov, (*message).msg_iovlen);
    }
    result
});
hook!(recvmmsg => |real, from: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, limit: usize| -> c_int {
    let rooms = (0..count.min(libc::UIO_MAXIOV as c_uint) as usize).filter(|_| !messages.is_null());
    let room = rooms.map(|index| (*messages.add(index)).msg_hdr.msg_namelen).min().unwrap_or(0);
    let result = real(from, messages, count, flags, limit);
    for message in (0..result).map(|index| (*messages.add(index as usize)).msg_hdr) {
        disguise(from, message.msg_name.cast(), room, message.msg_namelen);
    }
    result
});

/// Makes a call that writes a peer's address, and its length over the size of its place.
unsafe fn showing(of: c_int, place: *mut u8, length: *mut u32, call: impl FnOnce() -> isize) -> isize {
    if place.is_null() || length.is_null() {
        return call();
    }
    let (room, result) = (*length, call());
    if result >= 0 {
        disguise(of, place, room, *length);
    }
    result
}

/// With `MSG_TRUNC`, the result can be more than the buffer holds.
unsafe fn received(result: isize, from: c_int, buffer: *mut c_void, size: usize, flags: c_int) -> isize {
    if flags & libc::MSG_PEEK == 0 {
        output::filled(result.min(size as isize), from, buffer);
    }
    result
}

/// Makes a system call through its hook, if it has one here.
pub(crate) unsafe fn system_call(number: libc::c_long, [a, b, c, d, e, f]: [usize; 6]) -> Option<isize> {
    let first = a as c_int;
    Some(match number {
        libc::SYS_socket => socket(first, b as _, c as _) as isize,
        libc::SYS_listen => listen(first, b as _) as isize,
        libc::SYS_connect => connect(first, b as _, c as _) as isize,
        libc::SYS_sendto => sendto(first, b, c, d as _, e as _, f as _),
        libc::SYS_sendmsg => sendmsg(first, b as _, c as _),
        libc::SYS_sendmmsg => sendmmsg(first, b as _, c as _, d as _) as isize,
        libc::SYS_getpeername => getpeername(first, b as _, c as _) as isize,
        libc::SYS_recvfrom => recvfrom(first, b as _, c, d as _, e as _, f as _),
        libc::SYS_recvmsg => recvmsg(first, b as _, c as _),
        libc::SYS_recvmmsg => recvmmsg(first, b as _, c as _, d as _, e) as isize,
        _ => return None,
    })
}
