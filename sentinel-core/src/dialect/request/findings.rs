//! Replaces the findings in one text, and leaves whole every escape and every JSON text in it.

use std::ops::Range;

use memchr::memmem;

use crate::dialect::json::{Document, Edit, Json, skim, string};
use crate::dialect::place::{Place, Role};
use crate::placeholder::Placeholder;

/// How many levels of JSON inside strings are kept valid.
const DEEPEST: u32 = 8;

/// A part of one of the caller's spans.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub(super) index: usize,
    pub(super) range: Range<usize>,
}

impl Finding {
    /// Its part in `range`, counted from the start of that.
    pub(super) fn within(&self, range: &Range<usize>) -> Option<Self> {
        let (start, end) = (self.range.start.max(range.start), self.range.end.min(range.end));
        (start < end).then(|| Self { index: self.index, range: start - range.start..end - range.start })
    }
}

type Naming<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Placeholder;

/// The edits that take `findings` out of a JSON value.
pub(super) fn in_value(json: &[u8], role: Role, findings: Vec<Finding>, placeholder: Naming) -> Vec<Edit> {
    replace(json, role, clip(json, findings, 0), role == Role::Content && json.starts_with(b"\""), placeholder)
}

/// The edits that take `findings` out of a file's text.
pub(super) fn in_file(text: &[u8], findings: Vec<Finding>, placeholder: Naming) -> Vec<Edit> {
    let clipped =
        if skim::starts_container(text) { clip(text, findings, 0) } else { Clipped { findings, quotes: Vec::new() } };
    replace(text, Role::Content, clipped, false, placeholder)
}

fn replace(text: &[u8], role: Role, clipped: Clipped, is_content_string: bool, placeholder: Naming) -> Vec<Edit> {
    let Clipped { findings, quotes: mut edits } = clipped;
    let (mut place, mut at) = (Place::new(role), 0);
    for Finding { index, range } in findings {
        let (start, end) = whole_characters(text, range);
        if is_content_string && at < start {
            // A place in content depends on its own line alone, so the lines before need no reading.
            if let Some(line) = last_line(&text[at..start]) {
                (place, at) = (Place::new(role), at + line);
                place.read(b'"');
            }
        }
        at += advance(&mut place, &text[at.min(start)..start]);
        while at < end {
            let (used, value) = place.unescape(&text[at..], end - at);
            if value.is_empty() {
                place.read_all(&text[at..at + used]);
                at += used;
                if at < end {
                    at += step_over_boundary(&mut place, &text[at..]);
                }
                continue;
            }
            let stand_in = placeholder(index, &value).to_string().into_bytes();
            place.read_all(&stand_in);
            edits.push((at..at + used, stand_in));
            at += used;
        }
    }
    edits
}

/// Reads `text` up to the last point that is not inside an escape, and gives that point.
fn advance(place: &mut Place, text: &[u8]) -> usize {
    let (mut probe, mut settled) = (place.clone(), 0);
    for (at, &byte) in text.iter().enumerate() {
        probe.read(byte);
        if probe.is_settled() {
            settled = at + 1;
        }
    }
    if settled == text.len() {
        *place = probe;
    } else {
        place.read_all(&text[..settled]);
    }
    settled
}

/// Reads the quote, separator or faulty escape that ends a string or word, and gives its length.
fn step_over_boundary(place: &mut Place, text: &[u8]) -> usize {
    let ends = |at: usize| {
        place.read(text[at]);
        place.is_settled() && !text.get(at + 1).is_some_and(|&next| continues_character(next))
    };
    (0..text.len()).position(ends).map_or(text.len(), |last| last + 1)
}

/// Where the last line starts in a part of a JSON string that does not start inside an escape.
fn last_line(inside: &[u8]) -> Option<usize> {
    let is_escape = |&at: &usize| inside[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
    memmem::rfind_iter(inside, br"\n").find(is_escape).map(|at| at + 2)
}

fn whole_characters(text: &[u8], range: Range<usize>) -> (usize, usize) {
    let is_start = |&at: &usize| !text.get(at).is_some_and(|&byte| continues_character(byte));
    let start = (range.start.saturating_sub(3)..=range.start).rfind(is_start);
    (start.unwrap_or(range.start), (range.end..range.end + 4).find(is_start).unwrap_or(range.end))
}

fn continues_character(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

#[derive(Default)]
struct Clipped {
    findings: Vec<Finding>,
    /// The quotes that make a string of each number with a finding.
    quotes: Vec<Edit>,
}

/// If `text` is JSON, cuts `findings` down to its strings and numbers.
fn clip(text: &[u8], findings: Vec<Finding>, level: u32) -> Clipped {
    let Ok(document) = Document::parse(text) else { return Clipped { findings, quotes: Vec::new() } };
    let mut leaves = Vec::<(Json, Vec<Finding>)>::new();
    for finding in &findings {
        for leaf in document.leaves(finding.range.clone()) {
            let Some(part) = finding.within(&leaf.inside()) else { continue };
            match leaves.last_mut() {
                Some((last, parts)) if last.range() == leaf.range() => parts.push(part),
                _ => leaves.push((leaf, vec![part])),
            }
        }
    }
    let mut clipped = Clipped::default();
    for (leaf, findings) in leaves {
        let inner = match leaf.raw()[0] {
            b'"' => clip_string(leaf.word(), findings, level),
            b't' | b'f' | b'n' => continue,
            _ => Clipped { findings, quotes: [0, leaf.raw().len()].map(|at| (at..at, b"\"".to_vec())).into() },
        };
        let shift = |range: Range<usize>| leaf.inside().start + range.start..leaf.inside().start + range.end;
        clipped.findings.extend(inner.findings.into_iter().map(|it| Finding { range: shift(it.range), ..it }));
        clipped.quotes.extend(inner.quotes.into_iter().map(|(at, quote)| (shift(at), quote)));
    }
    clipped
}

fn clip_string(inside: &[u8], findings: Vec<Finding>, level: u32) -> Clipped {
    let head = string::unescape(&inside[..inside.len().min(256)]);
    if level == DEEPEST || !skim::starts_container(&head) {
        return Clipped { findings, quotes: Vec::new() };
    }
    let (mut text, mut origins) = (Vec::new(), Vec::new());
    string::read_all(inside, |byte, origin| {
        text.push(byte);
        origins.push(origin);
    });
    origins.push(inside.len());
    let first_from = |at: usize| origins.partition_point(|&origin| origin < at);
    let inward = |range: Range<usize>| first_from(origins[first_from(range.start + 1) - 1])..first_from(range.end);
    let outward = |range: Range<usize>| origins[range.start]..origins[range.end];
    let findings = findings.into_iter().map(|it| Finding { range: inward(it.range), ..it }).collect();
    let inner = clip(&text, findings, level + 1);
    Clipped {
        findings: inner.findings.into_iter().map(|it| Finding { range: outward(it.range), ..it }).collect(),
        quotes: inner.quotes.into_iter().map(|(at, quote)| (outward(at), string::escape(&quote))).collect(),
    }
}
