//! The gate: every connection of a watched process ends here, and goes on only once it has been inspected.

mod authority;
mod connection;
mod dial;
mod dns;
mod http;
mod link;
mod model;
mod network;
mod opening;
mod socks;
mod stream;
mod suspicion;
mod tls;
mod verdict;
mod window;
mod wire;

use std::io;
use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub(crate) use authority::Authority;
pub(crate) use link::host_of;
pub(crate) use model::Private;
pub(crate) use network::Network;
use tokio::net::{TcpListener, UdpSocket};
use tokio::runtime::Runtime;

use self::link::Link;
use crate::group::Group;
use crate::observe::Transport;

const MOST_THREADS: usize = 4;
/// How long data that a finished command sent just before its end may take to get through.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A group's loopback sockets, for IPv4 and, if the host has it, IPv6.
pub(crate) struct Listeners([Option<(net::TcpListener, net::UdpSocket)>; 2]);

impl Listeners {
    pub(crate) fn bind() -> Result<Self> {
        let bind = |address: IpAddr| -> io::Result<_> {
            let (tcp, udp) = (net::TcpListener::bind((address, 0))?, net::UdpSocket::bind((address, 0))?);
            nix::sys::socket::listen(&tcp, nix::sys::socket::Backlog::MAXCONN)?;
            tcp.set_nonblocking(true)?;
            udp.set_nonblocking(true)?;
            Ok((tcp, udp))
        };
        let v4 =
            bind(Ipv4Addr::LOCALHOST.into()).context("cannot listen on 127.0.0.1: is the loopback interface up?")?;
        Ok(Self([Some(v4), bind(Ipv6Addr::LOCALHOST.into()).ok()]))
    }

    /// What the kernel programs need to send sockets here.
    pub(crate) fn describe(&self, tag: u32, enforces: u32) -> io::Result<sentinel_ebpf::Gate> {
        let mut gate = sentinel_ebpf::Gate { tcp: [0; 2], dns: [0; 2], tag, enforces };
        for (family, sockets) in self.0.iter().enumerate() {
            if let Some((tcp, udp)) = sockets {
                (gate.tcp[family], gate.dns[family]) = (tcp.local_addr()?.port(), udp.local_addr()?.port());
            }
        }
        Ok(gate)
    }
}

/// A group's gate. Its threads are in the network namespace of the thread that opened it.
pub(crate) struct Gate {
    runtime: Runtime,
    busy: Arc<()>,
}

impl Gate {
    pub(crate) fn open(group: Arc<Group>, listeners: Listeners) -> Result<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("gate")
            .enable_all()
            .build()?;
        let (_inside, busy) = (runtime.enter(), Arc::new(()));
        for (tcp, udp) in listeners.0.into_iter().flatten() {
            runtime.spawn(accept(group.clone(), TcpListener::from_std(tcp)?, Arc::downgrade(&busy)));
            runtime.spawn(dns::serve(group.clone(), UdpSocket::from_std(udp)?));
        }
        Ok(Self { runtime, busy })
    }

    /// Lets the connections of a group that has ended finish, as the kernel would have.
    pub(crate) fn close(self) {
        self.runtime.block_on(async {
            let idle = async {
                loop {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    if Arc::strong_count(&self.busy) == 1 {
                        break;
                    }
                }
            };
            _ = tokio::time::timeout(LAST_WORDS, idle).await;
        });
        self.runtime.shutdown_timeout(Duration::from_millis(100));
    }
}

async fn accept(group: Arc<Group>, listener: TcpListener, busy: std::sync::Weak<()>) {
    loop {
        match listener.accept().await {
            Ok((client, peer)) => {
                // Whoever the kernel did not send here is not watched, and is not served.
                if let Some(link) = link_of(&group, peer, Transport::Tcp) {
                    let busy = busy.upgrade();
                    tokio::spawn(async move {
                        connection::accepted(link, client).await;
                        drop(busy);
                    });
                }
            }
            Err(error) => {
                group.reporter.notice(format!("the gate cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn link_of(group: &Arc<Group>, peer: SocketAddr, transport: Transport) -> Option<Link> {
    group.origins.of(peer, transport).map(|(address, pid)| Link::new(group.clone(), pid, address))
}
