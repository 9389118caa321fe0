//! Relays a connection that is not HTTP, searching what the client sends as it goes.

use sentinel_core::policy::Place;
use sentinel_core::taint::Setting;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, split};

use super::connection::serve;
use super::link::Link;
use super::opening::is_client_hello;
use super::window::Window;
use super::wire::Wire;
use super::{dns, socks};

const PIECE: usize = 64 << 10;

/// How the client's side of a stream ends.
enum End {
    Closed,
    /// Another layer begins, with these bytes.
    Layer(Box<Link>, Vec<u8>),
    Broken,
}

pub(super) async fn relay(link: Link, client: Wire, server: Wire) {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (split(client), split(server));
    let end = {
        let mut up = Box::pin(forward(&link, &mut from_client, &mut to_server));
        let mut down = Box::pin(async {
            tokio::io::copy_buf(&mut BufReader::with_capacity(PIECE, &mut from_server), &mut to_client).await?;
            to_client.shutdown().await
        });
        tokio::select! {
            // The layer's first answer must be left for the layer.
            biased;
            end = &mut up => match end {
                End::Closed if down.await.is_err() => End::Broken,
                end => end,
            },
            result = &mut down => if result.is_ok() { up.await } else { End::Broken },
        }
    };
    let (mut client, server) = (from_client.unsplit(to_client), from_server.unsplit(to_server));
    match end {
        End::Closed => {}
        End::Layer(link, first) => {
            client.put_back(&first);
            serve(*link, client, Ok(server)).await;
        }
        End::Broken => {
            client.reset();
            server.reset();
        }
    }
}

async fn forward(link: &Link, client: &mut (impl AsyncRead + Unpin), server: &mut (impl AsyncWrite + Unpin)) -> End {
    let setting = if link.port == dns::PORT { Setting::HostName } else { Setting::Text };
    let (mut window, mut piece) = (Window::new(setting, Place::Stream), Vec::with_capacity(PIECE));
    for number in 0.. {
        piece.clear();
        match client.read_buf(&mut piece).await {
            Ok(0) => break,
            Ok(_) if is_client_hello(&piece) => return End::Layer(Box::new(link.after_plain(number > 0)), piece),
            Ok(_) => {}
            Err(_) => return End::Broken,
        }
        if link.settle().is_err() {
            return End::Broken;
        }
        let (mut findings, target) = (window.push(link, &piece), socks::target(number, &piece));
        if let Some((host, _)) = &target {
            findings.extend(link.find(host.as_bytes(), Setting::HostName, |_| Place::Host));
        }
        if link.judge(&findings, None).await.is_err() {
            return End::Broken;
        }
        let next = match target {
            Some((host, port)) => Some(link.through_proxy(host, port).await),
            None => None,
        };
        if server.write_all(&piece).await.is_err() || server.flush().await.is_err() {
            return End::Broken;
        }
        if let Some(next) = next {
            return End::Layer(Box::new(next), Vec::new());
        }
    }
    _ = server.shutdown().await;
    End::Closed
}
