//! Runs of base64, base32 or hex that hold text. A run that holds anything else, such as a picture, is not decoded.
//!
//! A library would want to be told where a run starts and ends. Here that is the question, so digits are read one by one.

use std::iter;
use std::ops::Range;

use super::{Layer, Reader, Show};

/// A run goes on after a line break if it has this many digits before it.
const NARROWEST_WRAP: usize = 32;
const DEEPEST_INDENT: usize = 32;
/// Text amid other bytes must be this long, since short stretches arise by chance.
const SHORTEST_ISLAND: usize = 16;
const NO_DIGIT: u8 = u8::MAX;

static DIGITS: [[u8; 256]; 3] = [
    digits(&[
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
    ]),
    digits(&[b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"abcdefghijklmnopqrstuvwxyz234567"]),
    digits(&[b"0123456789ABCDEF", b"0123456789abcdef"]),
];

const fn digits(alphabets: &[&[u8]; 2]) -> [u8; 256] {
    let mut table = [NO_DIGIT; 256];
    let mut value = 0;
    while value < alphabets[0].len() {
        table[alphabets[0][value] as usize] = value as u8;
        table[alphabets[1][value] as usize] = value as u8;
        value += 1;
    }
    table
}

/// An encoding that writes a fixed number of bits with each digit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Radix {
    Base64,
    Base32,
    Hex,
}

impl Radix {
    pub(crate) const ALL: [Self; 3] = [Self::Base64, Self::Base32, Self::Hex];

    pub(crate) fn layer(self) -> Layer {
        [Layer::Base64, Layer::Base32, Layer::Hex][self as usize]
    }

    /// Bits in a digit.
    pub(crate) fn bits(self) -> usize {
        6 - self as usize
    }

    /// After how many bytes a digit and a byte start together again.
    pub(crate) fn group_bytes(self) -> usize {
        [3, 5, 1][self as usize]
    }

    pub(crate) fn digit(self, byte: u8) -> Option<u8> {
        Some(DIGITS[self as usize][usize::from(byte)]).filter(|&value| value != NO_DIGIT)
    }

    pub(crate) fn is_digit(self, byte: u8) -> bool {
        self.digit(byte).is_some()
    }

    pub(super) fn are_digits(self, bytes: &[u8]) -> bool {
        bytes.iter().fold(0, |all, &byte| all | DIGITS[self as usize][usize::from(byte)]) != NO_DIGIT
    }

    /// Whether `byte` can be digit number `index` of encoded ASCII text.
    pub(super) fn fits_ascii(self, index: usize, byte: u8) -> bool {
        let Some(digit) = self.digit(byte) else { return false };
        // The digit's place within the two bytes that it may touch.
        let shift = 16 - self.bits() - index * self.bits() % 8;
        let mask = ((1u16 << self.bits()) - 1) << shift;
        iter::zip(mask.to_be_bytes(), (u16::from(digit) << shift).to_be_bytes())
            .all(|(mask, bits)| (0..0x80).any(|byte| is_ascii_text(byte) && byte & mask == bits))
    }

    /// The bytes of the run that starts at `at`, each with the digits that it came from.
    pub(super) fn bytes(self, text: &[u8], at: usize) -> Bytes<'_> {
        Bytes { radix: self, text, at, last: at, held: 0, count: 0 }
    }

    fn after_wrap(self, text: &[u8], at: usize) -> Option<usize> {
        let rest = text[at..].strip_prefix(b"\n").or_else(|| text[at..].strip_prefix(b"\r\n"))?;
        let line = &text[at.checked_sub(NARROWEST_WRAP)?..at];
        let indent = rest.iter().take(DEEPEST_INDENT).take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        self.are_digits(line).then_some(text.len() - rest.len() + indent)
    }

    /// How many bytes of UTF-8 text the run at `start` begins with, and where they end.
    fn text_from(self, text: &[u8], start: usize) -> (usize, usize) {
        let mut found = (0, start);
        let mut owed = 0;
        for (index, (byte, from)) in self.bytes(text, start).enumerate() {
            owed = match (owed, byte) {
                (0, _) if is_ascii_text(byte) => 0,
                (0, 0xc2..=0xf4) => byte.leading_ones() - 1,
                (1.., 0x80..=0xbf) => owed - 1,
                _ => break,
            };
            if owed == 0 {
                found = (index + 1, from.end);
            }
        }
        found
    }

    /// Where the group of digits before `at` starts, if it is ASCII text.
    fn text_group_before(self, text: &[u8], at: usize) -> Option<usize> {
        let places = (at.saturating_sub(DEEPEST_INDENT + 10)..at).rev();
        let start =
            places.filter(|&at| !text[at].is_ascii_whitespace()).nth(self.group_bytes() * 8 / self.bits() - 1)?;
        let mut bytes = self.bytes(text, start).take_while(|(byte, _)| is_ascii_text(*byte));
        // One byte more shows that the group leads on to `at`.
        bytes.nth(self.group_bytes()).map(|_| start)
    }
}

/// Reads a run.
pub(super) struct Bytes<'a> {
    radix: Radix,
    text: &'a [u8],
    at: usize,
    /// Where the digit stands that `count` bits in `held` are left from.
    last: usize,
    held: u32,
    count: usize,
}

impl Iterator for Bytes<'_> {
    type Item = (u8, Range<usize>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Self { radix, text, .. } = *self;
        let mut start = if self.count > 0 { self.last } else { usize::MAX };
        while self.count < 8 {
            let Some(digit) = radix.digit(*text.get(self.at)?) else {
                self.at = radix.after_wrap(text, self.at)?;
                continue;
            };
            self.held = self.held << radix.bits() | u32::from(digit);
            (self.count, self.last, start) = (self.count + radix.bits(), self.at, start.min(self.at));
            self.at += 1;
        }
        self.count -= 8;
        let mut end = self.at;
        while text.get(end) == Some(&b'=') && self.count > 0 && end < self.at + 6 {
            end += 1;
        }
        Some(((self.held >> self.count) as u8, start..end))
    }
}

/// NUL counts, for UTF-16.
fn is_ascii_text(byte: u8) -> bool {
    matches!(byte, 0 | b'\t' | b'\n' | b'\r' | b' '..=b'~')
}

/// Follows up signs of a run, and reads no digit twice.
#[derive(Default)]
pub(super) struct Finder {
    done: [usize; 3],
}

impl Finder {
    pub(super) fn look(&mut self, text: &[u8], radix: Radix, sign: Range<usize>, show: &mut impl Show) {
        let done = &mut self.done[radix as usize];
        if sign.end <= *done {
            return;
        }
        let (length, end) = radix.text_from(text, sign.start);
        if length < 6 && !(length >= 4 && text[end - 1] == b'=') {
            return;
        }
        let groups = iter::successors(Some(sign.start), |&at| radix.text_group_before(text, at));
        let (earlier, start) = groups.take(SHORTEST_ISLAND).enumerate().last().unwrap_or((0, sign.start));
        let ends_run = !text.get(end).is_some_and(|&byte| radix.is_digit(byte));
        if ends_run || length + earlier * radix.group_bytes() >= SHORTEST_ISLAND || text[end - 1] == b'=' {
            *done = end;
            show(Reader::Run(radix), start..end);
        }
    }
}
