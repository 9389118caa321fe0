//! Asks the daemon about each name before the C library looks it up, since its resolver's sockets pass no hook.

use core::ffi::c_int;
use core::net::IpAddr;

use preload_protocol::kind::{NAME, QUERY};

use super::address::{self, Address};
use crate::base::hook::fail;
use crate::base::room::Writer;
use crate::base::{Name, text};
use crate::daemon;

const HOST_NOT_FOUND: c_int = 1;

hook!(getaddrinfo => |real, name: Name, service: Name, hints: *const libc::addrinfo, found: usize| -> c_int {
    let is_numeric = hints.as_ref().is_some_and(|hints| hints.ai_flags & libc::AI_NUMERICHOST != 0);
    if is_numeric || allows_host(name) { real(name, service, hints, found) } else { libc::EAI_NONAME }
});
// A request starts with its name.
hook!(late getaddrinfo_a => |real, mode: c_int, requests: *const *const Name, count: c_int, notice: usize| -> c_int {
    let mut names = (0..count).filter_map(|index| (*requests.add(index as usize)).as_ref());
    if names.all(|&name| allows_host(name)) { real(mode, requests, count, notice) } else { libc::EAI_AGAIN }
});
hook!(gethostbyname, gethostbyname2 => |real, name: Name, family: c_int| -> usize {
    if allows_host(name) { real(name, family) } else { not_found(0) }
});
hook!(gethostbyname_r => |real, name: Name, host: usize, room: usize, size: usize, found: *mut usize,
    error: *mut c_int| -> c_int {
    if allows_host(name) { real(name, host, room, size, found, error) } else { none_found(found, error) }
});
hook!(gethostbyname2_r => |real, name: Name, family: c_int, host: usize, room: usize, size: usize,
    found: *mut usize, error: *mut c_int| -> c_int {
    if allows_host(name) { real(name, family, host, room, size, found, error) } else { none_found(found, error) }
});

hook!(gethostbyaddr => |real, bytes: *const u8, length: u32, family: c_int| -> usize {
    if allows_address(bytes, length) { real(bytes, length, family) } else { not_found(0) }
});
hook!(gethostbyaddr_r => |real, bytes: *const u8, length: u32, family: c_int, host: usize, room: usize, size: usize,
    found: *mut usize, error: *mut c_int| -> c_int {
    match allows_address(bytes, length) {
        true => real(bytes, length, family, host, room, size, found, error),
        false => none_found(found, error),
    }
});
hook!(getnameinfo => |real, named: *const u8, length: u32, host: usize, host_size: u32, service: usize,
    service_size: u32, flags: c_int| -> c_int {
    let is_asked = host != 0 && flags & libc::NI_NUMERICHOST == 0;
    let peer = Address::read(named, length, || false).filter(|_| is_asked).map(|address| address.endpoint(0));
    let is_refused = peer.is_some_and(|peer| {
        let words = &peer.address[if address::is_v4(&peer) { 3 } else { 0 }..];
        !allows_address(words.as_ptr().cast(), size_of_val(words) as u32)
    });
    let flags = flags | if is_refused { libc::NI_NUMERICHOST } else { 0 };
    real(named, length, host, host_size, service, service_size, flags)
});

hook!(late res_query, res_search, __res_query, __res_search
    => |real, name: Name, class: c_int, kind: c_int, answer: usize, size: c_int| -> c_int {
    if allows(name) { real(name, class, kind, answer, size) } else { not_found(-1) }
});
hook!(late res_nquery, res_nsearch, __res_nquery, __res_nsearch
    => |real, state: usize, name: Name, class: c_int, kind: c_int, answer: usize, size: c_int| -> c_int {
    if allows(name) { real(state, name, class, kind, answer, size) } else { not_found(-1) }
});
hook!(late res_querydomain, __res_querydomain
    => |real, name: Name, domain: Name, class: c_int, kind: c_int, answer: usize, size: c_int| -> c_int {
    if allows(name) && allows(domain) { real(name, domain, class, kind, answer, size) } else { not_found(-1) }
});
hook!(late res_nquerydomain, __res_nquerydomain
    => |real, state: usize, name: Name, domain: Name, class: c_int, kind: c_int, answer: usize, size: c_int| -> c_int {
    if allows(name) && allows(domain) { real(state, name, domain, class, kind, answer, size) } else { not_found(-1) }
});
hook!(late res_send, __res_send => |real, query: *const u8, length: c_int, answer: usize, size: c_int| -> c_int {
    if allows_query(query, length) { real(query, length, answer, size) } else { fail(libc::ECONNREFUSED) }
});
hook!(late res_nsend, __res_nsend
    => |real, state: usize, query: *const u8, length: c_int, answer: usize, size: c_int| -> c_int {
    if allows_query(query, length) { real(state, query, length, answer, size) } else { fail(libc::ECONNREFUSED) }
});

/// An address written out needs no look-up, and `localhost` tells nobody anything.
unsafe fn allows_host(name: Name) -> bool {
    text(name).to_str().is_ok_and(|name| name == "localhost" || name.parse::<IpAddr>().is_ok()) || allows(name)
}

unsafe fn allows(name: Name) -> bool {
    name.is_null() || daemon::allows(NAME, text(name).to_bytes())
}

/// A reverse look-up sends the address, so it is asked about in hexadecimal.
unsafe fn allows_address(bytes: *const u8, length: u32) -> bool {
    let mut room = [0; 33];
    bytes.is_null() || {
        let bytes = core::slice::from_raw_parts(bytes, length.min(16) as usize);
        allows(Writer::new(&mut room).hex(bytes).finish().as_ptr())
    }
}

unsafe fn allows_query(query: *const u8, length: c_int) -> bool {
    !query.is_null() && length > 0 && daemon::allows(QUERY, core::slice::from_raw_parts(query, length as usize))
}

unsafe fn not_found<T>(result: T) -> T {
    unsafe extern "C" {
        fn __h_errno_location() -> *mut c_int;
    }
    *__h_errno_location() = HOST_NOT_FOUND;
    result
}

unsafe fn none_found(found: *mut usize, error: *mut c_int) -> c_int {
    (*found, *error) = (0, HOST_NOT_FOUND);
    not_found(0)
}
