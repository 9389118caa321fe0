//! Follows a needle through a text, both ways from a place where they agree.

use std::ops::Range;

use super::letters::{char_at, char_before, fold, is_letter};

/// The most characters that may stand between two of a needle's.
const WIDEST_GAP: usize = 64;
/// The most punctuation in a row that may be missing from the text.
const MOST_LOST: usize = 100;

/// A needle laid against a text.
#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    pub(super) text: &'a [u8],
    pub(super) needle: &'a [u8],
    /// An offset in each, before a character of the text that they share.
    pub(super) anchor: (usize, usize),
    /// Whether the needle runs from right to left.
    pub(super) reversed: bool,
    /// Whether each byte is a character.
    pub(super) bytewise: bool,
    /// Whether `-` and `_` may stand for `+` and `/`.
    pub(super) base64: bool,
}

/// What may stand between a needle's characters. Letters and digits never may.
#[derive(Clone, Copy)]
pub(super) enum Gaps<'a> {
    /// Anything, and the needle's own punctuation may be missing.
    Any,
    /// Gaps that hold this character.
    With(char),
    /// These bytes, after every character.
    Each(&'a [u8]),
}

/// A stretch where text and needle agree without a gap.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) text: Range<usize>,
    pub(super) needle: Range<usize>,
    pub(super) recased: bool,
    /// Whether a space was written another way.
    pub(super) respaced: bool,
}

impl Walk<'_> {
    /// Fills `pieces`, in the order of the text.
    pub(super) fn trace(&self, gaps: Gaps<'_>, any_case: bool, pieces: &mut Vec<Piece>) {
        pieces.clear();
        self.follow(false, gaps, any_case, pieces);
        pieces.reverse();
        self.follow(true, gaps, any_case, pieces);
    }

    /// The bytes after the anchor's character that could be a separator.
    pub(super) fn separators(&self) -> impl Iterator<Item = &[u8]> {
        let mut cursor = Cursor { bytes: self.text, at: self.anchor.0, forward: true, bytewise: self.bytewise };
        cursor.next();
        let start = cursor.at;
        (0..8).map_while(move |_| cursor.next().filter(|&c| !is_letter(c)).map(|_| &self.text[start..cursor.at]))
    }

    fn follow(&self, forward: bool, gaps: Gaps<'_>, any_case: bool, pieces: &mut Vec<Piece>) {
        let bytewise = self.bytewise;
        let mut text = Cursor { bytes: self.text, at: self.anchor.0, forward, bytewise };
        let mut needle = Cursor { bytes: self.needle, at: self.anchor.1, forward: forward != self.reversed, bytewise };
        let mut lost = 0;
        loop {
            let needle_from = needle.at;
            let Some(wanted) = needle.next() else { return };
            let mut ahead = text;
            if let Gaps::Each(separator) = gaps
                && (!forward || text.at != self.anchor.0)
                && !ahead.skip(separator)
            {
                return;
            }
            let Some((text_from, found)) = self.seek(&mut ahead, wanted, gaps, any_case) else {
                lost += 1;
                if matches!(gaps, Gaps::Any) && !is_letter(wanted) && lost <= MOST_LOST {
                    continue;
                }
                return;
            };
            (text, lost) = (ahead, 0);
            if !matches!(gaps, Gaps::Each(_)) {
                text.pass_shared_ascii(&mut needle);
            }
            let piece = Piece {
                text: text_from.min(text.at)..text_from.max(text.at),
                needle: needle_from.min(needle.at)..needle_from.max(needle.at),
                recased: found != wanted && is_letter(found),
                respaced: found != wanted && !is_letter(found) && !self.base64,
            };
            if !pieces.last_mut().is_some_and(|last| last.join(&piece)) {
                pieces.push(piece);
            }
        }
    }

    /// Moves `text` past a gap and `wanted`. Gives where the gap ended, and the character as the text has it.
    fn seek(&self, text: &mut Cursor<'_>, wanted: char, gaps: Gaps<'_>, any_case: bool) -> Option<(usize, char)> {
        let mut allowed = matches!(gaps, Gaps::Any);
        for skipped in 0..=WIDEST_GAP {
            let (from, found) = (text.at, text.next()?);
            let alike = match (wanted, found) {
                ('+', '-') | ('/', '_') => self.base64,
                (' ', '+' | '\n') | ('+', ' ') => !self.base64,
                _ => found == wanted || any_case && fold(found) == fold(wanted),
            };
            if alike && (skipped == 0 || allowed) {
                return Some((from, found));
            }
            match gaps {
                _ if is_letter(found) => break,
                Gaps::Each(_) => break,
                Gaps::With(needed) => allowed |= found == needed,
                Gaps::Any => {}
            }
        }
        None
    }
}

impl Piece {
    /// Takes in `other` if it goes on where this ends, in the text and in the needle.
    fn join(&mut self, other: &Self) -> bool {
        let touch = |a: &Range<usize>, b: &Range<usize>| a.end == b.start || b.end == a.start;
        let joins = touch(&self.text, &other.text) && touch(&self.needle, &other.needle);
        if joins {
            self.text = hull(&self.text, &other.text);
            self.needle = hull(&self.needle, &other.needle);
            self.recased |= other.recased;
            self.respaced |= other.respaced;
        }
        joins
    }
}

/// The shortest range that holds both.
pub(super) fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// Reads characters in either direction.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) at: usize,
    pub(super) forward: bool,
    pub(super) bytewise: bool,
}

impl Cursor<'_> {
    /// A byte that is no character is read as one of the private use area, which is no letter.
    pub(super) fn next(&mut self) -> Option<char> {
        let byte = self.byte()?;
        let character = match self.forward {
            _ if byte.is_ascii() => Some(byte.into()),
            _ if self.bytewise => None,
            true => char_at(self.bytes, self.at),
            false => char_before(self.bytes, self.at),
        };
        self.advance(character.map_or(1, char::len_utf8));
        character.or_else(|| char::from_u32(0xf700 + u32::from(byte)))
    }

    /// Moves past `bytes` if they come next.
    pub(super) fn skip(&mut self, bytes: &[u8]) -> bool {
        let (before, after) = self.bytes.split_at(self.at);
        let there = if self.forward { after.starts_with(bytes) } else { before.ends_with(bytes) };
        self.advance(if there { bytes.len() } else { 0 });
        there
    }

    pub(super) fn byte(&self) -> Option<u8> {
        self.bytes.get(self.at.wrapping_sub(usize::from(!self.forward))).copied()
    }

    fn pass_shared_ascii(&mut self, other: &mut Self) {
        while self.byte().is_some_and(|byte| byte.is_ascii() && other.byte() == Some(byte)) {
            self.advance(1);
            other.advance(1);
        }
    }

    fn advance(&mut self, length: usize) {
        self.at = if self.forward { self.at + length } else { self.at - length };
    }
}
