//! Takes one group's events to the record and to the `run` that started it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use parking_lot::Mutex;
use sentinel_core::cost::Spend;
use sentinel_core::policy::{Mode, Verdict};
use serde::{Deserialize, Serialize};

use super::{Event, Kind, Record, Spent};
use crate::control::Reply;
use crate::learn::Knowledge;

/// How many different events are told apart. Past that the oldest are forgotten, and may be shown again.
const DISTINCT_LIMIT: usize = 4096;

pub(crate) struct Reporter {
    record: Record,
    knowledge: Arc<Knowledge>,
    user: String,
    mode: Mode,
    terminal: SyncSender<Reply>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    distinct: HashMap<Event, u64>,
    tally: Tally,
}

/// What `run` sums up when it ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) blocked: u64,
    pub(crate) redacted: u64,
    pub(crate) rerouted: u64,
    /// The first few different things that were stopped.
    pub(crate) examples: Vec<Event>,
}

impl Reporter {
    pub(crate) fn new(
        record: Record,
        knowledge: Arc<Knowledge>,
        user: String,
        mode: Mode,
        terminal: SyncSender<Reply>,
    ) -> Self {
        Self { record, knowledge, user, mode, terminal, seen: Mutex::default() }
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    /// Records an event, and gives it back fit to be shown.
    pub(crate) fn report(&self, event: Event) -> Event {
        self.take(event, |_| true)
    }

    /// As [`Self::report`], for what can recur at any rate: only the 1st, 10th, 100th... time is recorded.
    pub(crate) fn report_sparingly(&self, event: Event) -> Event {
        self.take(event, |times| 10_u64.pow(times.ilog10()) == times)
    }

    pub(crate) fn notice(&self, reason: impl Into<String>) {
        self.report_sparingly(Event::notice(reason));
    }

    fn take(&self, mut event: Event, is_kept: impl Fn(u64) -> bool) -> Event {
        event.user.clone_from(&self.user);
        event.enforced = event.enforced.or(event.verdict.map(|_| self.mode == Mode::Enforce));
        {
            let inspector = self.knowledge.inspector();
            event.texts().for_each(|text| *text = inspector.scrub(text));
        }
        let times = if event.kind == Kind::Learned { 1 } else { self.seen.lock().count(&event) };
        let is_shown = match self.mode {
            Mode::Enforce => event.verdict == Some(Verdict::Block),
            Mode::Warn => event.verdict > Some(Verdict::Allow),
            Mode::Observe => false,
        };
        if times == 1 && (is_shown || event.kind == Kind::Notice) {
            // A terminal that does not keep up loses lines. The record does not.
            _ = self.terminal.try_send(Reply::Event(Box::new(event.clone())));
        }
        if is_kept(times) {
            self.record.append(event.clone());
        }
        event
    }

    pub(crate) fn spent(&self, mut spent: Spent) {
        let inspector = self.knowledge.inspector();
        (spent.provider, spent.model) = (inspector.scrub(&spent.provider), inspector.scrub(&spent.model));
        self.record.spent(self.user.clone(), spent);
    }

    pub(crate) fn spend(&self) -> Spend {
        self.record.spend(self.user.clone())
    }

    /// Waits until every event so far is written.
    pub(crate) fn flush(&self) {
        self.record.flush();
    }

    pub(crate) fn tally(&self) -> Tally {
        self.seen.lock().tally.clone()
    }
}

impl Seen {
    /// How often this has happened now, whichever process it was.
    fn count(&mut self, event: &Event) -> u64 {
        const EXAMPLES: usize = 8;
        if self.distinct.len() >= DISTINCT_LIMIT {
            self.distinct.clear();
        }
        let times = self.distinct.entry(Event { pid: None, ..event.clone() }).or_default();
        *times += 1;
        let total = match event.verdict {
            Some(Verdict::Block) => &mut self.tally.blocked,
            // A history is sent again with every turn, and its secrets count once.
            Some(Verdict::Redact) if *times == 1 => &mut self.tally.redacted,
            Some(Verdict::Reroute) if *times == 1 => &mut self.tally.rerouted,
            _ => return *times,
        };
        *total += 1;
        if *times == 1 && self.tally.examples.len() < EXAMPLES {
            self.tally.examples.push(event.clone());
        }
        *times
    }
}
