//! Requests after which the connection speaks something else: a proxy's CONNECT, a WebSocket, any other upgrade.

use hyper::body::Incoming;
use hyper::header::{SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::body::{Body, Held};
use super::{Head, Stop, Upstream, upload, websocket};
use crate::gate::connection::serve;
use crate::gate::wire::Wire;

pub(super) async fn exchange(mut head: Head, body: Incoming, upstream: &Upstream) -> Result<Response<Body>, Stop> {
    let is_tunnel = head.parts.method == Method::CONNECT;
    let is_websocket =
        head.parts.headers.get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"));
    // Every client and server can do without extensions, and so no message is compressed.
    head.parts.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    let client = head.parts.extensions.remove::<OnUpgrade>();
    let (link, claimed, path) = (head.link.clone(), head.claimed_host(), head.path().to_owned());

    let held = Held::briefly(&link, body).await?;
    let mut response = match is_websocket {
        true => websocket::handshake(held, head, upstream).await?,
        false => upload::exchange(held, head, upstream).await?,
    };
    let is_agreed =
        if is_tunnel { response.status().is_success() } else { response.status() == StatusCode::SWITCHING_PROTOCOLS };
    if let Some(client) = client.filter(|_| is_agreed) {
        let server = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let (Ok(client), Ok(server)) = tokio::join!(client, server) else { return };
            let (client, server) = (Wire::new(TokioIo::new(client)), Wire::new(TokioIo::new(server)));
            match is_websocket && !is_tunnel {
                true => websocket::relay(link, claimed, path, client, server).await,
                false => serve(link, client, Ok(server)).await,
            }
        });
    }
    Ok(response)
}
