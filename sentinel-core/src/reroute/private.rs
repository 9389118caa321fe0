//! Remembers which conversations are private, by marks of their content.
//!
//! A *stretch* is the private part of a conversation: from its first S3 turn through the last local reply. A
//! conversation gets a new one each time that S3 content turns up after a release.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::trail::{Place, id_mark, places};
use super::{Conversation, ConversationId, Mark, Role, Turn, Written};

/// Where a request goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// Nothing in it is private.
    Cloud,
    /// To the local model.
    Local(ConversationId),
    /// To the cloud, with a [`stub`](super::stub) for the turns at these byte ranges. The stubbed body must still be
    /// redacted, as the system prompt may hold S3 content that was there before the release.
    Released(Vec<Range<usize>>),
}

/// One change to [`PrivateConversations`]. It holds no text. Store it before acting on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// A stretch begins or grows.
    Private {
        /// The stretch.
        stretch: Mark,
        /// The conversation that it is part of.
        conversation: ConversationId,
        /// New marks by which it is known.
        marks: Vec<Mark>,
    },
    /// The user lets the conversation of these stretches go on in the cloud.
    Released(Vec<Mark>),
}

/// A request that the local model is answering.
#[derive(Debug)]
pub struct LocalCall {
    stretch: Mark,
    conversation: ConversationId,
    s3_turns: Vec<bool>,
}

/// The conversations that have gone local. After a restart, [`apply`](Self::apply) the stored changes in order.
pub struct PrivateConversations {
    key: [u8; 32],
    stretches: BTreeMap<Mark, Stretch>,
    /// The stretch that each mark belongs to.
    marks: HashMap<Mark, Mark>,
}

struct Stretch {
    conversation: ConversationId,
    released: bool,
}

/// What is known about the turns of one request.
struct Survey {
    places: Vec<Place>,
    /// The stretches that it holds, with their turns, in the order of their ends.
    stretches: Vec<(Mark, Range<usize>)>,
    /// Whether each turn lies in a released stretch.
    released: Vec<bool>,
    /// Whether each turn holds S3 content that no release covers.
    s3_turns: Vec<bool>,
    /// S3 content in the system prompt or elsewhere outside the turns, which no release covers.
    s3_outside: Vec<Mark>,
}

impl PrivateConversations {
    /// Knows no conversation yet. `key` must be the same after a restart.
    pub fn new(key: [u8; 32]) -> Self {
        Self { key, stretches: BTreeMap::new(), marks: HashMap::new() }
    }

