//! What the dialects restore an event with.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::Originals;
use super::lane::{Lane, Reader, Tally};
use crate::dialect::json::{Edit, Json, string};

/// Names one of a reply's texts, from the widest part to the narrowest.
pub(super) type Key = [u64; 3];

/// What lasts from one event to the next.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) tally: Tally,
    lanes: BTreeMap<Key, (Lane, Option<Form>)>,
    /// The tool calls that the provider runs itself.
    pub(super) hosted: HashSet<Key>,
    /// Names that a dialect must remember: of tool calls, or of their arguments.
    pub(super) names: BTreeMap<Key, Vec<Vec<u8>>>,
}

/// An event that carries one more piece of a text, with a gap for that string.
pub(super) struct Form {
    name: Option<String>,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Form {
    /// From JSON whose last `@` is the gap.
    pub(super) fn new(name: Option<&str>, json: &str) -> Self {
        let (before, after) = json.rsplit_once('@').unwrap_or_default();
        Self { name: name.map(str::to_owned), before: before.into(), after: after.into() }
    }

    /// The members `keys` of `event`, each followed by a comma.
    pub(super) fn copy(event: Json, keys: &[&str]) -> String {
        let member = |key: &&str| Some(format!(r#""{key}":{},"#, String::from_utf8_lossy(event.get(key)?.raw())));
        keys.iter().filter_map(member).collect()
    }
}

/// An event that the provider did not send.
pub(super) struct Added {
    pub(super) name: Option<String>,
    pub(super) data: Vec<u8>,
}

impl Progress {
    pub(super) fn close_all(&mut self, originals: &dyn Originals) -> Vec<Added> {
        self.close(&[], originals)
    }

    fn close(&mut self, prefix: &[u64], originals: &dyn Originals) -> Vec<Added> {
        let bound = |fill| -> Key { std::array::from_fn(|at| prefix.get(at).copied().unwrap_or(fill)) };
        let closed = self.lanes.extract_if(bound(0)..=bound(u64::MAX), |_, _| true);
        let last_piece = |(_, (mut lane, form)): (Key, (Lane, Option<Form>))| {
            let (Form { name, before, after }, rest) = (form?, lane.push(b"", true, originals, &mut self.tally));
            (!rest.is_empty()).then(|| Added { name, data: [before, string::quote(&rest), after].concat() })
        };
        closed.filter_map(last_piece).collect()
    }
}

/// The work on one event.
pub(super) struct Pass<'a> {
    data: &'a [u8],
    /// Whether the event is the whole reply.
    whole: bool,
    pub(super) progress: &'a mut Progress,
    originals: &'a dyn Originals,
    pub(super) edits: Vec<Edit>,
    /// The events to send before this one.
    pub(super) added: Vec<Added>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(data: &'a [u8], whole: bool, progress: &'a mut Progress, originals: &'a dyn Originals) -> Self {
        Self { data, whole, progress, originals, edits: Vec::new(), added: Vec::new() }
    }

    /// Restores a string that is the next piece of the text `key`. Gives the reason if its call has been stopped.
    pub(super) fn piece(
        &mut self,
        key: Key,
        reader: Reader,
        piece: Option<Json>,
        last: bool,
        form: impl FnOnce() -> Form,
    ) -> Option<String> {
        let (piece, last) = (piece?, last || self.whole);
        let Some(text) = piece.text() else { return self.complete(reader, Some(piece)) };
        let (lane, slot) = self.progress.lanes.entry(key).or_insert_with(|| (Lane::new(reader), None));
        let restored = lane.push(&text, last, self.originals, &mut self.progress.tally);
        *slot = (!last && lane.is_pending()).then(form);
        let stopped = lane.stopped.clone();
        if last {
            self.progress.lanes.remove(&key);
        }
        if restored != *text {
            self.replace(piece, string::quote(&restored));
        }
        stopped
    }

    /// Restores a whole text, or arguments that stand as JSON. Gives the reason if that stops its call.
    pub(super) fn complete(&mut self, reader: Reader, value: Option<Json>) -> Option<String> {
        static SIGNS: LazyLock<AhoCorasick> = LazyLock::new(|| {
            AhoCorasick::builder().ascii_case_insensitive(true).build(["sentinel", "u00"]).expect("two short words")
        });
        let value = value.filter(|value| SIGNS.is_match(value.raw()))?;
        let text = value.text().or_else(|| (reader == Reader::Function).then(|| value.raw().into()))?;
        let mut lane = Lane::new(reader);
        let restored = lane.push(&text, true, self.originals, &mut self.progress.tally);
        match &lane.stopped {
            _ if restored == *text => {}
            Some(reason) if reader != Reader::Function => self.replace(value, string::quote(reason.as_bytes())),
            _ if value.is_string() => self.replace(value, string::quote(&restored)),
            None => self.replace(value, restored),
            Some(reason) => {
                // Nothing of it has been sent, so each key can stand once.
                let once = serde_json::from_slice(&restored).unwrap_or_else(|_| serde_json::json!({ "error": reason }));
                self.replace(value, once.to_string());
            }
        }
        lane.stopped
    }

    /// Ends the texts whose keys start with `prefix`. What they hold is sent before this event.
    pub(super) fn close(&mut self, prefix: &[u64]) {
        self.added.extend(self.progress.close(prefix, self.originals));
    }

    /// Puts `json` in the place of `value`, instead of what was put there just before.
    pub(super) fn replace(&mut self, value: Json, json: impl Into<Vec<u8>>) {
        self.edits.pop_if(|(range, _)| *range == value.range());
        self.edits.push((value.range(), json.into()));
    }

    /// Makes the form of an event like this one, with a gap for `piece`.
    pub(super) fn same_form<'n>(&self, name: &'n [u8], piece: Option<Json>) -> impl FnOnce() -> Form + use<'a, 'n> {
        let (data, gap) = (self.data, piece.map_or(0..0, Json::range));
        move || Form {
            name: Some(String::from_utf8_lossy(name).into_owned()),
            before: data[..gap.start].to_vec(),
            after: data[gap.end..].to_vec(),
        }
    }
}
