//! Sends connections from other hosts to the gate, since what a watched server answers them is egress like any other.
//!
//! The first knock on a listener is dropped and reported. The daemon then starts to steer, and the peer's retry finds
//! the gate, which connects to the server in its stead.

use core::ptr::read_volatile;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::{cgroup_skb, cgroup_sock, map, sk_lookup};
use aya_ebpf::maps::{HashMap, LruHashMap, RingBuf, SockMap};
use aya_ebpf::programs::{SkBuffContext, SkLookupContext, SockContext};
use sentinel_ebpf::Endpoint;

use crate::kernel::setting;
use crate::sockets::{ALLOW, GATE, MAPPED, REFUSE, TCP, cookie, dialled, endpoints, is_loopback};

/// The addresses that watched servers have been called at, with the cookie of each listener.
#[map]
static SERVED: LruHashMap<Endpoint, u64> = LruHashMap::with_max_entries(1024, 0);
/// The process of each such listener, for as long as it is open.
#[map]
static LISTENERS: HashMap<u64, u32> = HashMap::with_max_entries(1024, BPF_F_NO_PREALLOC);
/// The gate's own connections to those servers, each with the peer that it stands for.
#[map]
static PEERS: HashMap<Endpoint, Endpoint> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);
#[map]
static KNOCKS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
/// The gate's listeners, for IPv4 and IPv6.
#[map]
static DOORS: SockMap = SockMap::with_max_entries(2, 0);

/// The peer that the gate's socket at `address` stands for.
#[inline(always)]
pub(crate) fn peer_behind(address: &Endpoint) -> Option<Endpoint> {
    // SAFETY: the value is copied at once, and any bytes are a valid `Endpoint`.
    unsafe { PEERS.get(address) }.copied()
}

#[cgroup_skb(ingress)]
fn ingress(context: SkBuffContext) -> i32 {
    const SYN: u8 = 2;
    const ACK: u8 = 16;
    let Some((source, destination, header)) = endpoints(&context) else { return ALLOW };
    let is_knock = || context.load::<u8>(header + 13).is_ok_and(|flags| flags & (SYN | ACK) == SYN);
    if is_loopback(&source)
        || source.protocol != TCP
        || setting!(GATE.enforces) == 0
        || !is_knock()
        || peer_behind(&source).is_some()
    {
        return ALLOW;
    }
    let listener = cookie(context.as_ptr());
    _ = LISTENERS.insert(listener, dialled(context.as_ptr()).map_or(0, |origin| origin.pid), 0);
    _ = SERVED.insert(destination, listener, 0);
    _ = KNOCKS.output::<u8>(0, 0);
    REFUSE
}

/// Whoever listens on the port next may not be watched.
#[cgroup_sock(sock_release)]
fn release(context: SockContext) -> i32 {
    _ = LISTENERS.remove(cookie(context.as_ptr()));
    ALLOW
}

/// It sees every new connection in the network namespace, and touches only those for a watched listener.
#[sk_lookup]
fn steer(context: SkLookupContext) -> u32 {
    const AF_INET: u32 = 2;
    const PASS: u32 = 1;
    let lookup = context.lookup;
    // SAFETY: the kernel passes a valid context. The verifier wants each word of it read by itself.
    let (is_v4, local, remote) = unsafe {
        let is_v4 = read_volatile(&raw const (*lookup).family) == AF_INET;
        let protocol = read_volatile(&raw const (*lookup).protocol) as u16;
        macro_rules! address {
            ($v4:ident, $v6:ident) => {{
                let word = |index: usize| read_volatile(&raw const (*lookup).$v6[index]);
                let (v4, v6) = (read_volatile(&raw const (*lookup).$v4), [word(0), word(1), word(2), word(3)]);
                if is_v4 { [0, 0, MAPPED, v4] } else { v6 }
            }};
        }
        let (port, remote_port) =
            (read_volatile(&raw const (*lookup).local_port), read_volatile(&raw const (*lookup).remote_port));
        let local = Endpoint { address: address!(local_ip4, local_ip6), port: port as u16, protocol };
        (
            is_v4,
            local,
            Endpoint { address: address!(remote_ip4, remote_ip6), port: u16::from_be(remote_port), protocol },
        )
    };
    // SAFETY: as in `peer_behind`.
    let is_watched = unsafe { SERVED.get(local) }.is_some_and(|&listener| LISTENERS.get_ptr(listener).is_some());
    if is_watched && !is_loopback(&remote) && peer_behind(&remote).is_none() {
        _ = DOORS.redirect_sk_lookup(&context, u32::from(!is_v4), 0);
    }
    PASS
}
