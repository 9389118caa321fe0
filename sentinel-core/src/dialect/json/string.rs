//! The escapes of JSON strings, a byte at a time, since a stream can stop anywhere in one.
//!
//! JavaScript cuts text between the halves of a surrogate pair. A lone half is kept as the three bytes of WTF-8.

use std::borrow::Cow;

use memchr::memchr;

const SHORT_ESCAPES: [(u8, u8); 7] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'b', 8), (b'f', 12)];

/// Reads the inside of a string.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reader {
    state: State,
    high_half: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Plain,
    Backslash,
    Hex(u8, u32),
}

/// What a byte does to a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Inside,
    Closed,
    /// JSON does not allow it here. It was passed on as text.
    Broken,
}

impl Reader {
    /// Reads `byte`, and gives `emit` the text that it completes.
    pub(crate) fn read(&mut self, byte: u8, emit: &mut impl FnMut(u8)) -> Step {
        let state = std::mem::take(&mut self.state);
        match (state, byte, char::from(byte).to_digit(16)) {
            (State::Plain, b'\\', _) => self.state = State::Backslash,
            (State::Backslash, b'u', _) => self.state = State::Hex(0, 0),
            (State::Hex(3, unit), _, Some(digit)) => self.code_unit(unit << 4 | digit, emit),
            (State::Hex(count, unit), _, Some(digit)) => self.state = State::Hex(count + 1, unit << 4 | digit),
            _ => {
                self.flush(emit);
                let short = || SHORT_ESCAPES.iter().chain(&[(b'/', b'/')]).find(|(letter, _)| *letter == byte);
                match state {
                    State::Plain if byte == b'"' => return Step::Closed,
                    State::Plain if byte >= b' ' => emit(byte),
                    State::Backslash if let Some(&(_, meant)) = short() => emit(meant),
                    _ => {
                        if state != State::Plain {
                            emit(b'\\');
                        }
                        emit(byte);
                        return Step::Broken;
                    }
                }
            }
        }
        Step::Inside
    }

    /// Whether an escape has begun and not ended.
    pub(crate) fn in_escape(&self) -> bool {
        self.state != State::Plain
    }

    /// Whether all that was read has been passed on.
    pub(crate) fn is_settled(&self) -> bool {
        !self.in_escape() && self.high_half.is_none()
    }

    fn code_unit(&mut self, unit: u32, emit: &mut impl FnMut(u8)) {
        if let Some(high) = self.high_half.take_if(|_| (0xdc00..0xe000).contains(&unit)) {
            return code_point(0x10000 + ((high & 0x3ff) << 10 | unit & 0x3ff), emit);
        }
        self.flush(emit);
        if (0xd800..0xdc00).contains(&unit) { self.high_half = Some(unit) } else { code_point(unit, emit) }
    }

    fn flush(&mut self, emit: &mut impl FnMut(u8)) {
        if let Some(half) = self.high_half.take() {
            code_point(half, emit);
        }
    }
}

fn code_point(point: u32, emit: &mut impl FnMut(u8)) {
    match char::from_u32(point) {
        Some(character) => character.encode_utf8(&mut [0; 4]).bytes().for_each(emit),
        None => [0xed, 0x80 | (point >> 6) as u8 & 0x3f, 0x80 | point as u8 & 0x3f].into_iter().for_each(emit),
    }
}

/// The text that the inside of a string stands for.
pub(crate) fn unescape(inside: &[u8]) -> Cow<'_, [u8]> {
    if memchr(b'\\', inside).is_none() {
        return inside.into();
    }
    let mut text = Vec::with_capacity(inside.len());
    read_all(inside, |byte, _| text.push(byte));
    text.into()
}

/// Gives `emit` each byte of a string's text, with the offset in `inside` of the escape or byte that it comes from.
pub(crate) fn read_all(inside: &[u8], mut emit: impl FnMut(u8, usize)) {
    let (mut reader, mut start) = (Reader::default(), 0);
    for (at, &byte) in inside.iter().enumerate() {
        if reader.is_settled() {
            start = at;
        }
        reader.read(byte, &mut |byte| emit(byte, start));
    }
    reader.flush(&mut |byte| emit(byte, start));
}

/// The inside of a string that stands for `text`, with no more escapes than JSON needs.
pub(crate) fn escape(mut text: &[u8]) -> Vec<u8> {
    let mut inside = Vec::with_capacity(text.len() + 2);
    while let [byte, rest @ ..] = text {
        text = rest;
        if let Some(&(letter, _)) = SHORT_ESCAPES.iter().find(|(_, meant)| meant == byte) {
            inside.extend([b'\\', letter]);
        } else if let (0xed, [middle @ 0xa0..=0xbf, low, rest @ ..]) = (byte, rest) {
            inside.extend(format!("\\ud{:03x}", u16::from(middle & 0x3f) << 6 | u16::from(low & 0x3f)).bytes());
            text = rest;
        } else if *byte < b' ' {
            inside.extend(format!("\\u{byte:04x}").bytes());
        } else {
            inside.push(*byte);
        }
    }
    inside
}

/// The string that stands for `text`.
pub(crate) fn quote(text: &[u8]) -> Vec<u8> {
    [b"\"", &escape(text)[..], b"\""].concat()
}
