//! A server that does as little as it can, so that what stands in front of it shows.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};

use crate::{milliseconds, text};

pub(crate) const GIGABYTE: u64 = 1_000_000_000;
pub(crate) const EVENTS: usize = 500;

pub(crate) fn start() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || serve(&client)))));
    Ok(address)
}

/// Answers until the client leaves, which ends it with an error.
fn serve(mut client: &TcpStream) -> Result<()> {
    client.set_nodelay(true)?;
    let mut requests = BufReader::with_capacity(1 << 18, client);
    loop {
        let head = read_message(&mut requests)?;
        if head.starts_with("get ") {
            write!(client, "HTTP/1.1 200 OK\r\ncontent-length: {GIGABYTE}\r\n\r\n")?;
            write_gigabyte(client)?;
        } else if head.contains("accept: text/event-stream") {
            return stream(client);
        } else {
            client.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 2\r\n\r\n{}")?;
        }
    }
}

/// Each event's text is the time at which it was sent.
fn stream(mut client: &TcpStream) -> Result<()> {
    client.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")?;
    for _ in 0..EVENTS {
        thread::sleep(Duration::from_millis(2));
        let choice = format!(r#"{{"index":0,"delta":{{"content":"@{}@"}}}}"#, now());
        client.write_all(format!("data: {{\"choices\":[{choice}]}}\n\n").as_bytes())?;
    }
    Ok(client.write_all(b"data: [DONE]\n\n")?)
}

/// Milliseconds on a clock that both ends share. Only the last digits of the seconds are kept, for precision.
pub(crate) fn now() -> f64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    milliseconds(Duration::new(now.as_secs() % 86_400, now.subsec_nanos()))
}

pub(crate) fn write_gigabyte(mut peer: &TcpStream) -> Result<()> {
    let text = text(&mut fastrand::Rng::with_seed(3), 1_000_000);
    Ok((0..1000).try_for_each(|_| peer.write_all(&text.as_bytes()[..1_000_000]))?)
}

/// Reads a request or reply, drops the body if it has a stated length, and returns the head in lower case.
pub(crate) fn read_message(peer: &mut impl BufRead) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(peer.read_line(&mut head)? > 0, "the connection closed");
    }
    head.make_ascii_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).map_or(Ok(0), str::parse)?;
    ensure!(io::copy(&mut peer.take(length), &mut io::sink())? == length, "the body was cut short");
    Ok(head)
}
