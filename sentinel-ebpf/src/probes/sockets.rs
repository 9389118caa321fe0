//! Sends a watched group's TCP and DNS to the gate, and lets no other packet leave.

use core::ffi::c_void;
use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{bpf_sock, bpf_sock_addr, bpf_sock_tuple};
use aya_ebpf::helpers::{bpf_get_socket_cookie, bpf_sk_lookup_tcp, bpf_sk_lookup_udp, bpf_sk_release};
use aya_ebpf::macros::{cgroup_skb, cgroup_sock, cgroup_sock_addr, map};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{SkBuffContext, SockAddrContext, SockContext};
use bytemuck::Zeroable;
use sentinel_ebpf::{Endpoint, Gate, Header, Origin, kind};

use crate::event;
use crate::inbound::peer_behind;
use crate::kernel::setting;

pub(crate) const ALLOW: i32 = 1;
pub(crate) const REFUSE: i32 = 0;
pub(crate) const TCP: u16 = 6;
const UDP: u16 = 17;
const DNS_PORT: u16 = 53;
const LOOPBACK_INTERFACE: u32 = 1;
pub(crate) const MAPPED: u32 = 0xffff_u32.to_be();
const LOOPBACK_V4: [u32; 4] = [0, 0, MAPPED, 0x7f00_0001_u32.to_be()];
const LOOPBACK_V6: [u32; 4] = [0, 0, 0, 1_u32.to_be()];

#[unsafe(no_mangle)]
pub(crate) static GATE: Gate = Gate { tcp: [0; 2], dns: [0; 2], tag: 0, enforces: 0 };

/// By socket cookie. A socket has no port yet when it is redirected.
#[map]
static DIALLED: LruHashMap<u64, Origin> = LruHashMap::with_max_entries(16384, 0);
/// By the source address that the gate sees.
#[map]
static ORIGINS: LruHashMap<Endpoint, Origin> = LruHashMap::with_max_entries(8192, 0);

/// Allows TCP and UDP only, and marks the socket as a watched one.
#[cgroup_sock(sock_create)]
fn create(context: SockContext) -> i32 {
    const SOCK_RAW: u32 = 3;
    // SAFETY: the kernel passes a valid socket, whose priority this hook may set.
    let socket = unsafe { &mut *context.sock };
    socket.priority = setting!(GATE.tag);
    // If it comes to listen, this is all that is known of whose it is.
    _ = DIALLED.insert(cookie(context.as_ptr()), Origin { destination: Endpoint::zeroed(), pid: event::pid() }, 0);
    allow_if(socket.type_ != SOCK_RAW && (socket.protocol == TCP.into() || socket.protocol == UDP.into()))
}

macro_rules! address_hooks {
    ($($hook:ident => $action:ident::<$v6:literal>),*) => {$(
        #[cgroup_sock_addr($hook)]
        fn $hook(context: SockAddrContext) -> i32 {
            $action(&Named::<$v6>(context.sock_addr));
            ALLOW
        }
    )*};
}

address_hooks! {
    connect4 => redirect::<false>, connect6 => redirect::<true>,
    sendmsg4 => redirect::<false>, sendmsg6 => redirect::<true>,
    recvmsg4 => disguise::<false>, recvmsg6 => disguise::<true>,
    getpeername4 => disguise::<false>, getpeername6 => disguise::<true>
}

#[inline(always)]
fn redirect<const V6: bool>(named: &Named<V6>) {
    let mut destination = named.get();
    if destination.address[3] == 0 && is_loopback(&destination) {
        destination.address = loopback(&destination);
    }
    _ = DIALLED.insert(cookie(named.0.cast()), Origin { destination, pid: event::pid() }, 0);
    let port = match destination.protocol {
        UDP if destination.port == DNS_PORT => gate_port(&destination),
        // Programs connect a datagram socket just to learn their own address, so it is refused only when it sends.
        UDP => return,
        _ if !is_loopback(&destination) => gate_port(&destination),
        _ => match receiver(named.0.cast(), &Endpoint::zeroed(), &destination) {
            Receiver::Watched => return,
            Receiver::Stranger => gate_port(&destination),
            // Port zero is refused at once, as the caller expects, even if a listener appears meanwhile.
            Receiver::Nobody => 0,
        },
    };
    named.set(&Endpoint { address: loopback(&destination), port, ..destination });
}

