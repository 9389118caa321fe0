//! Keyed names for turns and conversations. Without the key they tell nothing about the text.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Turn;
use super::conversation::Part;

/// A name for some content, which is safe to store. It is serialised as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Mark(pub [u8; 16]);

impl Mark {
    /// The mark of a list of fields. `purpose` keeps marks of different things apart.
    pub(super) fn of<'a>(key: &[u8; 32], purpose: &'a str, fields: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = blake3::Hasher::new_keyed(key);
        for field in std::iter::once(purpose.as_bytes()).chain(fields) {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
        }
        let mut mark = [0; 16];
        hasher.finalize_xof().fill(&mut mark);
        Self(mark)
    }

    pub(super) fn joining(key: &[u8; 32], purpose: &str, marks: &[Self]) -> Self {
        Self::of(key, purpose, marks.iter().map(|mark| &mark.0[..]))
    }

    pub(super) fn of_text(key: &[u8; 32], turn: &Turn) -> Self {
        Self::of(key, "text", [&ink(&turn.parts)[..]])
    }

    pub(super) fn of_turn(key: &[u8; 32], turn: &Turn, with_results: bool) -> Self {
        let mut fields = vec![vec![turn.role as u8], ink(&turn.parts)];
        for call in turn.calls() {
            fields.extend([call.name.clone().into_bytes(), canonical(&call.arguments).to_string().into_bytes()]);
        }
        fields.extend(turn.results().filter(|_| with_results).map(|result| ink(&result.content)));
        Self::of(key, "turn", fields.iter().map(Vec::as_slice))
    }
}

/// The text of `parts` without white space, which clients trim, and add where they join parts.
fn ink(parts: &[Part]) -> Vec<u8> {
    let mut ink = parts.iter().filter_map(Part::as_text).collect::<String>().into_bytes();
    ink.retain(|byte| !byte.is_ascii_whitespace());
    ink
}

/// `value` as it is after any client has parsed and written it: keys in one order, and `1.0` the same as `1`.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(members) => {
            let sorted: std::collections::BTreeMap<_, _> = members.iter().collect();
            sorted.into_iter().map(|(name, member)| (name, canonical(member))).collect()
        }
        other => other.clone(),
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        HEX.encode(&mark.0)
    }
}

impl TryFrom<String> for Mark {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        from_hex(&text).map(Self).ok_or("a mark is 32 hex digits")
    }
}

/// A conversation's name in records and commands: 12 hex digits. Conversations that open alike share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ConversationId([u8; 6]);

impl ConversationId {
    pub(super) fn of(key: &[u8; 32], opening: Option<&Turn>) -> Self {
        /// Past this much of the opening, hashing would show in the time of every request.
        const TELLING: usize = 16 << 10;
        let texts = opening.iter().flat_map(|turn| &turn.parts).filter_map(Part::as_text);
        let start: Vec<_> =
            texts.flat_map(str::bytes).filter(|byte| !byte.is_ascii_whitespace()).take(TELLING).collect();
        let mark = Mark::of(key, "conversation", [&start[..]]);
        Self(std::array::from_fn(|index| mark.0[index]))
    }
}

impl fmt::Display for ConversationId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&HEX.encode(&self.0))
    }
}

impl FromStr for ConversationId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        from_hex(text).map(Self).ok_or("a conversation's id is 12 hex digits")
    }
}

impl From<ConversationId> for String {
    fn from(id: ConversationId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ConversationId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

fn from_hex<const BYTES: usize>(text: &str) -> Option<[u8; BYTES]> {
    HEX.decode(text.as_bytes()).ok()?.try_into().ok()
}
