//! Socket addresses, as programs write them and as the daemon does.

use core::ffi::c_int;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use sentinel_ebpf::Endpoint;

pub(super) const TCP: u16 = libc::IPPROTO_TCP as u16;
pub(super) const UDP: u16 = libc::IPPROTO_UDP as u16;
const MAPPED: u32 = 0xffff_u32.to_be();
/// The kernel takes an IPv6 address without its scope.
const SHORTEST_V6: usize = 24;

/// A `sockaddr_in6`, or a `sockaddr_in`, whose address lies where the other's flow label does.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Address {
    family: u16,
    port: u16,
    v4: u32,
    v6: [u32; 4],
    scope: u32,
}

impl Address {
    /// `None` unless it is an IP address. `is_lax` says whether one of no family counts as IPv4.
    #[inline]
    pub(super) unsafe fn read(named: *const u8, length: u32, is_lax: impl FnOnce() -> bool) -> Option<Self> {
        let (mut address, length) = (Self::zeroed(), size_of::<Self>().min(length as usize));
        if named.is_null() || length < size_of::<libc::sockaddr_in>() {
            return None;
        }
        named.copy_to(bytes_of_mut(&mut address).as_mut_ptr(), length);
        match address.family.into() {
            libc::AF_INET => Some(address),
            libc::AF_INET6 if length >= SHORTEST_V6 => Some(address),
            libc::AF_UNSPEC if is_lax() => Some(address),
            _ => None,
        }
    }

    pub(super) fn of_socket(socket: c_int) -> Option<Self> {
        let (mut address, mut length) = (Self::zeroed(), size_of::<Self>() as u32);
        call!(SYS_getsockname, socket, &raw mut address, &raw mut length).ok().map(|_| address)
    }

    pub(super) fn of_peer(socket: c_int) -> Option<Self> {
        let (mut address, mut length) = (Self::zeroed(), size_of::<Self>() as u32);
        call!(SYS_getpeername, socket, &raw mut address, &raw mut length).ok().map(|_| address)
    }

    pub(super) fn endpoint(&self, protocol: u16) -> Endpoint {
        let address = if self.is_v6() { self.v6 } else { [0, 0, MAPPED, self.v4] };
        Endpoint { address, port: u16::from_be(self.port), protocol }
    }

    /// Another address of the same family.
    pub(super) fn with(&self, endpoint: &Endpoint) -> Self {
        let bare = Self { family: self.family, port: endpoint.port.to_be(), ..Self::zeroed() };
        if self.is_v6() { Self { v6: endpoint.address, ..bare } } else { Self { v4: endpoint.address[3], ..bare } }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &bytes_of(self)[..if self.is_v6() { size_of::<Self>() } else { size_of::<libc::sockaddr_in>() }]
    }

    fn is_v6(&self) -> bool {
        c_int::from(self.family) == libc::AF_INET6
    }
}

pub(super) fn is_v4(endpoint: &Endpoint) -> bool {
    endpoint.address[..3] == [0, 0, MAPPED]
}

/// Linux connects it to loopback.
pub(super) fn is_unspecified(endpoint: &Endpoint) -> bool {
    matches!(endpoint.address, [0, 0, 0 | MAPPED, 0])
}

pub(super) fn is_loopback(endpoint: &Endpoint) -> bool {
    if is_v4(endpoint) {
        u32::from_be(endpoint.address[3]) >> 24 == 127
    } else {
        endpoint.address == loopback(endpoint)
    }
}

/// The loopback address of an endpoint's family.
pub(super) fn loopback(endpoint: &Endpoint) -> [u32; 4] {
    if is_v4(endpoint) { [0, 0, MAPPED, 0x7f00_0001_u32.to_be()] } else { [0, 0, 0, 1_u32.to_be()] }
}
