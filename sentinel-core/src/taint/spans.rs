//! Turns what was found in each layer into matches that can be replaced safely.

use std::cmp::Reverse;
use std::ops::Range;

use super::letters::char_at;
use super::{Encoding, Match};
use crate::decode::Escape;
use crate::secret::SecretId;

const CHANCE_OVERHANG: usize = 4;

/// One sighting of a value. Several may tell of the same copy.
pub(super) struct Find {
    pub(super) secret: SecretId,
    pub(super) span: Range<usize>,
    /// Which bytes of the value it holds, out of `length`.
    pub(super) part: Range<usize>,
    pub(super) length: usize,
    pub(super) encoding: Encoding,
}

impl Match {
    /// Widens the span to take in any escape or character that it would cut.
    pub(super) fn keep_units_whole(&mut self, text: &[u8]) {
        // A value as it stands may end in a backslash or follow a percent sign. Had those been escapes, decoding
        // would have found it again, with all of them.
        let exact = self.encoding.is_plain() && self.whole;
        let cuts =
            [(Escape::Backslash, false), (Escape::Backslash, true), (Escape::Percent, false), (Escape::Percent, true)];
        for &(escape, at_end) in if exact { &cuts[..1] } else { &cuts } {
            if let Some(unit) = escape.around(text, if at_end { self.span.end } else { self.span.start }) {
                self.widen(unit);
                if exact {
                    self.encoding = self.encoding.under(escape.layer());
                }
            }
        }
        for at in [self.span.start, self.span.end] {
            let mut near = (at.saturating_sub(3)..at).filter_map(|at| Some(at..at + char_at(text, at)?.len_utf8()));
            if let Some(character) = near.find(|character| character.end > at) {
                self.widen(character);
            }
        }
    }

    /// Gives back the quote that ends a JSON string, when it happens to be the value's next character too.
    pub(super) fn keep_within_string(&mut self, json: &[u8]) {
        let is_quote = |at: &usize| json[*at] == b'"' && !Escape::is_escaped(json, *at);
        if self.span.clone().filter(is_quote).count() % 2 == 0 {
            return;
        }
        let is_mark = |at: &usize| !json[*at].is_ascii_alphanumeric();
        let last = self.span.clone().rev().take_while(is_mark).find(is_quote).filter(|&at| at > self.span.start);
        let first = self.span.clone().take_while(is_mark).find(is_quote).filter(|&at| at + 1 < self.span.end);
        self.span = match (last, first) {
            (Some(quote), _) => self.span.start..quote,
            (None, Some(quote)) => quote + 1..self.span.end,
            (None, None) => return,
        };
        self.whole = false;
    }

    fn widen(&mut self, unit: Range<usize>) {
        self.span = super::walk::hull(&self.span, &unit);
    }
}

/// Joins each secret's overlapping finds.
pub(super) fn join(mut finds: Vec<Find>) -> Vec<Match> {
    finds.sort_by_key(|find| (find.secret, find.span.start));
    let mut matches = Vec::new();
    let mut rest = &mut finds[..];
    while let [first, ..] = rest {
        let (secret, mut span) = (first.secret, first.span.clone());
        let overlaps = |find: &&Find| {
            let overlaps = find.secret == secret && find.span.start < span.end;
            span.end = span.end.max(if overlaps { find.span.end } else { 0 });
            overlaps
        };
        let count = 1 + rest[1..].iter().take_while(overlaps).count();
        let (copy, later) = rest.split_at_mut(count);
        matches.push(as_one(copy, span));
        rest = later;
    }
    matches
}

/// Sorts `matches`, and drops those that lie within a whole copy of another secret.
pub(super) fn drop_covered(matches: &mut Vec<Match>) {
    matches.sort_by_key(|found| (found.span.start, Reverse(found.span.end), !found.whole, found.encoding.depth()));
    let mut covered = 0;
    matches.retain(|found| {
        let stands_out = found.span.end > covered;
        if stands_out && found.whole {
            covered = found.span.end;
        }
        stands_out
    });
}

fn as_one(finds: &mut [Find], mut span: Range<usize>) -> Match {
    // A value's edge and its neighbour may read as an escape by chance, as `73x\` does backwards.
    let is_whole = |find: &Find| find.part.len() == find.length;
    let is_misread = |find: &Find| !is_whole(find) && !find.encoding.is_plain();
    if let Some(exact) = finds.iter().find(|find| is_whole(find) && find.encoding.is_plain())
        && span.len() <= exact.span.len() + CHANCE_OVERHANG
        && finds.iter().all(|find| find.span == exact.span || is_misread(find))
    {
        span = exact.span.clone();
    }
    finds.sort_by_key(|find| find.part.start);
    let reached = finds.iter().fold(0, |end, find| if find.part.start <= end { end.max(find.part.end) } else { end });
    // The simplest account of all of the span. A plain piece of a longer copy says nothing of how that is written.
    let best = finds.iter().max_by_key(|find| {
        let all = find.span == span;
        (all || !find.encoding.is_plain(), find.part.len(), all, Reverse(find.encoding.depth()))
    });
    let encoding = best.map(|find| find.encoding).unwrap_or_default();
    Match { secret: finds[0].secret, span, whole: reached == finds[0].length, encoding }
}