/// Shows the original destination, or the real peer, wherever the gate's address would appear.
#[inline(always)]
fn disguise<const V6: bool>(named: &Named<V6>) {
    let seen = named.get();
    let meant =
        if is_gate(&seen) { dialled(named.0.cast()).map(|origin| origin.destination) } else { peer_behind(&seen) };
    if let Some(meant) = meant {
        named.set(&meant);
    }
}

/// The backstop. It needs no daemon, so a group whose daemon has died has no network.
#[cgroup_skb(egress)]
fn egress(context: SkBuffContext) -> i32 {
    const SYN: u8 = 2;
    let Some((source, destination, header)) = endpoints(&context) else { return allow_if(false) };
    // SAFETY: the kernel passes a valid packet.
    let stays = unsafe { (*context.skb.skb).ifindex } == LOOPBACK_INTERFACE;
    if is_gate(&destination) {
        let is_first =
            destination.protocol == UDP || context.load::<u8>(header + 13).is_ok_and(|flags| flags & SYN != 0);
        if is_first && let Some(origin) = dialled(context.as_ptr()) {
            _ = ORIGINS.insert(source, origin, 0);
        }
        return allow_if(stays);
    }
    if destination.protocol == TCP {
        return allow_if(stays && (is_loopback(&destination) || peer_behind(&destination).is_some()));
    }
    if stays {
        match receiver(context.as_ptr(), &source, &destination) {
            Receiver::Watched => return ALLOW,
            Receiver::Nobody if is_loopback(&destination) => return ALLOW,
            _ => {}
        }
    }
    #[repr(C)]
    struct Refusal(Header, Endpoint);
    let pid = dialled(context.as_ptr()).map_or(0, |origin| origin.pid);
    let refusal = Refusal(event::header(kind::REFUSAL, pid), destination);
    // SAFETY: both parts are plain data, with no padding between them.
    event::send(unsafe {
        core::slice::from_raw_parts((&raw const refusal).cast(), size_of::<Header>() + size_of::<Endpoint>())
    });
    allow_if(false)
}

#[inline(always)]
fn allow_if(safe: bool) -> i32 {
    if safe || setting!(GATE.enforces) == 0 { ALLOW } else { REFUSE }
}

/// A TCP or UDP packet's source and destination, and where that header starts.
#[inline(always)]
pub(crate) fn endpoints(packet: &SkBuffContext) -> Option<(Endpoint, Endpoint, usize)> {
    let first: u8 = packet.load(0).ok()?;
    let (protocol, [from, to], header): (u8, [[u32; 4]; 2], usize) = if first >> 4 == 4 {
        let [from, to]: [u32; 2] = packet.load(12).ok()?;
        (packet.load(9).ok()?, [[0, 0, MAPPED, from], [0, 0, MAPPED, to]], usize::from(first & 15) * 4)
    } else {
        (packet.load(6).ok()?, packet.load(8).ok()?, 40)
    };
    let protocol = Some(protocol.into()).filter(|&protocol| protocol == TCP || protocol == UDP)?;
    let ports: [u16; 2] = packet.load(header).ok()?;
    let endpoint = |address, port| Endpoint { address, port: u16::from_be(port), protocol };
    Some((endpoint(from, ports[0]), endpoint(to, ports[1]), header))
}

enum Receiver {
    Watched,
    Stranger,
    Nobody,
}

