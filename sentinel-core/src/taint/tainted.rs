//! Which parts of a value give it away.

use std::ops::Range;

use super::letters::{char_at, count_letters, is_letter, starts_char};
use crate::decode::Radix;
use crate::secret::{SHORTEST_TOKEN, Secret, SecretId, Shape};

/// The characters in the shortest fragment of a token.
pub(super) const FRAGMENT: usize = 16;
/// How many of them must be neither public nor monotonous.
const TELLING: usize = 6;
/// The letters and digits in the shortest passage of prose.
const PASSAGE: usize = 48;
/// The letters and digits in the shortest line of prose.
pub(super) const LINE: usize = 20;
/// The letters and digits in the shortest whole text.
const NOTE: usize = 5;
/// This many characters in a row that follow from the ones before are monotonous.
const MONOTONY: usize = 6;

/// A value that is looked for.
pub(super) struct Tainted {
    pub(super) id: SecretId,
    pub(super) bytes: Box<[u8]>,
    pub(super) kind: Kind,
    is_utf8: bool,
    /// What is public or monotonous, in order and apart.
    dull: Box<[Range<usize>]>,
    /// The lines that count on their own, in order.
    lines: Box<[Range<usize>]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Token,
    Prose,
    Keyword,
    /// Its needle is the name and then the value.
    Short,
}

impl Kind {
    pub(super) fn is_words(self) -> bool {
        matches!(self, Self::Keyword | Self::Short)
    }
}

impl Tainted {
    pub(super) fn new(id: SecretId, secret: &Secret) -> Self {
        let value = secret.value.expose();
        let (kind, bytes, public) = match &secret.shape {
            Shape::Token { public } => (Kind::Token, value, &public[..]),
            Shape::Prose => (Kind::Prose, trim_text(value), &[][..]),
            Shape::Keyword => (Kind::Keyword, trim_text(value), &[][..]),
            Shape::Short { .. } => (Kind::Short, value, &[][..]),
        };
        let (is_utf8, dull) = (str::from_utf8(bytes).is_ok(), dull(bytes, public));
        let mut new = Self { id, bytes: bytes.into(), kind, is_utf8, dull, lines: Box::default() };
        new.lines = match kind {
            Kind::Token => key_lines(bytes),
            Kind::Prose => new.prose_lines(),
            Kind::Keyword | Kind::Short => Box::default(),
        };
        new
    }

    /// The shortest parts that are enough, in order.
    pub(super) fn stretches(&self) -> Vec<Range<usize>> {
        let all = 0..self.bytes.len();
        let mut stretches: Vec<_> = match self.kind {
            Kind::Token => {
                let starts: Vec<_> = all.clone().filter(|&at| self.counts(at)).chain([all.end]).collect();
                let fragments = starts.windows(FRAGMENT + 1).map(|starts| starts[0]..starts[FRAGMENT]);
                fragments.filter(|fragment| self.tells(fragment.clone())).collect()
            }
            Kind::Prose => {
                let letters: Vec<_> = self.telling(all.clone()).collect();
                return letters.windows(PASSAGE).map(|letters| letters[0]..letters[PASSAGE - 1] + 1).collect();
            }
            Kind::Keyword | Kind::Short => Vec::new(),
        };
        if stretches.is_empty() {
            stretches.push(all);
        }
        stretches
    }

    pub(super) fn lines(&self) -> &[Range<usize>] {
        &self.lines
    }

    /// The first line that lies within `part`.
    pub(super) fn line_within(&self, part: &Range<usize>) -> Option<&Range<usize>> {
        self.lines.get(self.lines.partition_point(|line| line.start < part.start)).filter(|line| line.end <= part.end)
    }

    /// Whether `part` gives the value away, wherever it stands.
    pub(super) fn is_enough(&self, part: Range<usize>) -> bool {
        match self.kind {
            Kind::Prose => part.len() >= PASSAGE && self.telling(part).nth(PASSAGE - 1).is_some(),
            _ => part.clone().filter(|&at| self.counts(at)).nth(FRAGMENT - 1).is_some() && self.tells(part),
        }
    }

    /// Whether `part` has enough that is neither public nor monotonous.
    pub(super) fn tells(&self, part: Range<usize>) -> bool {
        self.telling(part).nth(TELLING - 1).is_some()
    }

    pub(super) fn is_dull(&self, part: Range<usize>) -> bool {
        let dull = self.dull.get(self.dull.partition_point(|dull| dull.end <= part.start));
        dull.is_some_and(|dull| dull.start <= part.start && part.end <= dull.end)
    }

