//! A text cut down to the symbols that separators, wrapping and letter case leave alone.

use std::cell::Cell;

use super::letters::{ASCII_SYMBOLS, char_at, symbol};

const BLOCK: usize = 32;
/// How many blocks are tried first in a search for a symbol.
const NEAR: usize = 16;
/// Zeros after the last symbol, so that any gram can be read as whole words.
pub(super) const PADDING: usize = 16;

static MARKS: [u8; 256] = bytes_without(b" \t\r\n,.-_:;|+");
static BYTES: [u8; 256] = {
    let mut table = bytes_without(b"");
    table[0] = u8::MAX;
    table
};

const fn bytes_without(mut separators: &[u8]) -> [u8; 256] {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = (byte as u8).to_ascii_lowercase();
        byte += 1;
    }
    while let [separator, rest @ ..] = separators {
        table[*separator as usize] = 0;
        separators = rest;
    }
    table
}

/// What a skeleton keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alphabet {
    /// Letters and digits of any script.
    Letters,
    /// Every byte but the usual separators, for values with too few letters.
    Marks,
    /// Every byte.
    Bytes,
}

impl Alphabet {
    pub(super) const ALL: [Self; 3] = [Self::Letters, Self::Marks, Self::Bytes];

    /// The offset and symbol of each character from `start` on that is kept.
    pub(super) fn symbols(self, text: &[u8], start: usize) -> impl Iterator<Item = (usize, u8)> {
        (start..text.len()).map(move |at| (at, self.symbol_at(text, at))).filter(|&(_, symbol)| symbol != 0)
    }

    #[inline(always)]
    fn symbol_at(self, text: &[u8], at: usize) -> u8 {
        match text[at] {
            0xc2.. if self == Self::Letters => char_at(text, at).map_or(0, symbol),
            byte => self.table()[usize::from(byte)],
        }
    }

    fn table(self) -> &'static [u8; 256] {
        match self {
            Self::Letters => &ASCII_SYMBOLS,
            Self::Marks => &MARKS,
            Self::Bytes => &BYTES,
        }
    }
}

/// The symbols of a text, with the way back to it.
pub(super) struct Skeleton<'a> {
    text: &'a [u8],
    alphabet: Alphabet,
    symbols: Vec<u8>,
    /// How many symbols come before each block of the text.
    before: Vec<usize>,
    last_block: Cell<usize>,
}

impl<'a> Skeleton<'a> {
    pub(super) fn new(text: &'a [u8], alphabet: Alphabet) -> Self {
        let table = alphabet.table();
        let mut symbols = vec![0; text.len() + BLOCK + PADDING];
        let mut before = Vec::with_capacity(text.len().div_ceil(BLOCK));
        let mut count = 0;
        for (index, block) in text.chunks(BLOCK).enumerate() {
            before.push(count);
            let out = &mut symbols[count..count + BLOCK];
            let mut kept = 0;
            // Every symbol is written, and the next one overwrites it if it is not kept: no branch to mispredict.
            let mut write = |symbol: u8| {
                out[kept % BLOCK] = symbol;
                kept += usize::from(symbol != 0);
            };
            if alphabet == Alphabet::Letters && !block.is_ascii() {
                let mut at = index * BLOCK;
                while at < index * BLOCK + block.len() {
                    let character = char_at(text, at);
                    write(character.map_or(0, symbol));
                    at += character.map_or(1, char::len_utf8);
                }
            } else if let Ok(block) = <&[u8; BLOCK]>::try_from(block) {
                // With its length known, this loop is unrolled.
                block.iter().for_each(|&byte| write(table[usize::from(byte)]));
            } else {
                block.iter().for_each(|&byte| write(table[usize::from(byte)]));
            }
            count += kept;
        }
        symbols.truncate(count + PADDING);
        Self { text, alphabet, symbols, before, last_block: Cell::new(0) }
    }

    pub(super) fn len(&self) -> usize {
        self.symbols.len() - PADDING
    }

    /// The symbols, and padding after them.
    pub(super) fn padded(&self) -> &[u8] {
        &self.symbols
    }

    /// Where symbol number `index` starts in the text.
    pub(super) fn offset(&self, index: usize) -> usize {
        // Candidates come in order, so the block is seldom far from the last one.
        let near = self.last_block.get()..self.before.len().min(self.last_block.get() + NEAR);
        let holds = self.before[near.start] <= index && self.before.get(near.end).is_none_or(|&before| index < before);
        let blocks = if holds { near } else { 0..self.before.len() };
        let block = blocks.start + self.before[blocks].partition_point(|&before| before <= index) - 1;
        self.last_block.set(block);
        let mut left = index - self.before[block] + 1;
        let found = (block * BLOCK..self.text.len()).find(|&at| {
            left -= usize::from(self.alphabet.symbol_at(self.text, at) != 0);
            left == 0
        });
        found.unwrap_or(self.text.len())
    }
}