/// Whose socket on this host would get a packet.
#[inline(always)]
fn receiver(context: *mut c_void, source: &Endpoint, destination: &Endpoint) -> Receiver {
    const CURRENT_NAMESPACE: u64 = u64::MAX;
    let watched = setting!(GATE.tag);
    // SAFETY: the tuple is plain data. A socket that is found is valid until it is released.
    unsafe {
        let mut tuple: bpf_sock_tuple = core::mem::zeroed();
        let size = if is_v4(destination) {
            let v4 = &mut tuple.__bindgen_anon_1.ipv4;
            (v4.saddr, v4.daddr) = (source.address[3], destination.address[3]);
            (v4.sport, v4.dport) = (source.port.to_be(), destination.port.to_be());
            size_of_val(v4)
        } else {
            let v6 = &mut tuple.__bindgen_anon_1.ipv6;
            (v6.saddr, v6.daddr) = (source.address, destination.address);
            (v6.sport, v6.dport) = (source.port.to_be(), destination.port.to_be());
            size_of_val(v6)
        };
        let socket: *mut bpf_sock = if destination.protocol == TCP {
            bpf_sk_lookup_tcp(context, &raw mut tuple, size as u32, CURRENT_NAMESPACE, 0)
        } else {
            bpf_sk_lookup_udp(context, &raw mut tuple, size as u32, CURRENT_NAMESPACE, 0)
        };
        if socket.is_null() {
            return Receiver::Nobody;
        }
        let tag = read_volatile(&raw const (*socket).priority);
        bpf_sk_release(socket.cast());
        if tag == watched { Receiver::Watched } else { Receiver::Stranger }
    }
}

#[inline(always)]
pub(crate) fn cookie(context: *mut c_void) -> u64 {
    // SAFETY: callers pass their program's context.
    unsafe { bpf_get_socket_cookie(context) }
}

#[inline(always)]
pub(crate) fn dialled(context: *mut c_void) -> Option<Origin> {
    // SAFETY: the value is copied at once, and any bytes are a valid `Origin`.
    unsafe { DIALLED.get(cookie(context)) }.copied()
}

#[inline(always)]
fn is_v4(endpoint: &Endpoint) -> bool {
    endpoint.address[0] | endpoint.address[1] == 0 && endpoint.address[2] == MAPPED
}

/// The unspecified address counts, since Linux connects it to loopback.
#[inline(always)]
pub(crate) fn is_loopback(endpoint: &Endpoint) -> bool {
    let [a, b, c, last] = endpoint.address;
    let last = u32::from_be(last);
    if is_v4(endpoint) { last >> 24 == 127 || last == 0 } else { a | b | c == 0 && last <= 1 }
}

#[inline(always)]
fn loopback(endpoint: &Endpoint) -> [u32; 4] {
    if is_v4(endpoint) { LOOPBACK_V4 } else { LOOPBACK_V6 }
}

#[inline(always)]
fn gate_port(endpoint: &Endpoint) -> u16 {
    match (endpoint.protocol == TCP, is_v4(endpoint)) {
        (true, true) => setting!(GATE.tcp[0]),
        (true, false) => setting!(GATE.tcp[1]),
        (false, true) => setting!(GATE.dns[0]),
        (false, false) => setting!(GATE.dns[1]),
    }
}

#[inline(always)]
fn is_gate(endpoint: &Endpoint) -> bool {
    endpoint.port == gate_port(endpoint) && is_loopback(endpoint) && endpoint.address[3] == loopback(endpoint)[3]
}

/// The address that a system call names. The verifier wants each word of it touched by itself.
struct Named<const V6: bool>(*mut bpf_sock_addr);

impl<const V6: bool> Named<V6> {
    #[inline(always)]
    fn get(&self) -> Endpoint {
        // SAFETY: the kernel passes a valid context, with the address of this hook's family.
        unsafe {
            let word = |index: usize| read_volatile(&raw const (*self.0).user_ip6[index]);
            Endpoint {
                address: match V6 {
                    true => [word(0), word(1), word(2), word(3)],
                    false => [0, 0, MAPPED, read_volatile(&raw const (*self.0).user_ip4)],
                },
                port: u16::from_be(read_volatile(&raw const (*self.0).user_port) as u16),
                protocol: read_volatile(&raw const (*self.0).protocol) as u16,
            }
        }
    }

    #[inline(always)]
    fn set(&self, endpoint: &Endpoint) {
        // SAFETY: as in `get`, and these hooks may write the address and port.
        unsafe {
            if V6 {
                for index in 0..4 {
                    write_volatile(&raw mut (*self.0).user_ip6[index], endpoint.address[index]);
                }
            } else {
                write_volatile(&raw mut (*self.0).user_ip4, endpoint.address[3]);
            }
            write_volatile(&raw mut (*self.0).user_port, endpoint.port.to_be().into());
        }
    }
}
