//! JSON by byte ranges, so that one part can change while every other byte stays as it came.

pub(super) mod skim;
pub(super) mod string;

use std::borrow::Cow;
use std::ops::Range;

use serde::de::IgnoredAny;

use super::{Error, MAX_DEPTH};

/// Where each key and value of a text stands.
pub(super) struct Document<'a> {
    text: &'a [u8],
    /// In the order of their starts, so a member's key comes right before its value.
    nodes: Vec<Node>,
}

struct Node {
    start: usize,
    end: usize,
    /// The index of the first node that is not inside this one.
    next: usize,
}

impl<'a> Document<'a> {
    /// Indexes `text`, which must be valid JSON.
    pub(super) fn parse(text: &'a [u8]) -> Result<Self, Error> {
        let document = Self::skim(text);
        if !matches!(document, Err(Error::TooDeep)) {
            serde_json::from_slice::<IgnoredAny>(&text[skim::start(text)..])
                .map_err(|fault| Error::Malformed(fault.to_string()))?;
        }
        document
    }

    /// Indexes `text` if its quotes and brackets pair up, since clients accept more than JSON, such as `NaN`.
    pub(super) fn skim(text: &'a [u8]) -> Result<Self, Error> {
        let unpaired = || Error::Malformed("quotes or brackets do not pair up".into());
        let (mut nodes, mut open) = (Vec::<Node>::with_capacity(32), Vec::new());
        let mut at = skim::start(text);
        while let Some(&byte) = text.get(at) {
            let start = at;
            at += 1;
            match byte {
                _ if byte == b',' || byte == b':' || byte.is_ascii_whitespace() => continue,
                b'}' | b']' => {
                    let (index, next): (usize, _) = (open.pop().ok_or_else(unpaired)?, nodes.len());
                    nodes[index] = Node { start: nodes[index].start, end: at, next };
                    continue;
                }
                b'{' | b'[' if open.len() == MAX_DEPTH => return Err(Error::TooDeep),
                b'{' | b'[' => open.push(nodes.len()),
                b'"' => at = skim::string_end(text, start).ok_or_else(unpaired)?,
                _ => at = skim::scalar_end(text, start),
            }
            nodes.push(Node { start, end: at, next: nodes.len() + 1 });
        }
        if nodes.is_empty() || !open.is_empty() { Err(unpaired()) } else { Ok(Self { text, nodes }) }
    }

    pub(super) fn root(&self) -> Json<'_> {
        Json { document: self, index: 0 }
    }

    /// The strings, keys and scalars that overlap `span`.
    pub(super) fn leaves(&self, span: Range<usize>) -> impl Iterator<Item = Json<'_>> {
        let first = self.nodes.partition_point(|node| node.start <= span.start).saturating_sub(1);
        (first..self.nodes.len())
            .map(|index| Json { document: self, index })
            .take_while(move |json| json.range().start < span.end)
            .filter(move |json| !json.is_object() && !json.is_array() && json.range().end > span.start)
    }
}

/// One value or key of a [`Document`].
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    document: &'a Document<'a>,
    index: usize,
}

impl<'a> Json<'a> {
    pub(super) fn range(self) -> Range<usize> {
        let node = &self.document.nodes[self.index];
        node.start..node.end
    }

    /// Its range without a string's quotes.
    pub(super) fn inside(self) -> Range<usize> {
        let (range, quote) = (self.range(), usize::from(self.is_string()));
        range.start + quote..range.end - quote
    }

    pub(super) fn raw(self) -> &'a [u8] {
        &self.document.text[self.range()]
    }

    /// A string as it is written, which serves for keys and fixed words. Empty for any other value.
    pub(super) fn word(self) -> &'a [u8] {
        if self.is_string() { &self.document.text[self.inside()] } else { b"" }
    }

    /// A string, unescaped.
    pub(super) fn text(self) -> Option<Cow<'a, [u8]>> {
        self.is_string().then(|| string::unescape(self.word()))
    }

    pub(super) fn is_string(self) -> bool {
        self.raw()[0] == b'"'
    }

    pub(super) fn is_object(self) -> bool {
        self.raw()[0] == b'{'
    }

    pub(super) fn is_array(self) -> bool {
        self.raw()[0] == b'['
    }

    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        self.children(self.is_array())
    }

    pub(super) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(self.is_object());
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// The value at a dotted `path` of keys, unless it is `null`.
    pub(super) fn get(self, path: &str) -> Option<Self> {
        path.as_bytes().split(|&byte| byte == b'.').try_fold(self, |json, name| {
            let (_, value) = json.members().filter(|(key, _)| key.word() == name).last()?;
            (value.raw() != b"null").then_some(value)
        })
    }

    pub(super) fn word_at(self, path: &str) -> &'a [u8] {
        self.get(path).map_or(b"", Self::word)
    }

    pub(super) fn items_at(self, path: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(path).into_iter().flat_map(Self::items)
    }

    pub(super) fn number_at(self, path: &str) -> Option<u64> {
        str::from_utf8(self.get(path)?.raw()).ok()?.parse().ok()
    }

    pub(super) fn is_true_at(self, path: &str) -> bool {
        self.get(path).is_some_and(|flag| flag.raw() == b"true")
    }

    fn children(self, wanted: bool) -> impl Iterator<Item = Self> {
        let nodes = &self.document.nodes;
        let inside = move |index| (wanted && index < nodes[self.index].next).then_some(Self { index, ..self });
        std::iter::successors(inside(self.index + 1), move |child| inside(nodes[child.index].next))
    }
}

/// A range of a text and what takes its place.
pub(super) type Edit = (Range<usize>, Vec<u8>);

/// `text` after `edits`. An edit inside another has no effect.
pub(super) fn splice(text: &[u8], mut edits: Vec<Edit>) -> Vec<u8> {
    edits.sort_by_key(|(range, _)| (range.start, !range.is_empty(), std::cmp::Reverse(range.end)));
    let (mut out, mut at) = (Vec::with_capacity(text.len()), 0);
    for (range, replacement) in edits {
        if range.start >= at {
            out.extend_from_slice(&text[at..range.start]);
            out.extend(replacement);
            at = range.end;
        }
    }
    out.extend_from_slice(&text[at..]);
    out
}
