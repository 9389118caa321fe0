//! Joins small messages up again, so that a secret sent a few characters at a time is still found.
//!
//! Whatever carries the pieces, they stand in the same place in each message. So each place has a *trail*: the latest
//! different things that stood there, run together.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

/// A longer field would hold a fragment by itself, even in hex.
const FIELD_LIMIT: usize = 48;
const FIELDS_LIMIT: usize = 64;
const TRAIL_LENGTH: usize = 128;
const TRAILS_LIMIT: usize = 16_384;

/// The trails of one account.
#[derive(Default)]
pub struct Trails {
    hasher: RandomState,
    trails: HashMap<u64, Trail>,
}

#[derive(Default)]
struct Trail {
    text: Vec<u8>,
    /// The length of the latest piece.
    latest: usize,
}

/// The trails that a message has added to, as one text to search.
#[derive(Default)]
pub struct Joined {
    /// The text.
    pub text: Vec<u8>,
    /// Where each new piece starts in it.
    seams: Vec<usize>,
}

impl Trails {
    /// Adds the fields of `text`, which stands at `place`, such as one server's URLs or one domain's names.
    pub fn add(&mut self, place: impl std::hash::Hash + Copy, text: &[u8], joined: &mut Joined) {
        if self.trails.len() > TRAILS_LIMIT {
            self.trails.clear();
        }
        // A piece may hold the very characters that part other fields, so there is a coarse cut and a fine one.
        let cuts: [fn(&u8) -> bool; 2] = [|byte| b"?&=\". \r\n".contains(byte), |byte| !byte.is_ascii_alphanumeric()];
        for (cut, is_separator) in cuts.into_iter().enumerate() {
            let fields = text.split(is_separator).filter(|field| !field.is_empty()).take(FIELDS_LIMIT).enumerate();
            for (number, field) in fields.filter(|(_, field)| field.len() <= FIELD_LIMIT) {
                let trail = self.trails.entry(self.hasher.hash_one((place, cut, number))).or_default();
                let is_repeat = trail.text[trail.text.len() - trail.latest..] == *field;
                if !is_repeat {
                    trail.text.drain(..trail.text.len().saturating_sub(TRAIL_LENGTH));
                    trail.text.extend_from_slice(field);
                    trail.latest = field.len();
                }
                // A repeat is searched again: it may be the second try of a piece that was refused.
                if trail.text.len() > trail.latest {
                    joined.text.extend_from_slice(&trail.text);
                    joined.seams.push(joined.text.len() - trail.latest);
                    joined.text.extend_from_slice(b" and no more. ");
                }
            }
        }
    }
}

impl Joined {
    /// Whether a match runs from earlier pieces into a new one.
    pub fn is_completed(&self, span: &Range<usize>) -> bool {
        self.seams.iter().any(|seam| span.start < *seam && *seam < span.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_in_one_place_are_joined_past_counters_and_repeats() {
        let (mut trails, mut joined) = (Trails::default(), Joined::default());
        for url in ["/p?n=1&d=fK3m", "/p?n=1&d=fK3m", "/p?n=2&d=Q9xT", "/p?n=3&d=w27L"] {
            joined = Joined::default();
            trails.add("host", url.as_bytes(), &mut joined);
            trails.add("other", b"/p?n=9&d=zzzz", &mut Joined::default());
        }
        let start = memchr::memmem::find(&joined.text, b"fK3mQ9xTw27L").unwrap();
        assert!(joined.is_completed(&(start..start + 12)));
        assert!(!joined.is_completed(&(start..start + 8)));
    }
}
