//! Searches data that comes in pieces, so that a secret cut between two is still found.

use std::collections::HashSet;

use sentinel_core::policy::Place;
use sentinel_core::secret::SecretId;
use sentinel_core::taint::{CONTEXT, Setting};

use super::link::Link;
use super::verdict::Finding;

pub(super) struct Window {
    setting: Setting,
    place: Place,
    tail: Vec<u8>,
    /// Secrets that have been judged, and so need not be again while they slide out of the tail.
    judged: HashSet<SecretId>,
}

impl Window {
    /// With [`Place::Body`], a value that fills a JSON or form field is placed in that field.
    pub(super) fn new(setting: Setting, place: Place) -> Self {
        Self { setting, place, tail: Vec::new(), judged: HashSet::new() }
    }

    pub(super) fn push(&mut self, link: &Link, piece: &[u8]) -> Vec<Finding> {
        let old = self.tail.len();
        let joined = if old == 0 { Vec::new() } else { [&self.tail, piece].concat() };
        let text = if old == 0 { piece } else { &joined };
        let mut findings = link.find(text, self.setting, |found| match self.place {
            Place::Body => {
                Place::in_body(&text[found.span.start.saturating_sub(128)..found.span.start], &text[found.span.end..])
            }
            _ => self.place.clone(),
        });
        findings.retain(|Finding { found, .. }| found.span.end > old || !self.judged.contains(&found.secret));
        self.judged.extend(findings.iter().map(|finding| finding.found.secret));
        self.tail = text[text.len().saturating_sub(CONTEXT)..].to_vec();
        findings
    }
}
