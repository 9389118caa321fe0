//! Searches one text as it stands: each candidate from the index is checked against its needle.

use std::ops::Range;

use super::copy::Judge;
use super::index::Candidate;
use super::letters::char_at;
use super::skeleton::Alphabet;
use super::spans::Find;
use super::tainted::{FRAGMENT, Kind, Tainted};
use super::walk::{Piece, Walk, hull};
use super::{Encoding, Matcher, Setting, words};
use crate::decode::Radix;

/// The most bytes of a needle that one gram is read from.
const WIDEST_GRAM: usize = 1024;
/// How far behind the last candidate the next one can be.
const LOOK_BACK: usize = 128;

/// Adds what `text` holds of the kinds that are `wanted` to `finds`.
pub(super) fn run(matcher: &Matcher, text: &[u8], setting: Setting, wanted: fn(Kind) -> bool, finds: &mut Vec<Find>) {
    let mut search = Search { matcher, text, setting, wanted, finds, walked: Vec::new(), pieces: Vec::new() };
    matcher.index.search(text, |candidate| search.check(&candidate));
}

struct Search<'a> {
    matcher: &'a Matcher,
    text: &'a [u8],
    setting: Setting,
    wanted: fn(Kind) -> bool,
    finds: &'a mut Vec<Find>,
    /// A long copy gives many candidates, and is walked for the first alone.
    walked: Vec<Walked>,
    pieces: Vec<Piece>,
}

struct Walked {
    text: Range<usize>,
    /// The places in [`Matcher::spelled`] that need no second look within `text`.
    places: Range<usize>,
}

impl Search<'_> {
    fn check(&mut self, candidate: &Candidate<'_>) {
        let Candidate { lane, skeleton, index, at, place } = *candidate;
        if self.walked.iter().any(|walked| walked.places.contains(&place) && walked.text.contains(&at)) {
            return;
        }
        let (needle, places) = self.matcher.needle_at(place);
        let (value, bytes) = (&self.matcher.values[needle.value], &self.matcher.spelled[places.clone()]);
        let offset = place - places.start;
        if !(self.wanted)(value.kind) {
            return;
        }
        if value.kind.is_words() {
            self.finds.extend(word(self.text, candidate, value, bytes, offset));
            return;
        }

        // Hashes can agree by chance, and do not tell which way the gram runs.
        let gram = &skeleton.padded()[index..index + lane.gram];
        let bytewise = lane.alphabet != Alphabet::Letters;
        for reversed in [false, true] {
            let mut own = lane.alphabet.symbols(&bytes[..bytes.len().min(offset + WIDEST_GRAM)], offset);
            let last = (0..gram.len()).try_fold(offset, |_, index| {
                let symbol = gram[if reversed { gram.len() - 1 - index } else { index }];
                own.next().filter(|own| own.1 == symbol).map(|own| own.0)
            });
            let Some(last) = last else { continue };
            let end = last + char_at(bytes, last).filter(|_| !bytewise).map_or(1, char::len_utf8);
            let (anchor, base64) =
                ((at, if reversed { end } else { offset }), needle.form.radix() == Some(Radix::Base64));
            let walk = Walk { text: self.text, needle: bytes, anchor, reversed, bytewise, base64 };
            let find = Judge { walk, needle, value, setting: self.setting }.copy(&mut self.pieces);
            self.remember(find.is_some(), places.clone());
            if let Some(find) = find {
                self.finds.push(find);
                return;
            }
        }
    }

    fn remember(&mut self, found: bool, places: Range<usize>) {
        let (Some(first), Some(last)) = (self.pieces.first(), self.pieces.last()) else { return };
        let (text, own) = (hull(&first.text, &last.text), hull(&first.needle, &last.needle));
        // After a short walk that failed, one from another anchor may yet succeed.
        if found || own.len() >= 4 * FRAGMENT {
            self.walked.retain(|walked| walked.text.end + LOOK_BACK > text.start && walked.text.start < text.end);
            let places = if found { places } else { places.start + own.start..places.start + own.end };
            self.walked.push(Walked { text, places });
        }
    }
}

/// The keyword or short value whose `needle` has the candidate's gram at `offset`.
fn word(text: &[u8], candidate: &Candidate<'_>, value: &Tainted, needle: &[u8], offset: usize) -> Option<Find> {
    let symbols = || candidate.lane.alphabet.symbols(needle, 0);
    let first = candidate.index.checked_sub(symbols().take_while(|&(at, _)| at < offset).count())?;
    let start = candidate.skeleton.offset(first).checked_sub(symbols().next()?.0)?;
    let length = value.bytes.len();
    let span = match value.kind {
        Kind::Short => words::short(text, start, &needle[..needle.len() - length], &value.bytes)?,
        _ => words::keyword(text, start, needle)?,
    };
    Some(Find { secret: value.id, span, part: 0..length, length, encoding: Encoding::default() })
}
