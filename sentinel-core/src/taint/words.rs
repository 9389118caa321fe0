//! Keywords, and short values beside their names. Both count only as whole words.

use std::ops::Range;

use super::letters::{fold, splits_word};
use super::walk::Cursor;

/// What joins a name to its value in settings, URLs, code and markup.
const JUNCTION: &[u8] = b" \t=:\"'`>]";
/// Columns may be lined up with spaces.
const WIDEST_JUNCTION: usize = 40;

/// Where `keyword` stands, if it starts at `start`.
pub(super) fn keyword(text: &[u8], start: usize, keyword: &[u8]) -> Option<Range<usize>> {
    let end = phrase_end(text, start, keyword)?;
    (!splits_word(text, start) && !splits_word(text, end)).then_some(start..end)
}

/// Where `value` stands, if `name` starts at `start` and it follows.
pub(super) fn short(text: &[u8], start: usize, name: &[u8], value: &[u8]) -> Option<Range<usize>> {
    let stands_at = |at: usize| {
        let end = at + value.len();
        (text[at..].starts_with(value) && !splits_word(text, end) && text.get(end) != Some(&b'_')).then_some(at..end)
    };
    if name.is_empty() {
        // A URL may have a password and no user, as in `redis://:test@host`.
        return stands_at(start).filter(|span| text[..start].ends_with(b"/:") && text[span.end..].starts_with(b"@"));
    }
    let name = keyword(text, start, name)?;
    let junction = text[name.end..].iter().take(WIDEST_JUNCTION).take_while(|byte| JUNCTION.contains(byte)).count();
    (1..=junction).rev().find_map(|length| stands_at(name.end + length))
}

/// Compares in any case. A space in `phrase` stands for whatever joins words in text, file names and URLs.
fn phrase_end(text: &[u8], start: usize, phrase: &[u8]) -> Option<usize> {
    let mut text = Cursor { bytes: text, at: start, forward: true, bytewise: false };
    let mut phrase = Cursor { bytes: phrase, at: 0, ..text };
    while let Some(wanted) = phrase.next() {
        if wanted.is_whitespace() {
            pass(&mut phrase, char::is_whitespace);
            if pass(&mut text, |found| found.is_whitespace() || "+-_.".contains(found)) == 0 {
                return None;
            }
        } else if fold(text.next()?) != fold(wanted) {
            return None;
        }
    }
    Some(text.at)
}

fn pass(cursor: &mut Cursor<'_>, fits: impl Fn(char) -> bool) -> usize {
    let mut ahead = *cursor;
    (0..WIDEST_JUNCTION).map_while(|_| ahead.next().filter(|&found| fits(found)).map(|_| *cursor = ahead)).count()
}
