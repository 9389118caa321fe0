//! Sends TCP and DNS to the gate, and refuses every other packet that could leave.

mod address;
pub(crate) mod hooks;
mod receiver;
mod resolver;

use core::ffi::c_int;

use bytemuck::bytes_of;
use preload_protocol::Shared;
use sentinel_ebpf::{Endpoint, Origin, kind};

use self::address::{Address, TCP, UDP, is_loopback, is_unspecified, is_v4, loopback};
use self::receiver::Receiver;
use crate::base::hook::{errno, fail};
use crate::base::kernel;
use crate::daemon;

const DNS_PORT: u16 = 53;

/// What a call does with the address that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Connect,
    /// It sends with these flags.
    Send(c_int),
}

/// Makes a call with the address that it should have in place of the `named` one, or fails.
unsafe fn routed(
    socket: c_int,
    named: *const u8,
    length: u32,
    how: Use,
    call: impl FnOnce(*const u8, u32) -> isize,
) -> isize {
    // An IPv4 socket sends to an address of no family as to one of its own.
    let is_lax = || how != Use::Connect && option(socket, libc::SOL_SOCKET, libc::SO_DOMAIN) == Some(libc::AF_INET);
    match Address::read(named, length, is_lax).map_or(Ok(None), |address| route(socket, address, how)) {
        Ok(None) => sent(call(named, length), socket),
        Ok(Some(address)) => call(address.bytes().as_ptr(), address.bytes().len() as u32),
        Err(error) => fail(error),
    }
}

#[inline(never)]
fn route(socket: c_int, named: Address, how: Use) -> Result<Option<Address>, c_int> {
    let Some(protocol) = option(socket, libc::SOL_SOCKET, libc::SO_PROTOCOL) else { return Ok(None) };
    let destination = local_if_unspecified(named.endpoint(protocol as u16));
    let receiver = || if is_loopback(&destination) { receiver::of(socket, &destination) } else { Receiver::Stranger };
    match (destination.protocol, how) {
        (TCP, Use::Send(flags)) if flags & libc::MSG_FASTOPEN == 0 => return Ok(None),
        (TCP, _) => match receiver() {
            Receiver::Watched => return Ok(None),
            Receiver::Stranger => {}
            // Port zero is refused at once, as the caller expects, even if a listener appears meanwhile.
            Receiver::Nobody => return Ok(Some(named.with(&Endpoint { port: 0, ..destination }))),
        },
        (UDP, _) if destination.port == DNS_PORT => {}
        _ if protocol == 0 || destination.protocol == UDP && receiver() != Receiver::Stranger => return Ok(None),
        // Programs connect a datagram socket just to learn their own address, so it is refused only when it sends.
        // The kernel then does that, whatever the call.
        (_, Use::Connect) => {
            if daemon::enforces() {
                _ = call!(SYS_shutdown, socket, libc::SHUT_WR);
            }
            return Ok(None);
        }
        (_, Use::Send(_)) => {
            report_refusal(&destination);
            return if daemon::enforces() { Err(libc::EPERM) } else { Ok(None) };
        }
    }
    let shared = daemon::shared().filter(|_| daemon::is_alive()).ok_or(libc::ECONNREFUSED)?;
    let gate = gate(shared, &destination);
    if gate.port == 0 {
        return Err(libc::ENETUNREACH);
    }
    // A second `connect` only asks how the first is getting on.
    if destination.protocol == UDP || is_unconnected(socket) {
        shared.origins.register(&bind(socket, &gate)?, Origin { destination, pid: kernel::pid() });
    }
    Ok(Some(named.with(&gate)))
}

/// Reports a send on a datagram socket that was shut when it connected, and gives the result back.
#[inline]
fn sent(result: isize, socket: c_int) -> isize {
    if result == -1
        && errno() == libc::EPIPE
        && option(socket, libc::SOL_SOCKET, libc::SO_PROTOCOL) == Some(UDP.into())
        && let Some(peer) = Address::of_peer(socket)
    {
        report_refusal(&peer.endpoint(UDP));
        return fail(libc::EPERM);
    }
    result
}

fn report_refusal(destination: &Endpoint) {
    daemon::send(&daemon::header(kind::REFUSAL), &[bytes_of(destination)]);
}

/// Gives the socket its port now, so that its origin is known before the gate can accept it.
fn bind(socket: c_int, gate: &Endpoint) -> Result<Endpoint, c_int> {
    let own = Address::of_socket(socket).ok_or(libc::EINVAL)?;
    if own.endpoint(gate.protocol).port == 0 {
        let off: c_int = 0;
        _ = call!(
            SYS_setsockopt,
            socket,
            libc::SOL_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            &raw const off,
            size_of::<c_int>()
        );
        _ = call!(SYS_bind, socket, own.bytes().as_ptr(), own.bytes().len());
    }
    source(socket, gate).filter(|source| source.port != 0).ok_or(libc::EADDRNOTAVAIL)
}

/// The address from which a socket's packets reach a destination on this host.
fn source(socket: c_int, destination: &Endpoint) -> Option<Endpoint> {
    let own = Address::of_socket(socket)?.endpoint(destination.protocol);
    Some(if is_unspecified(&own) { Endpoint { address: loopback(destination), ..own } } else { own })
}

fn local_if_unspecified(endpoint: Endpoint) -> Endpoint {
    if is_unspecified(&endpoint) { Endpoint { address: loopback(&endpoint), ..endpoint } } else { endpoint }
}

/// The gate's address for a destination's family and protocol.
fn gate(shared: &Shared, destination: &Endpoint) -> Endpoint {
    let ports = if destination.protocol == TCP { shared.gate().tcp } else { shared.gate().dns };
    Endpoint { address: loopback(destination), port: ports[usize::from(!is_v4(destination))], ..*destination }
}

/// Shows the original destination where a call has written the gate's address, in `room` bytes.
unsafe fn disguise(socket: c_int, place: *mut u8, room: u32, length: u32) -> Option<()> {
    let (shared, shown) = (daemon::shared()?, Address::read(place, room.min(length), || false)?);
    let is_gate = |peer: &Endpoint| bytes_of(peer) == bytes_of(&gate(shared, peer));
    let is_its_kind =
        |peer: &Endpoint| option(socket, libc::SOL_SOCKET, libc::SO_PROTOCOL) == Some(peer.protocol.into());
    let peer = [TCP, UDP].map(|protocol| shown.endpoint(protocol)).into_iter().filter(is_gate).find(is_its_kind)?;
    let original = shown.with(&shared.origins.get(&source(socket, &peer)?)?.destination);
    place.copy_from(original.bytes().as_ptr(), original.bytes().len().min(room as usize));
    Some(())
}

fn is_unconnected(socket: c_int) -> bool {
    const TCP_CLOSE: u8 = 7;
    option(socket, libc::SOL_TCP, libc::TCP_INFO).is_none_or(|info| info.to_ne_bytes()[0] == TCP_CLOSE)
}

fn option(socket: c_int, level: c_int, name: c_int) -> Option<c_int> {
    let (mut value, mut length): (c_int, u32) = (0, size_of::<c_int>() as u32);
    call!(SYS_getsockopt, socket, level, name, &raw mut value, &raw mut length).ok().map(|_| value)
}
