//! Judges whether what a walk found is a copy of a token or of prose, and where that copy ends.

use std::ops::Range;

use super::forms::Form;
use super::letters::{count_letters, splits_word};
use super::spans::Find;
use super::tainted::{FRAGMENT, Kind, LINE, Tainted};
use super::walk::{Cursor, Gaps, Piece, Walk, hull};
use super::{Encoding, Needle, Setting};
use crate::decode::{Layer, Radix};

/// With this many letters and surprises, a part is recognised in any case and with any punctuation.
const LOOSE_LETTERS: usize = 12;
const LOOSE_SURPRISES: usize = 4;
/// A neighbouring word does not go on with this many of a value's letters by chance.
const BEYOND_CHANCE: usize = 5;
/// The most of a neighbouring word that is given back after it went on like the value's own next word.
const LONGEST_STEM: usize = 8;

pub(super) struct Judge<'a> {
    pub(super) walk: Walk<'a>,
    pub(super) needle: &'a Needle,
    pub(super) value: &'a Tainted,
    pub(super) setting: Setting,
}

impl Judge<'_> {
    /// The copy at the walk's anchor. `pieces` is left with the last trace that was tried.
    pub(super) fn copy(&self, pieces: &mut Vec<Piece>) -> Option<Find> {
        self.walk.trace(Gaps::Any, true, pieces);
        // No stricter walk gets further.
        let part = self.part(pieces)?;
        if part.len() < self.value.bytes.len().min(FRAGMENT) / 2 {
            return None;
        }
        if self.may_be_loose(pieces, part)
            && let Some(find) = self.weigh(pieces)
        {
            return Some(find);
        }
        if self.value.kind == Kind::Prose {
            return None;
        }

        let host = self.setting == Setting::HostName;
        let any_case = host || matches!(self.needle.form.radix(), Some(Radix::Base32 | Radix::Hex));
        for separator in self.walk.separators() {
            self.walk.trace(Gaps::Each(separator), any_case, pieces);
            if let Some(find) = self.weigh(pieces) {
                return Some(find);
            }
        }
        self.walk.trace(Gaps::With(if host { '.' } else { '\n' }), any_case, pieces);
        let part = self.part(pieces)?;
        // `password` at the end of one line and `1` at the start of the next are not `password1`.
        let may_wrap = host || part.len() >= FRAGMENT || self.is_digits() || self.value.surprises(part) >= 3;
        if pieces.len() == 1 || may_wrap { self.weigh(pieces) } else { None }
    }

    /// Words are a secret only as they were written. What looks random is one however it is written.
    fn may_be_loose(&self, pieces: &[Piece], part: Range<usize>) -> bool {
        if self.value.kind == Kind::Prose || matches!(pieces, [only] if !only.recased) {
            return true;
        }
        let letters: usize = pieces.iter().map(|piece| count_letters(&self.walk.text[piece.text.clone()])).sum();
        let in_groups = || {
            let [_, inner @ .., _] = pieces else { return false };
            inner.len() >= 2
                && part.len() >= FRAGMENT
                && inner.iter().all(|piece| piece.text.len() == inner[0].text.len() && !piece.recased)
                && pieces.iter().map(|piece| piece.needle.len()).sum::<usize>() == part.len()
        };
        letters >= LOOSE_LETTERS
            && (self.is_digits() || self.value.surprises(part.clone()) >= LOOSE_SURPRISES || in_groups())
    }

    fn weigh(&self, pieces: &mut Vec<Piece>) -> Option<Find> {
        if self.needle.form.radix() == Some(Radix::Hex) {
            [false, true].into_iter().for_each(|right| self.drop_half_byte(pieces, right));
        }
        let (_, part) = self.extent(pieces)?;
        let rearranged = self.walk.reversed || self.needle.mirrored || pieces.len() > 1;
        let whole = self.value.kind == Kind::Token && part.len() == self.value.bytes.len();
        // `8, 7, 6, 5, 4, 3, 2, 1` is no copy of `12345678`.
        let enough = whole && (!rearranged || self.value.tells(part.clone())) || self.value.is_enough(part.clone());
        if !enough && self.value.line_within(&part).is_none() {
            return None;
        }
        let mut kept = pieces.clone();
        [false, true].into_iter().for_each(|right| self.drop_neighbours(&mut kept, right));
        let (span, part) = self.extent(&kept)?;
        if !enough && !self.is_lines(&kept, &span, &part) {
            return None;
        }
        let (secret, length, encoding) = (self.value.id, self.value.bytes.len(), self.encoding(&kept));
        Some(Find { secret, span, part, length, encoding })
    }

    /// Whether the copy is too short or too public to count, but for being made of whole lines.
    fn is_lines(&self, pieces: &[Piece], span: &Range<usize>, part: &Range<usize>) -> bool {
        let (text, value) = (self.walk.text, &self.value.bytes);
        let Some(line) = self.value.line_within(part) else { return false };
        if self.value.kind == Kind::Prose {
            let cut = |edge: usize, line_edge: usize, at: usize| edge == line_edge && splits_word(text, at);
            let exact = matches!(pieces, [only] if !only.recased) && !self.walk.reversed;
            return !cut(part.start, line.start, span.start)
                && !cut(part.end, line.end, span.end)
                && (exact || count_letters(&value[line.clone()]) >= LINE);
        }
        let outside = |bytes: &[u8], range: &Range<usize>| {
            [bytes.get(range.start.wrapping_sub(1)).copied(), bytes.get(range.end).copied()].into_iter().flatten()
        };
        matches!(self.needle.form, Form::Plain)
            && outside(value, part).all(|byte| byte.is_ascii_whitespace())
            && outside(text, span).all(|byte| !byte.is_ascii_alphanumeric())
    }

    fn encoding(&self, pieces: &[Piece]) -> Encoding {
        let has_case = !matches!(self.needle.form.radix(), Some(Radix::Base32 | Radix::Hex));
        let layers = [
            self.needle.mirrored.then_some(Layer::Reversed),
            self.needle.form.layer(),
            self.walk.reversed.then_some(Layer::Reversed),
            (has_case && pieces.iter().any(|piece| piece.recased)).then_some(Layer::Case),
            (pieces.len() > 1 || pieces.iter().any(|piece| piece.respaced)).then_some(Layer::Separated),
        ];
        layers.into_iter().flatten().fold(Encoding::default(), Encoding::under)
    }

    /// The part of the value that `pieces` reach across.
    fn part(&self, pieces: &[Piece]) -> Option<Range<usize>> {
        Some(self.needle.in_value(hull(&pieces.first()?.needle, &pieces.last()?.needle), self.value))
    }

    /// The copy's span in the text, and its part of the value.
    fn extent(&self, pieces: &[Piece]) -> Option<(Range<usize>, Range<usize>)> {
        let (mut span, mut part) = (hull(&pieces.first()?.text, &pieces.last()?.text), self.part(pieces)?);
        let Some(radix) = self.needle.form.radix() else { return Some((span, part)) };
        for (right, edge) in [(false, &mut span.start), (true, &mut span.end)] {
            match self.past_shared_digit(pieces, radix, right) {
                Some(at) => *edge = at,
                None if right ^ self.walk.reversed ^ self.needle.mirrored => part.end -= 1,
                None => part.start += 1,
            }
        }
        (!part.is_empty()).then_some((span, part))
    }

    fn is_digits(&self) -> bool {
        self.needle.form.radix().is_some()
    }
}

