//! Finds the messages in a request's bytes, and replaces some while every other byte stays as it came.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::Deserializer as _;
use serde::de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::dialects::Reader;
use super::{ConversationId, Error, Role, Turn};
use crate::dialect::Call;

/// `body` with a stub for each message within `turns`, the byte ranges of [`Route::Released`](super::Route).
///
/// Tool calls and results keep their ids and names, so that they still pair up.
pub fn stub(call: &Call, body: &[u8], turns: &[Range<usize>]) -> Result<Vec<u8>, Error> {
    let reader = Reader::of(call.dialect)?;
    let messages = Members::of(body)?.messages(reader)?;
    let is_private = |message: &Message| {
        let turn = turns.get(turns.partition_point(|turn| turn.end <= message.range.start));
        turn.is_some_and(|turn| turn.start <= message.range.start)
    };
    let (mut out, mut copied) = (Vec::new(), 0);
    for run in messages.chunk_by(|a, b| is_private(a) == is_private(b)).filter(|run| is_private(&run[0])) {
        let stubs = reader.stubs(&run.iter().map(|message| &message.value).collect::<Vec<_>>());
        out.extend_from_slice(&body[copied..run[0].range.start]);
        out.extend(stubs.iter().map(Value::to_string).collect::<Vec<_>>().join(",").bytes());
        copied = run[run.len() - 1].range.end;
    }
    out.extend_from_slice(&body[copied..]);
    Ok(out)
}

/// The same id as [`Conversation::id`](super::Conversation::id), from reading no further than the first user turn.
pub fn conversation_id(call: &Call, body: &[u8], key: &[u8; 32]) -> ConversationId {
    let mut opening = None;
    if let Ok(reader) = Reader::of(call.dialect) {
        // The visitor stops once it has what it came for, which the parser reports as an error.
        let _ = serde_json::Deserializer::from_slice(without_bom(body)).deserialize_map(Opening(reader, &mut opening));
    }
    ConversationId::of(key, opening.as_ref())
}

/// The members at the top of a body, not yet parsed.
pub(crate) struct Members<'a> {
    body: &'a [u8],
    raw: BTreeMap<String, &'a RawValue>,
}

pub(super) struct Message {
    pub(super) range: Range<usize>,
    pub(super) value: Value,
}

impl<'a> Members<'a> {
    pub(crate) fn of(body: &'a [u8]) -> Result<Self, Error> {
        Ok(Self { body, raw: serde_json::from_slice(without_bom(body)).map_err(|_| Error::Malformed)? })
    }

    /// Where the value of `name` stands in the body.
    pub(crate) fn range(&self, name: &str) -> Option<Range<usize>> {
        self.raw.get(name).map(|raw| self.range_of(raw))
    }

    pub(super) fn messages(&self, reader: &Reader) -> Result<Vec<Message>, Error> {
        let Some(&history) = reader.history.iter().find_map(|name| self.raw.get(*name)) else { return Ok(Vec::new()) };
        let items = match history.get() {
            "null" => Vec::new(),
            array if array.starts_with('[') => serde_json::from_str(array).map_err(|_| Error::Malformed)?,
            _ => vec![history],
        };
        items.into_iter().map(|raw| Ok(Message { range: self.range_of(raw), value: value(raw.get())? })).collect()
    }

    /// Everything but the messages.
    pub(super) fn rest(&self, reader: &Reader) -> Result<Value, Error> {
        let rest = self.raw.iter().filter(|(name, _)| !reader.history.contains(&name.as_str()));
        rest.map(|(name, raw)| Ok((name.as_str(), value(raw.get())?))).collect()
    }

    fn range_of(&self, raw: &RawValue) -> Range<usize> {
        let start = raw.get().as_ptr().addr() - self.body.as_ptr().addr();
        start..start + raw.get().len()
    }
}

fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// Parses `json`. JavaScript leaves half a surrogate pair where it cuts a long text; that becomes U+FFFD.
pub(super) fn value(json: &str) -> Result<Value, Error> {
    serde_json::from_str(json).or_else(|_| serde_json::from_slice(&paired(json))).map_err(|_| Error::Malformed)
}

fn paired(json: &str) -> Vec<u8> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut out, mut at) = (json.as_bytes().to_vec(), 0);
    while let Some(found) = json.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        match (unit(at), unit(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at += 6,
            (Some(0xd800..=0xdfff), _) => out[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
        at += 2;
    }
    out
}

/// Looks for the first user turn: as a visitor in a whole request or its list of messages, as a seed in the latter.
struct Opening<'a>(&'static Reader, &'a mut Option<Turn>);

impl Opening<'_> {
    fn is(&mut self, message: &Value) -> bool {
        *self.1 = Some(self.0.turn(message)).filter(|turn| turn.role() == Role::User);
        self.1.is_some()
    }
}

impl<'de> Visitor<'de> for Opening<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a request to a model")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut request: A) -> Result<(), A::Error> {
        let mut single = serde_json::Map::new();
        while let Some(name) = request.next_key::<String>()? {
            match name.as_str() {
                name if self.0.history.contains(&name) => return request.next_value_seed(self),
                // Gemini takes one message in place of a list.
                "role" | "parts" => drop(single.insert(name, request.next_value()?)),
                _ => drop(request.next_value::<IgnoredAny>()?),
            }
        }
        self.is(&single.into());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut messages: A) -> Result<(), A::Error> {
        while let Some(raw) = messages.next_element::<&RawValue>()? {
            if self.is(&value(raw.get()).map_err(A::Error::custom)?) {
                break;
            }
        }
        Ok(())
    }

    fn visit_str<E>(mut self, prompt: &str) -> Result<(), E> {
        self.is(&prompt.into());
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Opening<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, messages: D) -> Result<(), D::Error> {
        messages.deserialize_any(self)
    }
}
