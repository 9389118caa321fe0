//! Cuts a reply into events as its bytes arrive, and writes events.

use std::borrow::Cow;
use std::ops::Range;

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use memchr::{memchr, memchr2};

use super::{Call, Dialect, Error};

/// The size of the largest event, and of the largest reply that is not streamed. Both can hold generated images.
pub const MAX_EVENT: usize = 128 << 20;

/// How a reply is divided into events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The body is one event.
    Whole,
    /// Server-sent events.
    Sse,
    /// One JSON text a line.
    Lines,
    /// The items of one JSON array: Gemini's stream without `alt=sse`.
    JsonArray,
    /// AWS's binary event stream.
    AwsEvents,
}

impl Framing {
    /// The framing of a successful reply to `call`. `content_type` is empty if the reply has none.
    pub fn of(content_type: &str, call: &Call) -> Self {
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match (media_type.as_str(), call.dialect) {
            ("text/event-stream", _) => Self::Sse,
            ("application/vnd.amazon.eventstream", _) => Self::AwsEvents,
            ("application/x-ndjson" | "application/ndjson" | "application/jsonl", _) => Self::Lines,
            _ if !call.stream => Self::Whole,
            (_, Dialect::Gemini) => Self::JsonArray,
            (_, Dialect::Ollama) => Self::Lines,
            ("application/json", _) => Self::Whole,
            (_, Dialect::Bedrock) => Self::AwsEvents,
            // Some servers stream with no type, or as plain text.
            _ => Self::Sse,
        }
    }

    /// The `content-type` of a reply in this framing.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Whole | Self::JsonArray => "application/json",
            Self::Sse => "text/event-stream",
            Self::Lines => "application/x-ndjson",
            Self::AwsEvents => "application/vnd.amazon.eventstream",
        }
    }
}

/// Cuts a stream into events. Their raw bytes, joined, are the stream.
#[derive(Debug)]
pub struct Splitter {
    framing: Framing,
    buffer: Vec<u8>,
    /// Where the next event starts in `buffer`.
    start: usize,
    scan: Scan,
    ended: bool,
}

/// How far the next event has been read, so that no byte is read twice. Offsets count from the event's start.
#[derive(Debug, Default)]
struct Scan {
    at: usize,
    payload: Option<Range<usize>>,
    line: usize,
    depth: usize,
    in_string: bool,
}

impl Splitter {
    /// A splitter at the start of a stream.
    pub fn new(framing: Framing) -> Self {
        Self { framing, buffer: Vec::new(), start: 0, scan: Scan::default(), ended: false }
    }

    /// Takes the next bytes.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(chunk);
    }

    /// Marks the end of the stream, which makes an event of whatever is left.
    pub fn finish(&mut self) {
        self.ended = true;
    }

    /// The next whole event, if it has arrived.
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        let rest = &self.buffer[self.start..];
        let end = match self.framing {
            Framing::Whole => None,
            Framing::Sse => self.scan.sse(rest),
            Framing::Lines => self.scan.line(rest),
            Framing::JsonArray => self.scan.item(rest),
            Framing::AwsEvents => self.scan.aws_event(rest)?,
        };
        if end.unwrap_or(rest.len()) > MAX_EVENT {
            return Err(Error::TooLarge);
        }
        if end.is_none() {
            match self.framing {
                _ if !self.ended || rest.is_empty() => return Ok(None),
                Framing::Whole | Framing::Lines => self.scan.payload = Some(0..rest.len()),
                Framing::Sse => self.scan.sse_field(rest, rest.len()),
                Framing::JsonArray | Framing::AwsEvents => self.scan.payload = None,
            }
        }
        let raw = &rest[..end.unwrap_or(rest.len())];
        self.start += raw.len();
        Ok(Some(Event { raw, payload: std::mem::take(&mut self.scan).payload.unwrap_or(0..0), framing: self.framing }))
    }
}

impl Scan {
    fn sse(&mut self, text: &[u8]) -> Option<usize> {
        while let Some(found) = memchr2(b'\r', b'\n', &text[self.at..]) {
            let end = self.at + found;
            self.at = end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 };
            let rest_of_crlf = text[end] == b'\n' && text[..end].ends_with(b"\r");
            if end == self.line && !rest_of_crlf {
                return Some(self.at);
            }
            self.sse_field(text, end);
            self.line = self.at;
        }
        self.at = text.len();
        None
    }

    fn sse_field(&mut self, text: &[u8], end: usize) {
        if let Some(value) = field(&text[self.line..end], "data") {
            self.payload.get_or_insert(end - value.len()..end).end = end;
        }
    }

    fn line(&mut self, text: &[u8]) -> Option<usize> {
        let from = std::mem::replace(&mut self.at, text.len());
        let end = from + memchr(b'\n', &text[from..])?;
        self.payload = Some(0..text[..end].trim_ascii_end().len());
        Some(end + 1)
    }

    fn item(&mut self, text: &[u8]) -> Option<usize> {
        while let Some(&byte) = text.get(self.at) {
            self.at += 1;
            match (byte, self.in_string) {
                (b'\\', true) => self.at += 1,
                (b'"', _) => self.in_string = !self.in_string,
                (b'{', false) => {
                    self.payload.get_or_insert(self.at - 1..self.at);
                    self.depth += 1;
                }
                (b'}', false) if self.depth > 1 => self.depth -= 1,
                (b'}', false) => {
                    self.payload.get_or_insert(self.at..self.at).end = self.at;
                    return Some(self.at);
                }
                (b']', false) if self.depth == 0 => return Some(self.at),
                _ => {}
            }
        }
        None
    }

    fn aws_event(&mut self, bytes: &[u8]) -> Result<Option<usize>, Error> {
        const CHECKSUM: usize = 4;
        let Some(length) = bytes.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else {
            return Ok(None);
        };
        if length > MAX_EVENT {
            return Err(Error::DamagedStream);
        }
        let Some(raw) = bytes.get(..length) else { return Ok(None) };
        let message = read_message_from(raw).map_err(|_| Error::DamagedStream)?;
        self.payload = Some(length - CHECKSUM - message.payload().len()..length - CHECKSUM);
        Ok(Some(length))
    }
}

