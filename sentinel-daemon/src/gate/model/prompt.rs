//! Finds the secrets in a model request, and takes them out.

use std::collections::HashSet;
use std::ops::Range;

use bytes::Bytes;
use sentinel_core::dialect;
use sentinel_core::inspect;
use sentinel_core::policy::{Place, Ruling};
use sentinel_core::taint::{Match, Setting};

use super::Ask;
use crate::gate::verdict::{Finding, Refusal};
use crate::record::Event;

/// The secrets in any string of `body`, and in its text attachments.
pub(super) fn search(ask: &Ask, body: &[u8]) -> Vec<Match> {
    let inspector = ask.link.group.agent.knowledge.inspector();
    let mut matches = inspector.find_in_prompt(body, Setting::Json);
    for (range, text) in dialect::attachments(ask.call.dialect, body) {
        let inside = inspector.find_in_prompt(&text, Setting::Text);
        if inside.is_empty() {
            continue;
        }
        // The decoded text gives exact edges, where its base64 gives only whole characters.
        matches.retain(|found| !range.contains(&found.span.start));
        let spans: Vec<Range<usize>> = inside.iter().map(|found| found.span.clone()).collect();
        let spans = dialect::attachment_spans(body, range, &spans);
        matches.extend(inside.into_iter().zip(spans).map(|(found, span)| Match { span, ..found }));
    }
    matches.sort_by_key(|found| found.span.start);
    matches
}

/// Records `matches` and gives `body` without them, unless the mode lets everything pass.
pub(super) fn redact(ask: &Ask, body: Bytes, matches: &[Match]) -> Result<Bytes, Refusal> {
    if matches.is_empty() {
        return Ok(body);
    }
    let redacted = if ask.link.enforces() {
        let inspector = ask.link.group.agent.knowledge.inspector();
        let (spans, secrets): (Vec<_>, Vec<_>) = inspect::spans(matches).into_iter().unzip();
        let redacted = dialect::redact(ask.call.dialect, &body, &spans, &mut |index, text| {
            inspector.stand_in(secrets[index], text)
        });
        drop(inspector);
        redacted.map_err(|error| ask.unreadable(error))?.into()
    } else {
        body
    };
    let conversation = Some(ask.conversation_id().to_string());
    for event in events(ask, matches) {
        ask.report(Event { conversation: conversation.clone(), ..event });
    }
    Ok(redacted)
}

/// One event for each secret and encoding.
pub(super) fn events(ask: &Ask, matches: &[Match]) -> Vec<Event> {
    let mut seen = HashSet::new();
    let distinct = matches.iter().filter(|found| seen.insert((found.secret, found.encoding.to_string())));
    let finding = |found: &Match| Finding { found: found.clone(), place: Place::Prompt };
    distinct.map(|found| ask.link.event(&finding(found), Ruling::Prompt, &ask.destination)).collect()
}