    /// Whether no conversation has ever gone local. A request without S3 content then need not be parsed.
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// The conversations that are local now.
    pub fn local(&self) -> Vec<ConversationId> {
        let open = self.stretches.values().filter(|stretch| !stretch.released).map(|stretch| stretch.conversation);
        open.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Where `conversation` goes, given the byte ranges of the S3 content in its body.
    pub fn route(&self, conversation: &Conversation, s3_spans: &[Range<usize>]) -> Route {
        let survey = self.survey(conversation, s3_spans);
        if self.open(&survey).next().is_some() || survey.s3_turns.contains(&true) || !survey.s3_outside.is_empty() {
            Route::Local(self.stretch_for(conversation, &survey).1)
        } else if survey.stretches.is_empty() {
            Route::Cloud
        } else {
            let turns = conversation.turns.iter().zip(&survey.released);
            Route::Released(turns.filter(|(_, released)| **released).filter_map(|(turn, _)| turn.range()).collect())
        }
    }

    /// Records a request whose route is [`Route::Local`], before it is sent.
    pub fn record_request(
        &mut self,
        conversation: &Conversation,
        s3_spans: &[Range<usize>],
    ) -> (LocalCall, Option<Change>) {
        let survey = self.survey(conversation, s3_spans);
        let (stretch, id) = self.stretch_for(conversation, &survey);
        let turns = &conversation.turns;
        let starts = self.open(&survey).map(|(_, turns)| turns.start);
        let start = starts.chain(survey.s3_turns.iter().position(|&s3| s3)).min().unwrap_or(turns.len());

        let last_public_reply = turns[..start].iter().rposition(|turn| turn.role == Role::Assistant);
        let public = survey.places[last_public_reply.unwrap_or(conversation.preamble().min(start))..start].iter();
        let mut marks: Vec<_> =
            public.flat_map(|place| place.names).map(|name| self.note(stretch, "public", name)).collect();
        marks.extend(survey.s3_outside.iter().map(|&content| self.note(stretch, "outside", content)));
        // Earlier replies are recorded again, since the client may have changed them or the turns that name them.
        for (index, place) in survey.places.iter().enumerate().skip(start) {
            if turns[index].role == Role::Assistant || survey.s3_turns[index] {
                marks.extend(self.marks_of(stretch, place));
            }
        }
        let call = LocalCall { stretch, conversation: id, s3_turns: survey.s3_turns };
        let change = self.grow(&call, marks);
        (call, change)
    }

    /// Records the answer to `call`, be it the local model's or a notice that it failed. `conversation` is the one
    /// that was given to [`record_request`](Self::record_request).
    pub fn record_reply(&mut self, call: &LocalCall, conversation: &Conversation, reply: &Written) -> Option<Change> {
        let whole = conversation.turns.iter().chain([&reply.turn]);
        let place = places(&self.key, conversation, whole.clone()).pop()?;
        let mut marks = self.marks_of(call.stretch, &place);
        marks.push(id_mark(&self.key, &reply.id));
        // The reply as it would come back if the client dropped the user's S3 turns.
        let is_dropped = |index, turn: &Turn| turn.role == Role::User && call.s3_turns.get(index) == Some(&true);
        let kept = whole.enumerate().filter(|&(index, turn)| !is_dropped(index, turn)).map(|(_, turn)| turn);
        marks.extend(places(&self.key, conversation, kept).pop()?.proofs);
        self.grow(call, marks)
    }

    /// Lets a conversation go on in the cloud. `None` if it is not local.
    pub fn release(&mut self, id: ConversationId) -> Option<Change> {
        let open = self.stretches.iter().filter(|(_, stretch)| stretch.conversation == id && !stretch.released);
        let stretches: Vec<_> = open.map(|(&name, _)| name).collect();
        let change = (!stretches.is_empty()).then_some(Change::Released(stretches))?;
        self.apply(&change);
        Some(change)
    }

    /// Makes a stored change again.
    pub fn apply(&mut self, change: &Change) {
        match change {
            &Change::Private { stretch, conversation, ref marks } => {
                self.stretches.entry(stretch).or_insert(Stretch { conversation, released: false });
                self.marks.extend(marks.iter().map(|&mark| (mark, stretch)));
            }
            Change::Released(stretches) => {
                for name in stretches {
                    self.stretches.entry(*name).and_modify(|stretch| stretch.released = true);
                }
            }
        }
    }

    fn survey(&self, conversation: &Conversation, s3_spans: &[Range<usize>]) -> Survey {
        let turns = &conversation.turns;
        let places = places(&self.key, conversation, turns.iter());
        let stretches = self.find(conversation, &places);
        let mut released = vec![false; turns.len()];
        let done: Vec<_> = stretches.iter().filter(|(stretch, _)| self.is_released(stretch)).collect();
        done.iter().for_each(|(_, turns)| released[turns.clone()].fill(true));

        let (mut s3_turns, mut s3_outside) = (vec![false; turns.len()], Vec::new());
        for span in s3_spans {
            let index = turns.partition_point(|turn| turn.range().is_none_or(|range| range.end <= span.start));
            let turn = turns.get(index).filter(|turn| turn.range().is_some_and(|range| range.start < span.end));
            match turn {
                Some(_) if released[index] => {}
                Some(turn) if turn.role != Role::System => s3_turns[index] = true,
                _ => {
                    let content = Mark::of(&self.key, "span", conversation.body.get(span.clone()));
                    if !done.iter().any(|(stretch, _)| self.knows(*stretch, "outside", &[content])) {
                        s3_outside.push(content);
                    }
                }
            }
        }
        Survey { places, stretches, released, s3_turns, s3_outside }
    }

    /// The stretches that the turns prove, each as wide as it may be: a turn in doubt counts as private.
    fn find(&self, conversation: &Conversation, places: &[Place]) -> Vec<(Mark, Range<usize>)> {
        let seen = |marks: fn(&Place) -> &[Mark]| {
            let mut seen = BTreeMap::new();
            for (index, place) in places.iter().enumerate() {
                for &stretch in marks(place).iter().filter_map(|mark| self.marks.get(mark)) {
                    seen.entry(stretch).or_insert(index..index).end = index + 1;
                }
            }
            seen
        };
        let mut found = seen(|place| place.hint.as_slice());
        found.extend(seen(|place| &place.proofs));
        let mut found: Vec<_> = found.into_iter().collect();
        for (stretch, turns) in &mut found {
            // A reply that the client has edited is still known by the reply that it follows.
            let was_local = |place: &Place| place.follows.is_some_and(|names| self.knows(*stretch, "follows", &names));
            turns.end = turns.end.max(places.iter().rposition(was_local).map_or(0, |last| last + 1));
            let public = places[..turns.start].iter().rposition(|place| self.knows(*stretch, "public", &place.names));
            turns.start = public.map_or(0, |last| last + 1).max(conversation.preamble().min(turns.start));
        }
        let previous = conversation.previous_response_id().and_then(|id| self.marks.get(&id_mark(&self.key, id)));
        if let Some(&stretch) = previous.filter(|stretch| found.iter().all(|(other, _)| other != *stretch)) {
            let start = conversation.preamble();
            found.push((stretch, start..start));
        }
        found.sort_by_key(|(_, turns)| turns.end);
        found
    }

    fn open<'a>(&self, survey: &'a Survey) -> impl Iterator<Item = &'a (Mark, Range<usize>)> {
        survey.stretches.iter().filter(|(stretch, _)| !self.is_released(stretch))
    }

    /// The stretch that a local request goes on with or begins. A conversation keeps the id that it first had.
    fn stretch_for(&self, conversation: &Conversation, survey: &Survey) -> (Mark, ConversationId) {
        let open = self.open(survey).last();
        let known = open.or(survey.stretches.last()).and_then(|(stretch, _)| self.stretches.get(stretch));
        let id = known.map_or_else(|| conversation.id(&self.key), |stretch| stretch.conversation);
        let next = || Mark::of(&self.key, "stretch", [&(self.stretches.len() as u64).to_le_bytes()[..]]);
        (open.map_or_else(next, |(stretch, _)| *stretch), id)
    }

    fn marks_of(&self, stretch: Mark, place: &Place) -> Vec<Mark> {
        let follows = place.follows.iter().flatten().map(|&name| self.note(stretch, "follows", name));
        place.proofs.iter().copied().chain(place.hint).chain(follows).collect()
    }

    /// Adds the marks that are new. One of a released stretch moves to this one, so that doubt keeps a request local.
    fn grow(&mut self, call: &LocalCall, mut marks: Vec<Mark>) -> Option<Change> {
        marks.retain(|mark| self.marks.get(mark).is_none_or(|owner| *owner != call.stretch && self.is_released(owner)));
        marks.sort_unstable();
        marks.dedup();
        if marks.is_empty() && self.stretches.contains_key(&call.stretch) {
            return None;
        }
        let change = Change::Private { stretch: call.stretch, conversation: call.conversation, marks };
        self.apply(&change);
        Some(change)
    }

    /// A fact about a mark that holds within one stretch, and so makes no other conversation private.
    fn note(&self, stretch: Mark, fact: &str, mark: Mark) -> Mark {
        Mark::joining(&self.key, fact, &[stretch, mark])
    }

    fn knows(&self, stretch: Mark, fact: &str, any_of: &[Mark]) -> bool {
        any_of.iter().any(|&mark| self.marks.contains_key(&self.note(stretch, fact, mark)))
    }

    fn is_released(&self, stretch: &Mark) -> bool {
        self.stretches.get(stretch).is_some_and(|stretch| stretch.released)
    }
}
