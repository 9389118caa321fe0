//! Connects to the original destination.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use sentinel_core::policy::Place;
use sentinel_core::taint::Setting;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::opening::Opening;

/// How long the original address is tried alone.
const HEAD_START: Duration = Duration::from_millis(300);

/// The client believes that it is connected and will not try the server's other addresses, so the gate does.
pub(super) async fn dial(link: &Link, client: &TcpStream) -> io::Result<TcpStream> {
    let mut original = Box::pin(connect(link.address));
    match timeout(HEAD_START, &mut original).await {
        Ok(Ok(server)) => Ok(server),
        Ok(Err(error)) => sibling(link, client).await.ok_or(error),
        Err(_) => tokio::select! {
            server = original => server,
            Some(server) = sibling(link, client) => Ok(server),
        },
    }
}

pub(super) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let server = TcpStream::connect(address).await?;
    server.set_nodelay(true)?;
    Ok(server)
}

async fn sibling(link: &Link, client: &TcpStream) -> Option<TcpStream> {
    let mut first = vec![0; 16 << 10];
    let length = timeout(HEAD_START, client.peek(&mut first)).await.ok()?.ok()?;
    let name = Opening::name_in(&first[..length])?;
    // Looking a name up sends it out.
    link.settle().ok()?;
    if !link.find(name.as_bytes(), Setting::HostName, |_| Place::Host).is_empty() || link.judge_lookup(&name).is_err() {
        return None;
    }
    let mut addresses = link.group.network.resolve(&name).await;
    addresses.remove(addresses.iter().position(|&address| address == link.address.ip())?);
    addresses.sort_by_key(|address| address.is_ipv4() == link.address.is_ipv4());
    let attempts = addresses.into_iter().zip(0..).map(|(address, place)| {
        Box::pin(async move {
            sleep(HEAD_START * place).await;
            connect(SocketAddr::new(address, link.address.port())).await
        })
    });
    let attempts: Vec<_> = attempts.collect();
    if attempts.is_empty() {
        return None;
    }
    Some(futures_util::future::select_ok(attempts).await.ok()?.0)
}
