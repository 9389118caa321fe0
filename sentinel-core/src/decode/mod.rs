//! Reads the encoded parts of a text, and says where each decoded byte came from.
//!
//! [`views`] takes off one layer. Call it on a view's text to take off the next. Each call is linear in time and memory.

mod dumps;
mod escapes;
mod rearranged;
mod runs;
mod signs;

use std::fmt;
use std::ops::Range;

pub(crate) use escapes::Escape;
pub(crate) use runs::Radix;
use signs::Sign;

/// One way of writing bytes differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// Standard or URL-safe base64.
    Base64,
    /// Base32.
    Base32,
    /// Hex digits.
    Hex,
    /// A list of bytes, as `xxd`, `hexdump` and `od` print it.
    Dump,
    /// `%41`, and `+` for a space.
    Percent,
    /// Backslash escapes, as in JSON and C.
    Escapes,
    /// UTF-16.
    Utf16,
    /// Back to front.
    Reversed,
    /// With something between the characters.
    Separated,
    /// In another letter case.
    Case,
}

impl fmt::Display for Layer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Base64 => "base64",
            Self::Base32 => "base32",
            Self::Hex => "hex",
            Self::Dump => "hex dump",
            Self::Percent => "percent-encoded",
            Self::Escapes => "escaped",
            Self::Utf16 => "UTF-16",
            Self::Reversed => "reversed",
            Self::Separated => "separated",
            Self::Case => "another case",
        })
    }
}

/// Calls `each` with every part of `text` that reads as something else. Parts may overlap.
pub fn views(text: &[u8], mut each: impl FnMut(&View<'_>)) {
    let mut buffer = Vec::new();
    let mut show = |reader, range| {
        let view = View::new(text, reader, range, std::mem::take(&mut buffer));
        each(&view);
        buffer = view.text;
    };
    for escape in [Escape::Backslash, Escape::Percent] {
        escape.windows(text, |window| show(Reader::Escapes(escape), window));
    }

    let mut runs = runs::Finder::default();
    let mut dumps = dumps::Finder::default();
    let mut separated = rearranged::Separated::default();
    let mut reversed = rearranged::Reversed::default();
    signs::scan(text, |sign, place| match sign {
        Sign::Ascii(radix) => runs.look(text, radix, place, &mut show),
        Sign::RunStart => {
            for radix in Radix::ALL.into_iter().filter(|radix| radix.are_digits(&text[place.clone()])) {
                runs.look(text, radix, place.clone(), &mut show);
            }
        }
        Sign::HexGroups | Sign::Cells => {
            let cells = sign == Sign::Cells;
            if !dumps.has_read(cells, place.start) {
                let end = dumps.look(text, cells, place.start, &mut show).unwrap_or(place.end);
                if dumps::has_offset_last(text, place.end) {
                    reversed.note(text, place.start..end, &mut show);
                }
            }
        }
        Sign::ReversedEscape => reversed.note(text, place, &mut show),
        Sign::Separated => separated.look(text, place, &mut show),
    });
    reversed.finish(text, &mut show);
}

/// A part of a text with one layer taken off.
pub struct View<'a> {
    source: &'a [u8],
    reader: Reader,
    range: Range<usize>,
    text: Vec<u8>,
}

impl<'a> View<'a> {
    /// All of `json`, with its escapes read.
    pub fn unescaped(json: &'a [u8]) -> Self {
        Self::new(json, Reader::Escapes(Escape::Backslash), 0..json.len(), Vec::with_capacity(json.len()))
    }

    fn new(source: &'a [u8], reader: Reader, range: Range<usize>, mut text: Vec<u8>) -> Self {
        text.clear();
        reader.read(&source[..range.end], range.start, &mut text);
        Self { source, reader, range, text }
    }

    /// The decoded bytes.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The layer that was taken off.
    pub fn layer(&self) -> Layer {
        match self.reader {
            Reader::Escapes(escape) => escape.layer(),
            Reader::Run(radix) => radix.layer(),
            Reader::Dump { .. } => Layer::Dump,
            Reader::Reversed | Reader::ReversedLines => Layer::Reversed,
            Reader::Separated(_) => Layer::Separated,
        }
    }

