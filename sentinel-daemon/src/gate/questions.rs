//! Answers the shim, which asks about each name because the C library's resolver sends past it.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use preload_protocol::{ALLOWED, EVENT_LIMIT, kind};
use sentinel_ebpf::Header;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::dns;
use super::link::Link;
use crate::group::Group;

pub(super) async fn serve(group: Arc<Group>, listener: UnixListener) {
    let (config, _) = resolv_conf::Config::parse_with_errors(&std::fs::read("/etc/resolv.conf").unwrap_or_default());
    let resolver = config.nameservers.first().map_or(Ipv4Addr::LOCALHOST.into(), IpAddr::from);
    loop {
        match listener.accept().await {
            Ok((socket, _)) => _ = tokio::spawn(answer(group.clone(), resolver, socket)),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(group: Arc<Group>, resolver: IpAddr, mut socket: UnixStream) -> Option<()> {
    let mut question = Vec::new();
    (&mut socket).take(EVENT_LIMIT as u64).read_to_end(&mut question).await.ok()?;
    let (header, asked) = question.split_at_checked(size_of::<Header>())?;
    let header: Header = bytemuck::pod_read_unaligned(header);
    let link = Link::new(group, header.pid, (resolver, dns::PORT).into());
    match u8::try_from(header.kind).ok()? {
        kind::NAME => dns::clear_names(&link, asked, &String::from_utf8_lossy(asked)).await.ok()?,
        kind::QUERY => dns::clear(&link, asked).await.ok()?,
        _ => return None,
    }
    socket.write_u8(ALLOWED).await.ok()
}
