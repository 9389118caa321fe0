//! Decodes what the probes send.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sentinel_ebpf::{Endpoint, FileId, Header, flag, kind};

/// Something that a watched process did.
#[derive(Debug)]
pub(crate) enum Observation<'a> {
    Forked {
        child: u32,
    },
    /// A piece of the NUL-separated arguments of its next exec.
    Arguments(&'a [u8]),
    Executed {
        program: PathBuf,
        folder: PathBuf,
    },
    /// The agent read this from a command.
    Output(&'a [u8]),
    Exited,
    Opened(Opened),
    /// It linked or renamed a file.
    Moved {
        from: PathBuf,
        to: PathBuf,
    },
    /// The kernel refused its datagram.
    Refused(SocketAddr),
}

#[derive(Debug)]
pub(crate) struct Opened {
    pub(crate) file: FileId,
    /// The path with every symlink resolved.
    pub(crate) path: PathBuf,
    /// The path as the process wrote it.
    pub(crate) asked: PathBuf,
    /// The process's descriptor under `/proc`, which leads to the file for as long as it stays open.
    pub(crate) handle: PathBuf,
    pub(crate) size: u64,
    pub(crate) reads: bool,
    pub(crate) writes: bool,
}

pub(crate) fn decode(bytes: &[u8]) -> Option<(Header, Observation<'_>)> {
    let (header, rest) = bytes.split_at_checked(size_of::<Header>())?;
    let header: Header = bytemuck::pod_read_unaligned(header);
    let mut strings = rest.split(|&byte| byte == 0).map(|string| Path::new(OsStr::from_bytes(string)));
    let observation = match u8::try_from(header.kind).ok()? {
        kind::FORK => Observation::Forked { child: header.number },
        kind::EXEC => Observation::Executed { program: strings.next()?.into(), folder: resolved(strings) },
        kind::ARGUMENTS => Observation::Arguments(rest),
        kind::OUTPUT => Observation::Output(rest),
        kind::EXIT => Observation::Exited,
        kind::OPEN => Observation::Opened(Opened {
            file: header.file,
            asked: strings.next()?.into(),
            path: resolved(strings),
            handle: format!("/proc/{}/fd/{}", header.local_pid, header.number).into(),
            size: header.size,
            reads: header.flags & flag::READS != 0,
            writes: header.flags & flag::WRITES != 0,
        }),
        kind::MOVE => {
            let (from, to) = (strings.next()?, strings.next()?);
            let folder = resolved(strings);
            Observation::Moved { from: folder.join(from), to: folder.join(to) }
        }
        kind::REFUSAL => Observation::Refused(address(bytemuck::try_pod_read_unaligned(rest).ok()?)),
        _ => return None,
    };
    Some((header, observation))
}

fn resolved<'a>(components: impl DoubleEndedIterator<Item = &'a Path>) -> PathBuf {
    [Path::new("/")].into_iter().chain(components.rev().filter(|name| !name.as_os_str().is_empty())).collect()
}

pub(super) fn address(endpoint: Endpoint) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(endpoint.address)).to_canonical(), endpoint.port)
}

pub(super) fn endpoint(address: SocketAddr, protocol: u16) -> Endpoint {
    let mapped = match address.ip() {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    };
    Endpoint { address: bytemuck::cast(mapped.octets()), port: address.port(), protocol }
}