/// One event as it came.
#[derive(Clone, Debug)]
pub struct Event<'a> {
    /// All its bytes, with the separators around it.
    pub raw: &'a [u8],
    /// Where its data stands in `raw`; empty for a comment. Data of several lines includes their `data:` labels.
    pub payload: Range<usize>,
    framing: Framing,
}

impl<'a> Event<'a> {
    /// Its data, with several `data:` lines joined.
    pub fn data(&self) -> Cow<'a, [u8]> {
        let payload = &self.raw[self.payload.clone()];
        if self.framing != Framing::Sse || memchr2(b'\r', b'\n', payload).is_none() {
            return payload.into();
        }
        let values = lines(payload).take(1).chain(lines(payload).skip(1).filter_map(|line| field(line, "data")));
        values.collect::<Vec<_>>().join(&b'\n').into()
    }

    /// Its SSE `event:` or AWS `:event-type`.
    pub fn name(&self) -> Option<String> {
        match self.framing {
            Framing::Sse => String::from_utf8(lines(self.raw).find_map(|line| field(line, "event"))?.to_vec()).ok(),
            Framing::AwsEvents => {
                let message = read_message_from(self.raw).ok()?;
                let header = message.headers().iter().find(|header| header.name().as_str() == ":event-type")?;
                Some(header.value().as_string().ok()?.as_str().to_owned())
            }
            _ => None,
        }
    }

    /// Writes this event with `data` in place of its own.
    pub fn rewrite(&self, data: &[u8], out: &mut Vec<u8>) {
        if self.framing == Framing::AwsEvents {
            let headers = read_message_from(self.raw).map(|message| message.headers().to_vec());
            return write_aws_event(headers.unwrap_or_default(), data, out);
        }
        out.extend_from_slice(&self.raw[..self.payload.start]);
        write_data(self.framing, data, out);
        out.extend_from_slice(&self.raw[self.payload.end..]);
    }
}

/// Writes a stream of events.
#[derive(Debug)]
pub struct Writer {
    framing: Framing,
    started: bool,
}

impl Writer {
    /// A writer at the start of a stream.
    pub fn new(framing: Framing) -> Self {
        Self { framing, started: false }
    }

    /// Writes one event. Only SSE and AWS events carry a `name`.
    pub fn event(&mut self, name: Option<&str>, data: &[u8], out: &mut Vec<u8>) {
        let started = std::mem::replace(&mut self.started, true);
        let (before, after) = match (self.framing, name) {
            (Framing::Whole, _) => (String::new(), ""),
            (Framing::Sse, Some(name)) => (format!("event: {name}\ndata: "), "\n\n"),
            (Framing::Sse, None) => ("data: ".into(), "\n\n"),
            (Framing::Lines, _) => (String::new(), "\n"),
            (Framing::JsonArray, _) => (if started { ",\r\n" } else { "[" }.into(), ""),
            (Framing::AwsEvents, _) => {
                let name = name.unwrap_or("chunk");
                let headers =
                    [(":event-type", name), (":content-type", "application/json"), (":message-type", "event")]
                        .map(|(name, value)| Header::new(name, HeaderValue::String(value.to_owned().into())));
                return write_aws_event(headers.into(), data, out);
            }
        };
        out.extend_from_slice(before.as_bytes());
        write_data(self.framing, data, out);
        out.extend_from_slice(after.as_bytes());
    }

    /// Ends the stream.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if self.framing == Framing::JsonArray {
            out.extend_from_slice(if self.started { b"]" } else { b"[]" });
        }
    }
}

fn write_data(framing: Framing, data: &[u8], out: &mut Vec<u8>) {
    if framing == Framing::Sse {
        out.extend(lines(data).collect::<Vec<_>>().join(&b"\ndata: "[..]));
    } else {
        out.extend_from_slice(data);
    }
}

fn write_aws_event(headers: Vec<Header>, data: &[u8], out: &mut Vec<u8>) {
    write_message_to(&Message::new_from_parts(headers, data.to_vec()), out).expect("an event is far below 4 GiB");
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| b"\r\n".contains(byte))
}

/// The value of an SSE line, if it is the field `name`.
fn field<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let value = line[super::json::skim::start(line)..].strip_prefix(name.as_bytes())?.strip_prefix(b":")?;
    Some(value.strip_prefix(b" ").unwrap_or(value))
}
