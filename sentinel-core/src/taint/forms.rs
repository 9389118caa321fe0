//! The ways of writing a value that are looked for directly, without decoding the text.

use std::ops::Range;

use data_encoding::{BASE32_NOPAD, BASE64_NOPAD, HEXLOWER, HEXUPPER};

use super::letters::starts_char;
use crate::decode::{Layer, Radix, View};

/// How a needle's bytes stand for its value's.
pub(super) enum Form {
    Plain,
    /// The digits that only the value's bits decide, of which the first starts at bit `skipped`.
    Digits {
        radix: Radix,
        skipped: u8,
    },
    /// Characters of varying width.
    Spelled(Box<Spelling>),
}

pub(super) struct Spelling {
    layer: Layer,
    /// For each offset in the value, its offset in the needle.
    offsets: Box<[u32]>,
}

/// The forms of a token. The byte before a value shifts its base64 and base32, so each shift is a form.
pub(super) fn of(value: &[u8]) -> impl Iterator<Item = (Form, Vec<u8>)> {
    let shifted = Radix::ALL.into_iter().flat_map(|radix| (0..radix.group_bytes()).map(move |shift| (radix, shift)));
    [(Form::Plain, value.to_vec())].into_iter().chain(shifted.map(|(radix, shift)| digits(value, radix, shift)))
}

/// The forms of a token in which some characters are written differently, where that makes a difference.
pub(super) fn spellings(value: &[u8]) -> impl Iterator<Item = (Form, Vec<u8>)> {
    // What libraries leave as it is: RFC 3986 and forms, then Python, then JavaScript.
    let percent = ["", " ", "/", "!'()*"].map(|spared| {
        let differs = spared.is_empty() || spared.bytes().any(|byte| value.contains(&byte));
        let write = |character: &[u8], out: &mut Vec<u8>| character.iter().for_each(|&byte| percent(byte, spared, out));
        differs.then(|| spell(value, Layer::Percent, write))?
    });
    let json = spell(value, Layer::Escapes, |character, out| match character {
        b"\n" => out.extend(b"\\n"),
        b"\r" => out.extend(b"\\r"),
        b"\t" => out.extend(b"\\t"),
        [byte @ (b'"' | b'\\')] => out.extend([b'\\', *byte]),
        [byte @ b' '..=b'~'] => out.push(*byte),
        _ => utf16(character).for_each(|unit| out.extend(format!("\\u{unit:04x}").bytes())),
    });
    // In ASCII, UTF-16 is only a NUL after each character.
    let wide = (!value.is_ascii())
        .then(|| spell(value, Layer::Utf16, |character, out| out.extend(utf16(character).flat_map(u16::to_le_bytes))));
    percent.into_iter().chain([json, wide.flatten(), unescaped(value)]).flatten()
}

fn percent(byte: u8, spared: &str, out: &mut Vec<u8>) {
    if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || spared.as_bytes().contains(&byte) {
        out.push(if byte == b' ' { b'+' } else { byte });
    } else {
        out.push(b'%');
        out.extend(HEXUPPER.encode(&[byte]).bytes());
    }
}

fn digits(value: &[u8], radix: Radix, shift: usize) -> (Form, Vec<u8>) {
    let encoding = match radix {
        Radix::Base64 => &BASE64_NOPAD,
        Radix::Base32 => &BASE32_NOPAD,
        Radix::Hex => &HEXLOWER,
    };
    let mut digits = encoding.encode(&[&[0; 4][..shift], value].concat()).into_bytes();
    let first = (8 * shift).div_ceil(radix.bits());
    digits.truncate(8 * (shift + value.len()) / radix.bits());
    digits.drain(..first.min(digits.len()));
    (Form::Digits { radix, skipped: (first * radix.bits() - 8 * shift) as u8 }, digits)
}

fn spell(value: &[u8], layer: Layer, write: impl Fn(&[u8], &mut Vec<u8>)) -> Option<(Form, Vec<u8>)> {
    let (mut needle, mut offsets) = (Vec::with_capacity(value.len()), Vec::with_capacity(value.len() + 1));
    let is_text = str::from_utf8(value).is_ok();
    for character in value.chunk_by(|_, &next| is_text && !starts_char(next)) {
        offsets.resize(offsets.len() + character.len(), needle.len() as u32);
        write(character, &mut needle);
    }
    offsets.push(needle.len() as u32);
    (needle != value).then(|| (Form::Spelled(Box::new(Spelling { layer, offsets: offsets.into() })), needle))
}

/// A byte that is no character counts as Latin-1.
fn utf16(character: &[u8]) -> impl Iterator<Item = u16> {
    let text = str::from_utf8(character);
    text.unwrap_or_default().encode_utf16().chain(text.is_err().then(|| character[0].into()))
}

/// What is read from JSON that a value with backslashes was pasted into, unescaped.
fn unescaped(value: &[u8]) -> Option<(Form, Vec<u8>)> {
    let view = Some(View::unescaped(value)).filter(|view| view.text() != value)?;
    let mut origins: Vec<_> = (0..view.text().len()).map(|at| at..at + 1).collect();
    view.locate(&mut origins);
    let offsets =
        (0..=value.len()).map(|offset| origins.partition_point(|origin| origin.end <= offset) as u32).collect();
    Some((Form::Spelled(Box::new(Spelling { layer: Layer::Escapes, offsets })), view.text().to_vec()))
}

impl Form {
    pub(super) fn layer(&self) -> Option<Layer> {
        match self {
            Self::Plain => None,
            Self::Digits { radix, .. } => Some(radix.layer()),
            Self::Spelled(spelling) => Some(spelling.layer),
        }
    }

    pub(super) fn radix(&self) -> Option<Radix> {
        match self {
            Self::Digits { radix, .. } => Some(*radix),
            _ => None,
        }
    }

    /// The part of the needle that `part` of the value decides alone.
    pub(super) fn in_needle(&self, part: Range<usize>) -> Range<usize> {
        match self {
            Self::Plain => part,
            Self::Digits { radix, skipped } => {
                let bit = |offset: usize| (8 * offset).saturating_sub(usize::from(*skipped));
                bit(part.start).div_ceil(radix.bits())..bit(part.end) / radix.bits()
            }
            Self::Spelled(spelling) => spelling.offsets[part.start] as usize..spelling.offsets[part.end] as usize,
        }
    }

    /// The part of the value that `part` of the needle tells of.
    pub(super) fn in_value(&self, part: Range<usize>) -> Range<usize> {
        match self {
            Self::Plain => part,
            Self::Digits { .. } => self.bit(part.start) / 8..self.bit(part.end).div_ceil(8),
            Self::Spelled(spelling) => {
                let start = spelling.offsets.partition_point(|&offset| (offset as usize) < part.start);
                start..start.max(spelling.offsets.partition_point(|&offset| offset as usize <= part.end) - 1)
            }
        }
    }

    /// Whether a cut of the needle at `at` falls inside a byte of the value.
    pub(super) fn splits_byte(&self, at: usize) -> bool {
        !self.bit(at).is_multiple_of(8)
    }

    /// The bit of the value at which the digit at `at` starts.
    pub(super) fn bit(&self, at: usize) -> usize {
        match self {
            Self::Digits { radix, skipped } => usize::from(*skipped) + at * radix.bits(),
            _ => 0,
        }
    }
}
