//! `bench client TASK ADDRESS [SIZE]`: the agent's side of a measurement. It prints one figure, in milliseconds.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::server::{EVENTS, GIGABYTE, now, read_message, write_gigabyte};
use crate::{median, text, time};

const TURNS: usize = 50;
const TURN_SIZE: usize = 200;

pub(crate) fn main(arguments: &[String]) -> Result<()> {
    let [task, address, rest @ ..] = arguments else { bail!("no task and address") };
    let server = TcpStream::connect(address)?;
    server.set_nodelay(true)?;
    let figure = match (task.as_str(), rest) {
        ("conversation", [size]) => conversation(&server, size.parse()?)?,
        ("stream", []) => stream(&server)?,
        ("download" | "upload", []) => bulk(&server, task == "upload")?,
        _ => bail!("no such task"),
    };
    println!("{figure}");
    Ok(())
}

/// The median round trip of a history of about `size` bytes that grows by one message a turn.
fn conversation(mut server: &TcpStream, size: usize) -> Result<f64> {
    // A new conversation each time, so that only its own earlier turns can be recognised.
    let mut rng = fastrand::Rng::new();
    let mut history = vec![secret_message()?];
    history.extend((0..(size - TURNS * TURN_SIZE / 2) / 2000).map(|_| message(&text(&mut rng, 1850))));
    let (mut replies, mut trips) = (BufReader::new(server), Vec::new());
    for _ in 0..TURNS {
        history.push(message(&text(&mut rng, TURN_SIZE - 50)));
        let request = model_request(&history, false);
        let (trip, answered) = time(|| server.write_all(request.as_bytes()).map(|()| expect_success(&mut replies)));
        answered??;
        trips.push(trip);
    }
    Ok(median(trips))
}

/// The median time from an event's sending to its arrival.
fn stream(mut server: &TcpStream) -> Result<f64> {
    server.write_all(model_request(&[secret_message()?], true).as_bytes())?;
    let lines = BufReader::new(server).lines().map_while(Result::ok).take_while(|line| !line.contains("[DONE]"));
    let delays: Vec<f64> =
        lines.filter_map(|line| Some(now() - line.split('@').nth(1)?.parse::<f64>().ok()?)).collect();
    ensure!(delays.len() == EVENTS, "{} of {EVENTS} events arrived", delays.len());
    Ok(median(delays))
}

fn bulk(mut server: &TcpStream, upload: bool) -> Result<f64> {
    let (taken, done) = time(|| {
        if upload {
            write!(server, "PUT /file HTTP/1.1\r\nhost: localhost\r\ncontent-length: {GIGABYTE}\r\n\r\n")?;
            write_gigabyte(server)?;
        } else {
            server.write_all(b"GET /file HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
        }
        expect_success(&mut BufReader::with_capacity(1 << 18, server))
    });
    done.map(|()| taken)
}

fn expect_success(replies: &mut impl BufRead) -> Result<()> {
    let head = read_message(replies)?;
    ensure!(head.starts_with("http/1.1 200") && head.contains("content-length"), "the reply was {head}");
    Ok(())
}

/// With a secret in the history, the guard has to redact the request and watch the reply for placeholders.
fn secret_message() -> Result<String> {
    Ok(message(fs::read_to_string(".env")?.lines().next().context("no secret")?))
}

fn message(content: &str) -> String {
    json!({"role": "user", "content": content}).to_string()
}

fn model_request(history: &[String], stream: bool) -> String {
    let body = format!(r#"{{"model":"m","stream":{stream},"messages":[{}]}}"#, history.join(","));
    let accept = if stream { "text/event-stream" } else { "application/json" };
    let headers = format!("host: localhost\r\naccept: {accept}\r\ncontent-type: application/json");
    format!("POST /v1/chat/completions HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