/// The edges of a copy. Each of these works on its `right` or its left end.
impl Judge<'_> {
    /// Hex digits go in pairs, and the next byte's first digit often agrees by chance.
    fn drop_half_byte(&self, pieces: &mut Vec<Piece>, right: bool) {
        if inward(pieces, right, 0).is_some_and(|edge| self.needle.form.splits_byte(self.needle_end(edge, right))) {
            self.shorten(pieces, right, 1);
        }
    }

    /// Gives back what only happens to go on like the value after a separator.
    fn drop_neighbours(&self, pieces: &mut Vec<Piece>, right: bool) {
        for _ in 0..2 {
            if let Some(edge) = inward(pieces, right, 0).filter(|_| !self.edge_belongs(pieces, right)) {
                self.shorten(pieces, right, edge.text.len());
            }
        }
        let Some(edge) = inward(pieces, right, 0).filter(|edge| !self.completes(edge, right)) else { return };
        let bytes = &self.walk.text[edge.text.clone()];
        let is_space =
            |depth: &usize| bytes[if right { bytes.len() - 1 - depth } else { *depth }].is_ascii_whitespace();
        let stem = if splits_word(self.walk.text, end(&edge.text, right)) { LONGEST_STEM } else { 0 };
        if let Some(space) = (0..bytes.len().min(stem + 1)).find(is_space)
            && let Some(length) = (space..bytes.len()).find(|depth| !is_space(depth))
            && edge.text.len() == edge.needle.len()
        {
            self.shorten(pieces, right, length);
        }
    }

    fn edge_belongs(&self, pieces: &[Piece], right: bool) -> bool {
        let (Some(edge), Some(next)) = (inward(pieces, right, 0), inward(pieces, right, 1)) else { return true };
        let letters = count_letters(&self.walk.text[edge.text.clone()]);
        let own_word = !splits_word(self.walk.text, end(&edge.text, right));
        let chopped = pieces.len() > 2 && next.text.len() <= LONGEST_STEM;
        let wrapped = self.gap(pieces, right).contains(&b'\n');
        let inner = if right { &pieces[..pieces.len() - 1] } else { &pieces[1..] };
        let in_step = chopped && self.gap(inner, right) == self.gap(pieces, right);
        let leads_on = self.is_digits() && (wrapped || chopped) || own_word && (letters > 0 || wrapped);
        if self.completes(edge, right) && (in_step || leads_on) {
            return true;
        }
        let is_bulk = edge.text.len() > LONGEST_STEM || pieces.len() == 2 && edge.text.len() >= next.text.len();
        is_bulk || letters >= BEYOND_CHANCE || own_word && (chopped || letters >= 3)
    }

    /// Where the copy ends, with the digit that its outermost byte shares with the next, and with any padding.
    /// Gives nothing if that digit shows the byte to be another.
    fn past_shared_digit(&self, pieces: &[Piece], radix: Radix, right: bool) -> Option<usize> {
        let edge = inward(pieces, right, 0)?;
        let mut cursor = Cursor { bytes: self.walk.text, at: end(&edge.text, right), forward: right, bytewise: true };
        let (cut, onward) = (self.needle_end(edge, right), right != self.walk.reversed);
        if !self.needle.form.splits_byte(cut) {
            return Some(cursor.at);
        }
        let chopped = inward(pieces, right, 1).is_some_and(|next| edge.text.len() >= next.text.len());
        let mut gaps = vec![&b""[..]];
        if chopped {
            gaps.insert(usize::from(edge.text.len() > 1), self.gap(pieces, right));
        }
        if self.completes(edge, right) {
            gaps.extend([&b"\n"[..], b"\r\n"]);
        }
        let mut take = |fits: &dyn Fn(u8) -> bool| {
            gaps.iter().find_map(|gap| {
                let mut ahead = cursor;
                let byte = ahead.skip(gap).then(|| ahead.byte())?.filter(|&byte| fits(byte))?;
                ahead.next();
                cursor = ahead;
                Some(byte)
            })
        };
        let agrees = |digit: u8| {
            let mut cases = [digit, digit.to_ascii_uppercase(), digit.to_ascii_lowercase()].into_iter();
            let any_case = pieces.iter().any(|piece| piece.recased);
            let fits = |digit| radix.digit(digit).is_some_and(|digit| self.shares(radix, digit, cut, onward));
            if any_case { cases.any(fits) } else { fits(digit) }
        };
        // Some separators are digits too, so a digit that agrees is looked for first.
        if take(&agrees).is_none() && take(&|byte| radix.is_digit(byte)).is_some() {
            return None;
        }
        if onward {
            (0..6).map_while(|_| take(&|byte| byte == b'=')).count();
        }
        Some(cursor.at)
    }

    /// Whether `digit`, after or before `cut` in the needle, has the rest of the byte that the cut splits.
    fn shares(&self, radix: Radix, digit: u8, cut: usize, onward: bool) -> bool {
        let bit = self.needle.form.bit(cut);
        let byte = self.value.bytes[self.needle.mirror(bit / 8..bit / 8 + 1, self.value).start];
        // The byte stands in the middle of three.
        let shift = 16 - bit % 8 - if onward { radix.bits() } else { 0 };
        let mask = ((1 << radix.bits()) - 1) << shift & 0xff00;
        (u32::from(digit) << shift ^ u32::from(byte) << 8) & mask == 0
    }

    /// What stands between the outermost piece and the next.
    fn gap(&self, pieces: &[Piece], right: bool) -> &[u8] {
        let pair = if right { pieces.last_chunk() } else { pieces.first_chunk() };
        pair.map_or(&[], |[before, after]| &self.walk.text[before.text.end..after.text.start])
    }

    fn completes(&self, edge: &Piece, right: bool) -> bool {
        [0, self.walk.needle.len()].contains(&self.needle_end(edge, right))
    }

    fn needle_end(&self, edge: &Piece, right: bool) -> usize {
        end(&edge.needle, right != self.walk.reversed)
    }

    fn shorten(&self, pieces: &mut Vec<Piece>, right: bool, length: usize) {
        let index = if right { pieces.len() - 1 } else { 0 };
        let edge = &mut pieces[index];
        if length >= edge.text.len().min(edge.needle.len()) {
            pieces.remove(index);
            return;
        }
        for (range, at_end) in [(&mut edge.text, right), (&mut edge.needle, right != self.walk.reversed)] {
            *range = if at_end { range.start..range.end - length } else { range.start + length..range.end };
        }
    }
}

/// The piece that is `depth` pieces from an end.
fn inward(pieces: &[Piece], right: bool, depth: usize) -> Option<&Piece> {
    pieces.get(if right { pieces.len().checked_sub(depth + 1)? } else { depth })
}

fn end(range: &Range<usize>, right: bool) -> usize {
    if right { range.end } else { range.start }
}