    /// How often `part` does what words and numbers seldom do. Text that is not the secret does not share such parts.
    pub(super) fn surprises(&self, part: Range<usize>) -> usize {
        let (mut consonants, mut lower, mut digits, mut last) = (0, 0, 0, b' ');
        let surprising = |&&byte: &&u8| {
            let hump = byte.is_ascii_uppercase() && matches!(lower, 1 | 2);
            let mixed = byte.is_ascii_digit() && last.is_ascii_alphabetic() || byte.is_ascii_alphabetic() && digits > 0;
            let consonant = byte.is_ascii_alphabetic() && !b"aeiouy".contains(&byte.to_ascii_lowercase());
            consonants = if consonant { consonants + 1 } else { 0 };
            lower = if byte.is_ascii_lowercase() { lower + 1 } else { 0 };
            digits = if byte.is_ascii_digit() { digits + 1 } else { 0 };
            last = byte;
            hump || mixed || consonants > 3 || digits > 11
        };
        self.bytes[part].iter().filter(surprising).count()
    }

    fn telling(&self, part: Range<usize>) -> impl Iterator<Item = usize> {
        let mut dull = &self.dull[self.dull.partition_point(|dull| dull.end <= part.start)..];
        part.filter(move |&at| {
            dull = &dull[usize::from(dull.first().is_some_and(|dull| dull.end <= at))..];
            self.counts(at) && dull.first().is_none_or(|dull| at < dull.start)
        })
    }

    /// Whether something that adds to the length of a part starts at `at`.
    fn counts(&self, at: usize) -> bool {
        match self.kind {
            // An ideograph or a syllable says as much as three letters, so each of its three bytes counts.
            Kind::Prose => match (at.saturating_sub(2)..=at).rfind(|&at| starts_char(self.bytes[at])) {
                Some(start) => char_at(&self.bytes, start)
                    .is_some_and(|letter| is_letter(letter) && (start == at || letter >= '\u{3400}')),
                None => false,
            },
            _ => !self.is_utf8 || starts_char(self.bytes[at]),
        }
    }

    /// Lines from their first letter to their last, or all of a text that is too short to have a passage.
    fn prose_lines(&self) -> Box<[Range<usize>]> {
        let letters = |part: Range<usize>| {
            let (first, last) = (part.clone().find(|&at| self.counts(at))?, part.clone().rfind(|&at| self.counts(at))?);
            let last = (first..=last).rfind(|&at| starts_char(self.bytes[at]))?;
            Some(first..last + char_at(&self.bytes, last)?.len_utf8())
        };
        let has = |part: &Range<usize>, count: usize| self.telling(part.clone()).nth(count - 1).is_some();
        let lines: Box<[_]> = lines(&self.bytes).filter(|line| has(line, LINE)).filter_map(letters).collect();
        let all = 0..self.bytes.len();
        if lines.is_empty() && all.len() >= SHORTEST_TOKEN && has(&all, NOTE) {
            return letters(all).into_iter().collect();
        }
        lines
    }
}

fn trim_text(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii()
}

/// Each line, without the space around it.
fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    text.split(|&byte| byte == b'\n').scan(0, |next, line| {
        let start = *next + line.len() - line.trim_ascii_start().len();
        *next += line.len() + 1;
        Some(start..start + line.trim_ascii().len())
    })
}

/// The base64 lines of a value that has several.
fn key_lines(value: &[u8]) -> Box<[Range<usize>]> {
    if !value.trim_ascii().contains(&b'\n') {
        return Box::default();
    }
    let mut shortest = FRAGMENT;
    let is_body = |line: &Range<usize>| {
        let line = &value[line.clone()];
        let body = line.len() >= shortest
            && line.iter().all(|&byte| Radix::Base64.is_digit(byte) || byte == b'=')
            && count_letters(line) >= NOTE
            && line.iter().any(|&byte| byte != line[0]);
        // The last line of a body is what was left over.
        shortest = if body { SHORTEST_TOKEN } else { FRAGMENT };
        body
    };
    lines(value).filter(is_body).collect()
}

/// `public`, with the runs that repeat a few bytes or count upward.
fn dull(value: &[u8], public: &[Range<usize>]) -> Box<[Range<usize>]> {
    let mut dull = public.to_vec();
    for (period, rise) in [(1, 0), (1, 1), (2, 0), (3, 0), (4, 0)] {
        let mut start = 0;
        for at in period..=value.len() {
            if value.get(at) != Some(&value[at - period].wrapping_add(rise)) {
                if at - start >= period + MONOTONY {
                    dull.push(start..at);
                }
                start = at + 1 - period;
            }
        }
    }
    dull.retain(|range| !range.is_empty());
    dull.sort_unstable_by_key(|range| range.start);
    dull.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    dull.into()
}
