//! Undoes content encodings piece by piece, in bounded memory.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use hyper::{HeaderMap, StatusCode};
use sentinel_core::policy::Verdict;
use zstd::stream::{raw, zio};

use super::body::MODEL_LIMIT;
use crate::gate::link::Link;
use crate::gate::verdict::Refusal;
use crate::record::Event;

/// Past [`MODEL_LIMIT`], a body may be this many times its compressed size. Logs reach about 20.
const RATIO_LIMIT: usize = 200;
const LAYER_LIMIT: usize = 2;
/// Input is taken in steps of this size, so that little output piles up.
const STEP: usize = 16 << 10;

/// Why a body cannot be read.
#[derive(Debug, thiserror::Error)]
pub(in crate::gate) enum Unreadable {
    #[error("a body in an unknown content encoding ({0})")]
    Unknown(String),
    #[error("a body that cannot be decompressed ({0})")]
    Damaged(io::Error),
    #[error("a body that decompresses past the size limit of {} MiB", MODEL_LIMIT >> 20)]
    TooLarge,
}

pub(in crate::gate) struct Decoder {
    /// Outermost first.
    layers: Vec<Layer>,
    taken: usize,
    given: usize,
}

enum Layer {
    Gzip(MultiGzDecoder<Output>),
    Deflate(ZlibDecoder<Output>),
    Brotli(Box<DecompressorWriter<Output>>),
    Zstd(zio::Writer<Output, raw::Decoder<'static>>),
}

impl Decoder {
    /// The decoder for a message, or `None` if it is not encoded.
    pub(in crate::gate) fn of(headers: &HeaderMap) -> Result<Option<Self>, Unreadable> {
        if let Some(name) = headers.get("grpc-encoding").filter(|name| *name != "identity") {
            return Err(Unreadable::Unknown(format!("gRPC {}", String::from_utf8_lossy(name.as_bytes()))));
        }
        let lists = headers.get_all(CONTENT_ENCODING).into_iter().chain(headers.get_all(TRANSFER_ENCODING));
        let mut layers = Vec::new();
        for name in lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b',')).rev() {
            let output = Output::default();
            layers.push(match &name.trim_ascii().to_ascii_lowercase()[..] {
                b"" | b"identity" | b"chunked" | b"aws-chunked" => continue,
                _ if layers.len() == LAYER_LIMIT => {
                    return Err(Unreadable::Unknown(format!("more than {LAYER_LIMIT} layers")));
                }
                b"gzip" | b"x-gzip" => Layer::Gzip(MultiGzDecoder::new(output)),
                b"deflate" => Layer::Deflate(ZlibDecoder::new(output)),
                b"br" => Layer::Brotli(Box::new(DecompressorWriter::new(output, STEP))),
                b"zstd" => Layer::Zstd(zio::Writer::new(output, raw::Decoder::new().map_err(Unreadable::Damaged)?)),
                _ => return Err(Unreadable::Unknown(String::from_utf8_lossy(name.trim_ascii()).into())),
            });
        }
        Ok((!layers.is_empty()).then_some(Self { layers, taken: 0, given: 0 }))
    }

    /// Hands `take` all that can be decoded so far.
    pub(in crate::gate) fn push(&mut self, piece: &[u8], mut take: impl FnMut(&[u8])) -> Result<(), Unreadable> {
        piece.chunks(STEP).try_for_each(|step| self.step(step, false).map(|text| take(&text)))
    }

    /// Gives the last bytes, and checks that the body was whole.
    pub(in crate::gate) fn finish(&mut self) -> Result<Vec<u8>, Unreadable> {
        if self.taken == 0 { Ok(Vec::new()) } else { self.step(&[], true) }
    }

    fn step(&mut self, input: &[u8], is_last: bool) -> Result<Vec<u8>, Unreadable> {
        let text = self.layers.iter_mut().try_fold(input.to_vec(), |input, layer| layer.step(&input, is_last));
        let text = text.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => Unreadable::TooLarge,
            _ => Unreadable::Damaged(error),
        })?;
        (self.taken, self.given) = (self.taken + input.len(), self.given + text.len());
        if self.given > MODEL_LIMIT.max(self.taken * RATIO_LIMIT) { Err(Unreadable::TooLarge) } else { Ok(text) }
    }
}

impl Layer {
    fn step(&mut self, input: &[u8], is_last: bool) -> io::Result<Vec<u8>> {
        macro_rules! step {
            ($decoder:ident, $finish:ident, $output:ident) => {{
                $decoder.write_all(input)?;
                if is_last {
                    $decoder.$finish()?
                } else {
                    $decoder.flush()?
                }
                Ok(std::mem::take(&mut $decoder.$output().0))
            }};
        }
        match self {
            Self::Gzip(decoder) => step!(decoder, try_finish, get_mut),
            Self::Deflate(decoder) => step!(decoder, try_finish, get_mut),
            Self::Brotli(decoder) => step!(decoder, close, get_mut),
            Self::Zstd(decoder) => step!(decoder, finish, writer_mut),
        }
    }
}

/// What one step gave. A few bytes can unpack to gigabytes, so it refuses to grow past the limit.
#[derive(Default)]
struct Output(Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MODEL_LIMIT {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Unreadable {
    /// Records it as a request's fault. It is an error unless the mode lets everything pass.
    pub(super) fn refuse(self, link: &Link) -> Result<(), Refusal> {
        let status = match self {
            Self::Unknown(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Damaged(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        };
        link.refuse(Event::verdict(Verdict::Block, self.to_string()), status)
    }
}

/// The text of a whole request, or `None` if it cannot be read and the mode lets it pass.
pub(super) fn decode(link: &Link, headers: &HeaderMap, data: &Bytes) -> Result<Option<Bytes>, Refusal> {
    let decode = || {
        let Some(mut decoder) = Decoder::of(headers)? else { return Ok(data.clone()) };
        let mut text = Vec::new();
        for step in data.chunks(STEP) {
            decoder.push(step, |piece| text.extend_from_slice(piece))?;
            if text.len() > MODEL_LIMIT {
                return Err(Unreadable::TooLarge);
            }
        }
        text.extend(decoder.finish()?);
        Ok(text.into())
    };
    decode().map(Some).or_else(|unreadable: Unreadable| unreadable.refuse(link).map(|()| None))
}
