//! Lists of bytes: what `xxd`, `hexdump` and `od` print, spaced hex, and `0x41, 0x42`.

use std::iter;
use std::ops::Range;

use memchr::memchr;

use super::escapes::{named, number};
use super::{Radix, Reader, Show, Sink};

/// The most that stands on a line beside its bytes: an offset and a line number, or a text column.
const WIDEST_MARGIN: usize = 100;
/// The most bytes in a row that has a text column.
const WIDEST_ROW: usize = 64;
/// As in `'0x41', '0x42'`.
const WIDEST_GAP: usize = 4;
const FEWEST_BYTES: usize = 6;
const CELL: usize = 4;
const USUAL_ROW: usize = 16;

/// Follows up signs of a dump, and reads no row twice.
#[derive(Default)]
pub(super) struct Finder {
    /// For hex and for cells, since `od` can print a row of each in turn.
    done: [usize; 2],
}

impl Finder {
    pub(super) fn has_read(&self, cells: bool, at: usize) -> bool {
        at < self.done[usize::from(cells)]
    }

    /// Shows the dump that starts near `at`, if there is one, and says where it ends.
    pub(super) fn look(&mut self, text: &[u8], cells: bool, at: usize, show: &mut impl Show) -> Option<usize> {
        let (layout, start) = if cells {
            (Layout::Cells, cell_row(text, at.saturating_sub(CELL * USUAL_ROW), at)?.start)
        } else {
            let start = at - text[..at].iter().rev().take(8).take_while(|byte| is_word(byte)).count();
            let width = group(text, start)?.bytes;
            // An offset can look like a group, but the next one then has another width.
            Some(hex_row(text, start, width)?).filter(|row| row.bytes >= 2 * width)?;
            (Layout::Hex { width }, start)
        };
        let (bytes, end) = layout.rows(text, start).fold((0, start), |(bytes, _), row| (bytes + row.bytes, row.end));
        self.done[usize::from(cells)] = end;
        if bytes < FEWEST_BYTES {
            return None;
        }
        show(Reader::Dump { layout, swapped: false }, start..end);
        if matches!(layout, Layout::Hex { width: 2.. }) {
            show(Reader::Dump { layout, swapped: true }, start..end);
        }
        Some(end)
    }
}

/// Whether the line at `at` ends in an offset that was reversed.
pub(super) fn has_offset_last(text: &[u8], at: usize) -> bool {
    let offset = line_end(text, at).and_then(|end| text[..end].last_chunk::<6>());
    offset.is_some_and(|offset| offset.ends_with(b"000") && offset.iter().all(u8::is_ascii_hexdigit))
}

/// How a dump writes its bytes.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// Groups of `width` bytes in hex.
    Hex { width: usize },
    /// The columns of `od -c`.
    Cells,
}

/// The bytes on one line.
struct Row {
    start: usize,
    bytes: usize,
    /// The end of the text column if there is one, and else of the last byte.
    end: usize,
    has_column: bool,
}

impl Layout {
    /// `swapped` is for `hexdump` and `od -x`, which print little-endian words.
    pub(super) fn read(self, text: &[u8], start: usize, swapped: bool, sink: &mut impl Sink) {
        for row in self.rows(text, start) {
            let Self::Hex { width } = self else {
                for at in (row.start..row.end).step_by(CELL) {
                    sink.put(cell(&text[at..at + CELL]).as_slice(), at..at + CELL);
                }
                continue;
            };
            for group in groups(text, row.start, width).take(row.bytes.div_ceil(width)) {
                // The text column repeats the bytes, so it is part of where they come from.
                let from = group.place.start..if row.has_column { row.end } else { group.place.end };
                let (mut bytes, count) = group.bytes();
                if swapped {
                    bytes[..count].reverse();
                }
                sink.put(&bytes[..count], from);
            }
        }
    }

    fn rows(self, text: &[u8], start: usize) -> impl Iterator<Item = Row> {
        let first = match self {
            Self::Hex { width } => hex_row(text, start, width),
            Self::Cells => cell_row(text, start, start),
        };
        let next_line = |at| Some(line_end(text, at)? + 1).filter(|&line| line < text.len());
        let row_on = move |line| match self {
            Self::Hex { width } => best_hex_row(text, line, width),
            Self::Cells => cell_row(text, line, line),
        };
        iter::successors(first, move |row| {
            let line = next_line(row.end)?;
            row_on(line).or_else(|| row_on(next_line(line).filter(|_| row.bytes == USUAL_ROW)?))
        })
    }
}

fn line_end(text: &[u8], at: usize) -> Option<usize> {
    let near = &text[at..text.len().min(at + WIDEST_MARGIN)];
    memchr(b'\n', near).map(|length| at + length).or((near.len() < WIDEST_MARGIN).then_some(text.len()))
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric()
}

