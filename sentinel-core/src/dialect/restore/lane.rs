//! Restores one text, such as a message or a tool call's arguments, that arrives in pieces.

use std::collections::{HashMap, HashSet};

use memchr::memmem;

use super::stop::{self, Fault};
use super::{Originals, Outcome};
use crate::dialect::json::string;
use crate::dialect::place::{Place, Role};
use crate::placeholder::{self, Kind, Placeholder, Reading};
use crate::secret::Value;

/// Who reads a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    /// The user, who gets private text back but no credentials.
    User,
    /// A tool that takes JSON arguments.
    Function,
    /// A tool that takes this one text.
    Tool(Role),
}

pub(super) struct Lane {
    reader: Reader,
    place: Place,
    /// What could be the start of a placeholder.
    held: Vec<u8>,
    /// The word that is being passed on. A damaged placeholder is not held back, since its call can still be stopped.
    word: Vec<u8>,
    /// All that a function was sent.
    sent: Vec<u8>,
    /// Why the call was made to fail. The rest of it is dropped.
    pub(super) stopped: Option<String>,
}

/// The outcome so far, with what keeps its entries single.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) outcome: Outcome,
    restored: HashSet<Placeholder>,
    verbatim: HashMap<Vec<u8>, bool>,
}

impl Lane {
    pub(super) fn new(reader: Reader) -> Self {
        let place = Place::new(match reader {
            Reader::User => Role::Content,
            Reader::Function => Role::Arguments,
            Reader::Tool(role) => role,
        });
        Self { reader, place, held: Vec::new(), word: Vec::new(), sent: Vec::new(), stopped: None }
    }

    /// Whether ending the text now could add to it.
    pub(super) fn is_pending(&self) -> bool {
        !self.held.is_empty() || placeholder::lookalikes(&self.word).next().is_some()
    }

    /// What to send for `piece`, which ends the text if it is the `last`.
    pub(super) fn push(&mut self, piece: &[u8], last: bool, originals: &dyn Originals, tally: &mut Tally) -> Vec<u8> {
        let mut out = Vec::with_capacity(piece.len());
        if self.stopped.is_some() {
            return out;
        }
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(piece);
        let result = self.restore(&text, last, originals, tally, &mut out);
        if self.reader == Reader::Function {
            self.sent.extend_from_slice(&out);
        }
        if let Err(fault) = result {
            let reason = fault.reason();
            out.extend(if self.reader == Reader::Function {
                stop::json(&self.sent, &reason)
            } else {
                stop::text(&reason)
            });
            self.stopped = Some(reason);
        }
        out
    }

    fn restore(
        &mut self,
        mut text: &[u8],
        last: bool,
        originals: &dyn Originals,
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        while let Some(&byte) = text.first() {
            let may_be_escape = byte == b'\\' && self.reader == Reader::Function && self.place.can_start_escape();
            let reading = if byte == b'S' || may_be_escape { self.read(text) } else { Reading::Other };
            if reading == Reading::Prefix && !last {
                self.held = text.to_vec();
                return Ok(());
            }
            if let Reading::Whole(placeholder, length) = reading
                && (self.reader != Reader::User || placeholder.kind() == Kind::Private)
                && let Some(value) = originals.original(placeholder)
            {
                self.end_word(originals, tally)?;
                out.extend(self.write(placeholder, &value, tally)?);
                self.place.read_all(&text[..length]);
                text = &text[length..];
                continue;
            }
            let (letter, length) = if may_be_escape { letter(text).unwrap_or((byte, 1)) } else { (byte, 1) };
            if self.reader != Reader::User && (letter.is_ascii_alphanumeric() || b"_-".contains(&letter)) {
                if self.word.len() == 4 * Placeholder::LONGEST {
                    self.check_word(3 * Placeholder::LONGEST, originals, tally)?;
                }
                self.word.push(letter);
            } else {
                self.end_word(originals, tally)?;
            }
            self.place.read_all(&text[..length]);
            out.extend_from_slice(&text[..length]);
            text = &text[length..];
        }
        if last { self.end_word(originals, tally) } else { Ok(()) }
    }

    /// Reads the start of `text`. In JSON arguments, any letter of a placeholder may be written as an escape.
    fn read(&self, text: &[u8]) -> Reading {
        if self.reader != Reader::Function {
            return Placeholder::read(text);
        }
        let (mut letters, mut used) = (Vec::new(), 0);
        while letters.len() < Placeholder::LONGEST {
            let Some((letter, length)) = letter(&text[used..]) else { return Reading::Prefix };
            letters.push(letter);
            used += length;
            match Placeholder::read(&letters) {
                Reading::Prefix => {}
                Reading::Whole(placeholder, _) => return Reading::Whole(placeholder, used),
                _ => break,
            }
        }
        Reading::Other
    }

    fn write(&self, placeholder: Placeholder, value: &[u8], tally: &mut Tally) -> Result<Vec<u8>, Fault> {
        // JSON cannot carry bytes that are not UTF-8.
        let Some(written) = str::from_utf8(value).ok().and_then(|_| self.place.escape(value)) else {
            if self.reader == Reader::User {
                return Ok(placeholder.to_string().into_bytes());
            }
            if !tally.outcome.unquotable.contains(&placeholder) {
                tally.outcome.unquotable.push(placeholder);
            }
            return Err(Fault::Unquotable);
        };
        if tally.restored.insert(placeholder) {
            tally.outcome.restored.push(placeholder);
        }
        let argument = if self.reader == Reader::Function { string::unescape(&written) } else { (&written).into() };
        if self.place.is_in_script() && memmem::find(&argument, value).is_none() {
            // The quotes around it belong to the command.
            let is_quote = |byte: &&u8| b"'\"".contains(byte);
            let inner = &argument[argument.iter().take_while(is_quote).count()..];
            let spelling =
                (placeholder, Value::new(&inner[..inner.len() - inner.iter().rev().take_while(is_quote).count()]));
            if !tally.outcome.respelled.contains(&spelling) {
                tally.outcome.respelled.push(spelling);
            }
        }
        Ok(written)
    }

    fn end_word(&mut self, originals: &dyn Originals, tally: &mut Tally) -> Result<(), Fault> {
        self.check_word(self.word.len(), originals, tally)
    }

    /// Looks for a damaged placeholder that starts in the first `length` bytes of the word, and forgets those.
    fn check_word(&mut self, length: usize, originals: &dyn Originals, tally: &mut Tally) -> Result<(), Fault> {
        if self.word.len() >= "SENTINEL_SECRET_".len() {
            for range in placeholder::lookalikes(&self.word).take_while(|range| range.start < length) {
                let found = &self.word[range];
                let verbatim = *tally.verbatim.entry(found.to_vec()).or_insert_with(|| {
                    let verbatim = originals.is_verbatim(found);
                    tally.outcome.unknown += usize::from(!verbatim);
                    verbatim
                });
                if !verbatim {
                    return Err(Fault::Unknown(String::from_utf8_lossy(found).into_owned()));
                }
            }
        }
        self.word.drain(..length);
        Ok(())
    }
}

/// The first byte of `text`, or the one that it starts with as `\u00XX`, and its length. `None` if more must come.
fn letter(text: &[u8]) -> Option<(u8, usize)> {
    const LEAD: &[u8] = br"\u00";
    if !text.iter().zip(LEAD).all(|(found, expected)| found == expected) {
        return Some((text[0], 1));
    }
    match *string::unescape(text.get(..LEAD.len() + 2)?) {
        [letter] => Some((letter, LEAD.len() + 2)),
        _ => Some((text[0], 1)),
    }
}
