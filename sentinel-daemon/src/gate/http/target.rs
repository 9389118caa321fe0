//! Escapes the bytes in a request's target that servers accept and hyper does not, as in `?q=stars:>100`.
//!
//! It works on what the client sends, before hyper reads it. A server decodes the escape to the byte that was sent.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use loona_hpack::Decoder;
use loona_hpack::encoder::encode_integer_into;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::RwLock;

use super::{HEAD_BYTES_LIMIT, Version};
use crate::gate::opening::Opening;

const PREFACE: usize = 24;
const FRAME_HEAD: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 32;
/// The largest frame that every peer accepts.
const FRAME_LIMIT: usize = 16 << 10;

pub(super) struct Escaping<R> {
    inner: R,
    state: State,
    /// Bytes that are waiting for the rest of their frame, and bytes that are waiting to be read.
    input: BytesMut,
    output: BytesMut,
}

enum State {
    /// A request begins whenever no exchange holds the lock, until it says that the protocol has changed.
    One(Arc<RwLock<AtomicBool>>),
    Two {
        decoder: Box<Decoder<'static>>,
        passing: usize,
        first: Option<[u8; FRAME_HEAD]>,
        block: Vec<u8>,
    },
}

impl<R> Escaping<R> {
    pub(super) fn new(inner: R, version: Version, exchanges: Arc<RwLock<AtomicBool>>) -> Self {
        let state = match version {
            Version::One => State::One(exchanges),
            Version::Two => {
                let mut decoder = Box::new(Decoder::new());
                decoder.set_max_allowed_table_size(4096);
                State::Two { decoder, passing: PREFACE, first: None, block: Vec::new() }
            }
        };
        Self { inner, state, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// Moves whole frames from the input to the output, with each header block written anew.
    fn rewrite_frames(&mut self) -> Option<()> {
        let State::Two { decoder, passing, first, block } = &mut self.state else { return None };
        loop {
            let passed = self.input.split_to(self.input.len().min(*passing));
            *passing -= passed.len();
            self.output.unsplit(passed);
            let Some(&head) = self.input.first_chunk::<FRAME_HEAD>() else { return Some(()) };
            let (length, flags) = (u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize, head[4]);
            if head[3] != HEADERS && head[3] != CONTINUATION {
                *passing = FRAME_HEAD + length;
                continue;
            }
            (block.len() + length <= HEAD_BYTES_LIMIT as usize).then_some(())?;
            if self.input.len() < FRAME_HEAD + length {
                return Some(());
            }
            let mut payload = &self.input.split_to(FRAME_HEAD + length)[FRAME_HEAD..];
            if head[3] == HEADERS {
                let padding = if flags & PADDED == 0 { 0 } else { *payload.split_off_first()? };
                let start = if flags & PRIORITY == 0 { 0 } else { 5 };
                payload = payload.get(start..payload.len().checked_sub(padding.into())?)?;
                *first = Some(head);
            }
            block.extend_from_slice(payload);
            if flags & END_HEADERS != 0 {
                write_block(first.take()?, &literals(decoder, &std::mem::take(block))?, &mut self.output);
            }
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Escaping<R> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, filled) = (self.get_mut(), buffer.filled().len());
        while this.output.is_empty() {
            ready!(Pin::new(&mut this.inner).poll_read(context, buffer))?;
            let read = &buffer.filled()[filled..];
            match &this.state {
                _ if read.is_empty() => return Poll::Ready(Ok(())),
                State::One(exchanges) => {
                    let may_begin = exchanges.try_write().is_ok_and(|upgraded| !upgraded.load(Ordering::Relaxed));
                    let line = may_begin.then(|| read.split(|&byte| byte == b'\n').next()).flatten();
                    let Some(line) =
                        line.filter(|line| line.iter().any(is_refused) && matches!(Opening::of(read), Opening::Http1))
                    else {
                        return Poll::Ready(Ok(()));
                    };
                    this.output.extend(escaped(line).iter().chain(&read[line.len()..]));
                }
                State::Two { .. } => {
                    this.input.extend_from_slice(read);
                    this.rewrite_frames().ok_or_else(|| {
                        io::Error::new(io::ErrorKind::InvalidData, "malformed or oversized HTTP/2 headers")
                    })?;
                }
            }
            buffer.set_filled(filled);
        }
        let length = this.output.len().min(buffer.remaining());
        buffer.put_slice(&this.output[..length]);
        this.output.advance(length);
        Poll::Ready(Ok(()))
    }
}

fn is_refused(byte: &u8) -> bool {
    b"\"<>`".contains(byte)
}

fn escaped(target: &[u8]) -> Vec<u8> {
    target
        .iter()
        .flat_map(|byte| if is_refused(byte) { format!("%{byte:02X}").into_bytes() } else { vec![*byte] })
        .collect()
}

/// A header block with each field spelled out, so that hyper's table stays empty and cannot differ from the client's.
fn literals(decoder: &mut Decoder<'_>, block: &[u8]) -> Option<Vec<u8>> {
    let mut written = Vec::new();
    let field = |name: std::borrow::Cow<'_, [u8]>, value: std::borrow::Cow<'_, [u8]>| {
        if written.len() <= HEAD_BYTES_LIMIT as usize {
            let value = if *name == *b":path" && value.iter().any(is_refused) { escaped(&value).into() } else { value };
            written.push(0);
            for string in [name, value] {
                _ = encode_integer_into(string.len(), 7, 0, &mut written);
                written.extend_from_slice(&string);
            }
        }
    };
    decoder.decode_with_cb(block, field).ok()?;
    (written.len() <= HEAD_BYTES_LIMIT as usize).then_some(written)
}

fn write_block(mut head: [u8; FRAME_HEAD], mut block: &[u8], output: &mut BytesMut) {
    head[4] &= !(PADDED | PRIORITY | END_HEADERS);
    while head[4] & END_HEADERS == 0 {
        let (piece, rest) = block.split_at(block.len().min(FRAME_LIMIT));
        head[..3].copy_from_slice(&(piece.len() as u32).to_be_bytes()[1..]);
        head[4] |= if rest.is_empty() { END_HEADERS } else { 0 };
        output.extend_from_slice(&head);
        output.extend_from_slice(piece);
        (head[3], head[4], block) = (CONTINUATION, head[4] & END_HEADERS, rest);
    }
}
