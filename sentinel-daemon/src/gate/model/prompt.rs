//! Finds the secrets in a model request, and takes them out.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use sentinel_core::inspect::Author;
use sentinel_core::learn::Learned;
use sentinel_core::lineage::{self, Taint};
use sentinel_core::policy::{Place, Ruling};
use sentinel_core::reroute::{Conversation, Role, Turn};
use sentinel_core::resent::{Overlap, Sent};
use sentinel_core::taint::{Match, Setting};
use sentinel_core::{dialect, inspect};

use super::Ask;
use crate::gate::verdict::{Finding, Refusal};
use crate::record::Event;

/// A request that has been searched.
pub(super) struct Prompt {
    body: Bytes,
    /// The secrets in any of its strings, and in its text attachments.
    pub(super) matches: Vec<Match>,
    known: usize,
    overlap: Option<Overlap>,
}

impl Prompt {
    pub(super) fn search(ask: &Ask, body: Bytes) -> Self {
        taint_unseen_output(ask, &body);
        let inspector = ask.link.group.agent.knowledge.inspector();
        let known = inspector.generation();
        let overlap = ask.link.group.agent.private.resent.lock().overlap(&body, known);
        let from = overlap.as_ref().map_or(0, |overlap| overlap.search_from);
        let mut matches = inspector.find_in_prompt(&body[from..], Setting::Json);
        matches.iter_mut().for_each(|found| found.span = found.span.start + from..found.span.end + from);
        for (range, text) in dialect::attachments(ask.call.dialect, &body, from) {
            let inside = inspector.find_in_prompt(&text, Setting::Text);
            if inside.is_empty() {
                continue;
            }
            // The decoded text gives exact edges, where its base64 gives only whole characters.
            matches.retain(|found| !range.contains(&found.span.start));
            let spans: Vec<Range<usize>> = inside.iter().map(|found| found.span.clone()).collect();
            let spans = dialect::attachment_spans(&body, range, &spans);
            matches.extend(inside.into_iter().zip(spans).map(|(found, span)| Match { span, ..found }));
        }
        matches.sort_by_key(|found| found.span.start);
        if let Some(overlap) = &overlap {
            matches = overlap.matches(matches);
        }
        Self { body, matches, known, overlap }
    }

    /// Records the matches and gives the request without them, unless the mode lets everything pass.
    pub(super) fn redact(self, ask: &Ask) -> Result<Bytes, Refusal> {
        let redacted = (ask.link.enforces() && !self.matches.is_empty()).then(|| self.redacted(ask)).transpose()?;
        let events = events(ask, &self.matches);
        let conversation = events.first().map(|_| ask.conversation_id().to_string());
        for event in events {
            ask.report(Event { conversation: conversation.clone(), ..event });
        }
        let outgoing = redacted.clone().unwrap_or_else(|| self.body.clone());
        self.keep(ask, redacted);
        Ok(outgoing)
    }

    /// Remembers the search for the conversation's next turn.
    pub(super) fn keep(self, ask: &Ask, redacted: Option<Bytes>) {
        let Self { body, matches, known, overlap } = self;
        ask.link.group.agent.private.resent.lock().keep(Sent { body, matches, known, redacted }, overlap.as_ref());
    }

    fn redacted(&self, ask: &Ask) -> Result<Bytes, Refusal> {
        if let Some(redacted) = self.overlap.as_ref().and_then(|overlap| overlap.redacted(&self.body, &self.matches)) {
            return Ok(redacted.into());
        }
        let inspector = ask.link.group.agent.knowledge.inspector();
        let (spans, secrets): (Vec<_>, Vec<_>) = inspect::spans(&self.matches).into_iter().unzip();
        let redacted = dialect::redact(ask.call.dialect, &self.body, &spans, &mut |index, text| {
            inspector.stand_in(secrets[index], text)
        });
        drop(inspector);
        redacted.map(Bytes::from).map_err(|error| ask.unreadable(error))
    }
}

/// After a loss of events, any blob in the newest messages may be output that nobody saw being derived.
fn taint_unseen_output(ask: &Ask, body: &[u8]) {
    let (knowledge, reporter) = (&ask.link.group.agent.knowledge, &ask.link.group.reporter);
    let is_blind = knowledge.blind_until.lock().is_some_and(|until| Instant::now() < until);
    let Some(Ok(conversation)) = is_blind.then(|| Conversation::parse(&ask.call, body)) else { return };
    let newest = conversation.turns().iter().rev().take_while(|turn| turn.role() == Role::User);
    for text in newest.map(Turn::output) {
        let secrets = lineage::withheld(text.as_bytes(), &Taint::unseen(), &knowledge.inspector());
        knowledge.learn(Learned { secrets, ..Learned::default() }, &Taint::unseen().source, Author::Command, reporter);
    }
}

/// One event for each secret and encoding.
pub(super) fn events(ask: &Ask, matches: &[Match]) -> Vec<Event> {
    let mut seen = HashSet::new();
    let distinct = matches.iter().filter(|found| seen.insert((found.secret, found.encoding.to_string())));
    let finding = |found: &Match| Finding { found: found.clone(), place: Place::Prompt };
    distinct.map(|found| ask.link.event(&finding(found), Ruling::Prompt, &ask.destination)).collect()
}
