//! Characters in bytes that need not be UTF-8.

use std::sync::LazyLock;

/// The character that starts at `at`.
#[inline(always)]
pub(super) fn char_at(text: &[u8], at: usize) -> Option<char> {
    let tail = |byte: u8| u32::from(byte & 0x3f);
    match *text.get(at..)? {
        [first @ ..0x80, ..] => Some(first.into()),
        [first @ 0xc2..0xe0, second @ 0x80..0xc0, ..] => char::from_u32(u32::from(first & 0x1f) << 6 | tail(second)),
        [first @ 0xe0..0xf0, second @ 0x80..0xc0, third @ 0x80..0xc0, ..] => {
            char::from_u32(u32::from(first & 0xf) << 12 | tail(second) << 6 | tail(third)).filter(|&c| c >= '\u{800}')
        }
        [0xf0..=0xf4, ..] => str::from_utf8(text.get(at..at + 4)?).ok()?.chars().next(),
        _ => None,
    }
}

/// The character that ends at `at`.
#[inline]
pub(super) fn char_before(text: &[u8], at: usize) -> Option<char> {
    let start = (at.saturating_sub(4)..at).rfind(|&start| starts_char(text[start]))?;
    char_at(text, start).filter(|found| start + found.len_utf8() == at)
}

pub(super) fn starts_char(byte: u8) -> bool {
    !matches!(byte, 0x80..0xc0)
}

/// Whether it is a letter or a digit, in any script.
#[inline]
pub(super) fn is_letter(character: char) -> bool {
    symbol(character) != 0
}

/// How many letters and digits `text` holds.
pub(super) fn count_letters(text: &[u8]) -> usize {
    (0..text.len()).filter(|&at| char_at(text, at).is_some_and(is_letter)).count()
}

/// Whether a cut at `at` splits a word. Scripts that write no spaces may be cut anywhere.
pub(super) fn splits_word(text: &[u8], at: usize) -> bool {
    let unspaced = |c| matches!(c, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..='\u{d7ff}');
    [char_before(text, at), char_at(text, at)]
        .into_iter()
        .all(|side| side.is_some_and(|c| is_letter(c) && !unspaced(c)))
}

/// The same character for each of its cases.
pub(super) fn fold(character: char) -> char {
    if character.is_ascii() {
        return character.to_ascii_lowercase();
    }
    let upper = Some(character.to_uppercase()).filter(|upper| upper.len() == 1).and_then(|mut upper| upper.next());
    upper.unwrap_or(character).to_lowercase().next().unwrap_or(character)
}

/// One byte for a letter or digit whatever its case, and 0 for anything else. Letters outside ASCII share bytes.
#[inline(always)]
pub(super) fn symbol(character: char) -> u8 {
    /// Unicode's own tables are too slow to ask for each character. These cover the scripts in common use.
    static COMMON: LazyLock<Box<[u8]>> =
        LazyLock::new(|| (0..=0xffff).map(|code| char::from_u32(code).map_or(0, look_up)).collect());
    fn look_up(character: char) -> u8 {
        match character.is_alphanumeric().then(|| fold(character)) {
            Some(folded) if folded.is_ascii() => folded as u8,
            Some(folded) => 0x80 | (u32::from(folded) % 127) as u8,
            None => 0,
        }
    }
    if character.is_ascii() {
        return ASCII_SYMBOLS[character as usize];
    }
    COMMON.get(character as usize).copied().unwrap_or_else(|| look_up(character))
}

/// [`symbol`] for ASCII, and 0 for other bytes.
pub(super) static ASCII_SYMBOLS: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0u8;
    while byte < 0x80 {
        if byte.is_ascii_alphanumeric() {
            table[byte as usize] = byte.to_ascii_lowercase();
        }
        byte += 1;
    }
    table
};
