//! Names each turn so that it is known again in a later request, and not mistaken for a turn of another conversation.
//!
//! Content alone will not do, as many conversations say "done". Nor will a chain from the first turn, as clients drop
//! old turns. So a reply is named by its *passage*: itself and as few turns before it as make it distinctive. Tool
//! results are never part of a passage, as clients prune those.

use super::{Conversation, Mark, NOTICE, Role, Turn};
use crate::dialect::reply::is_own_id;

/// The weight from which a passage is distinctive: one sentence from the model, or two short exchanges.
const DISTINCTIVE: usize = 104;
/// A passage that is not distinctive after this many turns runs from the start of the conversation.
const LONGEST_PASSAGE: usize = 16;

/// The marks of one turn.
pub(super) struct Place {
    /// Any of these shows that a request holds this very turn.
    pub(super) proofs: Vec<Mark>,
    /// Shows the same for a short but specific reply whose context is gone. It can recur within its conversation.
    pub(super) hint: Option<Mark>,
    /// Tell it from the other turns of its conversation, and from no others. Either one may survive a client's edits.
    pub(super) names: [Mark; 2],
    /// For a reply, the `names` of the reply before it.
    pub(super) follows: Option<[Mark; 2]>,
}

/// The place of each of `turns`, which are those of `conversation` or a variation of them.
pub(super) fn places<'a>(
    key: &[u8; 32],
    conversation: &Conversation,
    turns: impl Iterator<Item = &'a Turn>,
) -> Vec<Place> {
    let unseen = conversation.previous_response_id().filter(|_| !conversation.prepended);
    let start = Mark::of(key, "start", unseen.map(str::as_bytes));
    let opening = conversation.opening().map_or(start, |turn| Mark::of_text(key, turn));
    let mut trail = Trail { key, opening, spoken: Vec::new(), all: start, last_reply: [start; 2] };
    turns.map(|turn| trail.place(turn)).collect()
}

pub(super) fn id_mark(key: &[u8; 32], id: &str) -> Mark {
    Mark::of(key, "id", [id.as_bytes()])
}

struct Trail<'a> {
    key: &'a [u8; 32],
    opening: Mark,
    /// What the user and the model have said so far, with its weight.
    spoken: Vec<(Mark, usize)>,
    /// The chain of all `spoken`.
    all: Mark,
    /// The last reply's passage, and the chain of all replies.
    last_reply: [Mark; 2],
}

impl Trail<'_> {
    fn place(&mut self, turn: &Turn) -> Place {
        let (key, text) = (self.key, turn.text());
        let said = Mark::of_turn(key, turn, false);
        // Our own notices read the same in every conversation.
        let own_words = text.split(NOTICE).next().unwrap_or_default();
        if turn.role == Role::Assistant || turn.role == Role::User && !text.trim().is_empty() {
            self.spoken.push((said, weight(turn, own_words)));
            self.all = Mark::joining(key, "all", &[self.all, said]);
        }
        if turn.role != Role::Assistant {
            let content = turn.mark(key);
            let names = self.last_reply.map(|reply| Mark::joining(key, "after", &[reply, content]));
            // With the provider's call ids, the same file read in a like conversation is not the same turn.
            let ids = turn.results().map(|result| result.id.as_bytes());
            let proof = Mark::of(key, "exact", std::iter::once(&names[1].0[..]).chain(ids));
            return Place { proofs: vec![proof], hint: None, names, follows: None };
        }
        let names = [self.passage(), Mark::joining(key, "replies", &[self.last_reply[1], said])];
        let own_ids = turn.calls().filter(|call| is_own_id(&call.id)).map(|call| id_mark(key, &call.id));
        let is_specific = own_words.split_whitespace().count() >= 4 || own_words.contains(|c: char| c.is_ascii_digit());
        Place {
            proofs: std::iter::once(names[0]).chain(own_ids).collect(),
            hint: is_specific.then(|| Mark::joining(key, "hint", &[self.opening, Mark::of_text(key, turn)])),
            names,
            follows: Some(std::mem::replace(&mut self.last_reply, names)),
        }
    }

    fn passage(&self) -> Mark {
        let (mut marks, mut total) = (Vec::new(), 0);
        for &(mark, weight) in self.spoken.iter().rev().take(LONGEST_PASSAGE) {
            // A heartbeat and its answer tell no more for being repeated.
            total += if marks.contains(&mark) { 0 } else { weight };
            marks.push(mark);
            if total >= DISTINCTIVE {
                return Mark::joining(self.key, "passage", &marks);
            }
        }
        self.all
    }
}

/// How unlikely a turn is to occur in another conversation. Users and schedulers repeat their prompts, however long,
/// and models repeat their commands, so those count for less than the model's prose.
fn weight(turn: &Turn, own_words: &str) -> usize {
    let letters = own_words.bytes().filter(|byte| !byte.is_ascii_whitespace()).count();
    match turn.role {
        Role::Assistant => {
            let arguments: usize = turn.calls().map(|call| call.arguments.to_string().len()).sum();
            (if letters > 0 { letters + 20 } else { 0 }) + arguments / 4
        }
        _ => letters.min(32),
    }
}