    /// Moves non-empty `spans` of [`Self::text`] to all that they were decoded from.
    ///
    /// No map is kept, since most views hold nothing. This decodes the view again, so pass all of its spans at once.
    pub fn locate<'s>(&self, spans: impl IntoIterator<Item = &'s mut Range<usize>>) {
        let spans: Vec<_> = spans.into_iter().collect();
        if spans.is_empty() {
            return;
        }
        let mut wanted: Vec<_> =
            spans.iter().enumerate().flat_map(|(slot, span)| [(span.start, slot), (span.end - 1, slot)]).collect();
        wanted.sort_unstable();
        let mut locator = Locator { wanted: &wanted, found: vec![None; spans.len()], decoded: 0 };
        self.reader.read(&self.source[..self.range.end], self.range.start, &mut locator);
        for (span, found) in spans.into_iter().zip(locator.found) {
            *span = found.unwrap_or_else(|| self.range.clone());
            if matches!(self.reader, Reader::ReversedLines) {
                *span = rearranged::across_lines(self.source, &self.range, span.clone());
            }
        }
    }
}

/// How a part is decoded.
#[derive(Clone, Copy)]
enum Reader {
    Escapes(Escape),
    Run(Radix),
    Dump { layout: dumps::Layout, swapped: bool },
    Reversed,
    ReversedLines,
    Separated(u8),
}

impl Reader {
    /// Decodes `text` from `start` to its end.
    fn read(self, text: &[u8], start: usize, sink: &mut impl Sink) {
        match self {
            Self::Escapes(escape) => escape.read(text, start, sink),
            Self::Run(radix) => radix.bytes(text, start).for_each(|(byte, from)| sink.put(&[byte], from)),
            Self::Dump { layout, swapped } => layout.read(text, start, swapped, sink),
            Self::Reversed => (start..text.len()).rev().for_each(|at| sink.copy(text, at..at + 1)),
            Self::ReversedLines => rearranged::read_lines_reversed(text, start, sink),
            Self::Separated(separator) => {
                rearranged::characters(text, start, separator).for_each(|at| sink.copy(text, at..at + 1));
            }
        }
    }
}

/// Takes each part that a finder comes upon.
trait Show: FnMut(Reader, Range<usize>) {}
impl<F: FnMut(Reader, Range<usize>)> Show for F {}

/// Takes decoded bytes, with their origin.
trait Sink {
    /// Bytes that stand for themselves.
    fn copy(&mut self, text: &[u8], from: Range<usize>);
    /// Bytes that each come from all of `from`.
    fn put(&mut self, bytes: &[u8], from: Range<usize>);
}

impl Sink for Vec<u8> {
    fn copy(&mut self, text: &[u8], from: Range<usize>) {
        self.extend_from_slice(&text[from]);
    }

    #[inline]
    fn put(&mut self, bytes: &[u8], _: Range<usize>) {
        match bytes {
            [byte] => self.push(*byte),
            _ => self.extend_from_slice(bytes),
        }
    }
}

struct Locator<'a> {
    /// Decoded offsets in ascending order, each with the slot in `found` that it widens.
    wanted: &'a [(usize, usize)],
    found: Vec<Option<Range<usize>>>,
    decoded: usize,
}

impl Locator<'_> {
    fn pass(&mut self, count: usize, origin: impl Fn(usize) -> Range<usize>) {
        while let [(offset, slot), rest @ ..] = self.wanted
            && *offset < self.decoded + count
        {
            let from = origin(offset - self.decoded);
            let found = self.found[*slot].get_or_insert(from.clone());
            *found = found.start.min(from.start)..found.end.max(from.end);
            self.wanted = rest;
        }
        self.decoded += count;
    }
}

impl Sink for Locator<'_> {
    fn copy(&mut self, _: &[u8], from: Range<usize>) {
        self.pass(from.len(), |index| from.start + index..from.start + index + 1);
    }

    fn put(&mut self, bytes: &[u8], from: Range<usize>) {
        self.pass(bytes.len(), |_| from.clone());
    }
}
