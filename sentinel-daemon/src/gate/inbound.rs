//! Stands between a watched server and a peer on another host, and searches what the server answers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::link::Link;
use super::stream::{self, Peel};
use super::wire::Wire;
use crate::group::Group;
use crate::observe::Inbound;

/// Does nothing until a watched server is first called.
pub(super) async fn serve(group: Arc<Group>, mut inbound: Inbound) {
    let open = async {
        // SAFETY: the descriptor is owned, and so stays open and the same for as long as it is registered.
        let knocks = unsafe { AsyncFd::register_with_interest(inbound.knocks()?, Interest::READABLE) };
        knocks.map_err(std::io::Error::from)?.readable().await?.retain_ready();
        let mut doors = vec![TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?];
        doors.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).await);
        inbound.steer_to(&doors).map(|()| doors)
    };
    let doors = match open.await {
        Ok(doors) => doors,
        Err(error) => return group.reporter.notice(format!("other hosts cannot reach the agent's servers: {error:#}")),
    };
    let inbound = Arc::new(Mutex::new(inbound));
    for door in doors {
        let (group, inbound) = (group.clone(), inbound.clone());
        tokio::spawn(async move {
            loop {
                match door.accept().await {
                    Ok((peer, _)) => _ = tokio::spawn(relay(group.clone(), inbound.clone(), peer)),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
    }
}

async fn relay(group: Arc<Group>, inbound: Arc<Mutex<Inbound>>, peer: TcpStream) -> Result<()> {
    let (called, caller) = (peer.local_addr()?, peer.peer_addr()?);
    let pid = inbound.lock().server_at(called).context("no watched server was called")?;
    // Never from a loopback address, which servers trust.
    let socket = if matches!(called.ip(), IpAddr::V4(_)) { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let mut own = called;
    own.set_port(0);
    socket.bind(own)?;
    let own: SocketAddr = socket.local_addr()?;
    inbound.lock().stand_in(own, Some(caller))?;
    match socket.connect(called).await {
        Ok(server) => {
            _ = (server.set_nodelay(true), peer.set_nodelay(true));
            let mut link = Link::new(group, pid, caller);
            link.is_inbound = true;
            stream::relay(link, Peel::Never, Wire::new(server), Wire::new(peer)).await;
        }
        Err(_) => Wire::new(peer).reset(),
    }
    inbound.lock().stand_in(own, None)
}