/// The row on `line`, past any line number and offset.
fn best_hex_row(text: &[u8], line: usize, width: usize) -> Option<Row> {
    let words = (line..text.len().min(line + WIDEST_MARGIN))
        .take_while(|&at| text[at] != b'\n')
        .filter(|&at| is_word(&text[at]) && !is_word(&text[at - 1]));
    let mut best: Option<Row> = None;
    for start in words {
        match (hex_row(text, start, width), &best) {
            (_, Some(best)) if best.has_column || best.bytes > 4 * width => break,
            (Some(row), Some(best)) if row.bytes < best.bytes => {}
            (Some(row), _) => best = Some(row),
            (None, _) => {}
        }
    }
    best
}

fn hex_row(text: &[u8], start: usize, width: usize) -> Option<Row> {
    let mut row = Row { start, bytes: 0, end: start, has_column: false };
    // What the column would show, and the same if the words are swapped.
    let mut columns = [[0; WIDEST_ROW]; 2];
    for group in groups(text, start, width) {
        let (mut bytes, count) = group.bytes();
        for column in &mut columns {
            for (shown, &byte) in column.iter_mut().skip(row.bytes).zip(&bytes[..count]) {
                *shown = if matches!(byte, b' '..=b'~') { byte } else { b'.' };
            }
            bytes[..count].reverse();
        }
        (row.bytes, row.end) = (row.bytes + count, group.place.end);
        if let Some(end) = columns.iter().find_map(|column| column_end(text, row.end, column.get(..row.bytes)?)) {
            return Some(Row { end, has_column: true, ..row });
        }
        if count < width {
            break;
        }
    }
    (row.bytes > 0).then_some(row)
}

/// Where `column` ends, if it follows the hex digits that end at `at`.
fn column_end(text: &[u8], at: usize, column: &[u8]) -> Option<usize> {
    text[at..].strip_prefix(b"  ")?;
    let mut start = at + text[at..].iter().take(WIDEST_MARGIN).take_while(|&&byte| byte == b' ').count();
    let column = column.trim_ascii();
    if matches!(text.get(start), Some(b'|' | b'>')) && !text[start..].starts_with(column) {
        start += 1;
        start += text[start..].iter().take(WIDEST_ROW).take_while(|&&byte| byte == b' ').count();
    }
    // `hexdump -C` has two spaces in mid-row too, and the digits after them can look like the start of a column.
    let after = text[start..].strip_prefix(column)?.iter().take(WIDEST_ROW).find(|&&byte| byte != b' ');
    (!column.is_empty() && !after.is_some_and(is_word)).then_some(start + column.len())
}

/// Hex digits that stand together.
struct Group {
    place: Range<usize>,
    value: u32,
    bytes: usize,
}

impl Group {
    fn bytes(&self) -> ([u8; 4], usize) {
        ((self.value << (32 - 8 * self.bytes)).to_be_bytes(), self.bytes)
    }
}

fn groups(text: &[u8], start: usize, width: usize) -> impl Iterator<Item = Group> {
    let next = move |last: &Group| {
        let gap = text[last.place.end..].iter().take(WIDEST_GAP).take_while(|byte| b" ,'\"".contains(byte)).count();
        group(text, last.place.end + gap)
    };
    iter::successors(group(text, start), next).take_while(move |group| group.bytes <= width)
}

fn group(text: &[u8], start: usize) -> Option<Group> {
    let is_prefix = |at: usize| matches!(text.get(at..at + 2), Some(b"0x" | b"0X"));
    let prefixed = is_prefix(start);
    let first = start + if prefixed { 2 } else { 0 };
    let is_digit = |at: &usize| Radix::Hex.is_digit(text[*at]) && !is_prefix(*at);
    let count = (first..text.len()).take(9).take_while(is_digit).count();
    let end = first + count;
    let fits = matches!(count, 2 | 4 | 6 | 8) || prefixed && count == 1;
    let is_offset = text[end..].starts_with(b": ");
    if !fits || is_offset || text.get(end).is_some_and(is_word) && !is_prefix(end) {
        return None;
    }
    Some(Group { place: start..end, value: number(&text[first..end], 16)?, bytes: count.div_ceil(2) })
}

/// The cells that end the line at `at` and start no earlier than `floor`.
fn cell_row(text: &[u8], floor: usize, at: usize) -> Option<Row> {
    let end = line_end(text, at)?;
    let end = end - usize::from(end > floor && text[end - 1] == b'\r');
    let cells = text[floor..end].rchunks_exact(CELL).take(USUAL_ROW);
    let bytes = cells.take_while(|written| cell(written).is_some()).count();
    (bytes > 0).then_some(Row { start: end - CELL * bytes, bytes, end, has_column: false })
}

fn cell(written: &[u8]) -> Option<u8> {
    match *written {
        [b' ', b' ', b' ', byte @ b' '..=b'~'] => Some(byte),
        [b' ', b' ', b'\\', b'0'] => Some(0),
        [b' ', b' ', b'\\', b'a'] => Some(0x07),
        [b' ', b' ', b'\\', b'v'] => Some(0x0b),
        [b' ', b' ', b'\\', letter] => named(letter),
        [b' ', ..] => u8::try_from(number(&written[1..], 8)?).ok(),
        _ => None,
    }
}
