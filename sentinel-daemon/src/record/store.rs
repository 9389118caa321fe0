//! The record on disk. One thread writes it in batches, so that the gate does not wait for the disk.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::{Connection, params};
use sentinel_core::cost::Spend;
use serde::Serialize;

use super::{Event, Grouping, Spent, Total, ledger};
use crate::state::State;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE events (id INTEGER PRIMARY KEY, time INTEGER NOT NULL, event TEXT NOT NULL);
    CREATE TABLE ledger (
        user TEXT, day TEXT, provider TEXT, model TEXT, conversation TEXT,
        calls INTEGER, unpriced INTEGER, input INTEGER, cached_input INTEGER, cache_write INTEGER, output INTEGER,
        nanodollars INTEGER,
        PRIMARY KEY (user, day, provider, model, conversation)
    ) WITHOUT ROWID"];
const QUEUE: usize = 4096;

#[derive(Clone)]
pub(crate) struct Record(SyncSender<Order>);

enum Order {
    Append(Timestamp, Box<Event>),
    Spend(String, Box<Spent>),
    Flush(SyncSender<()>),
    Sum(String, SyncSender<Spend>),
}

/// An event with its place in the record.
#[derive(Serialize)]
pub(crate) struct Stored {
    pub(crate) id: i64,
    pub(crate) time: Timestamp,
    #[serde(flatten)]
    pub(crate) event: Event,
}

impl Record {
    pub(crate) fn open(state: &State) -> Result<Self> {
        let database = state.database("record.db", MIGRATIONS)?;
        let (orders, queue) = sync_channel(QUEUE);
        thread::Builder::new().name("record".into()).spawn(move || keep(database, &queue))?;
        Ok(Self(orders))
    }

    pub(crate) fn append(&self, event: Event) {
        _ = self.0.send(Order::Append(Timestamp::now(), Box::new(event)));
    }

    pub(super) fn spent(&self, user: String, spent: Spent) {
        _ = self.0.send(Order::Spend(user, Box::new(spent)));
    }

    /// What a user has spent, every call so far included.
    pub(super) fn spend(&self, user: String) -> Spend {
        let (answer, wait) = sync_channel(1);
        _ = self.0.send(Order::Sum(user, answer));
        wait.recv().unwrap_or_default()
    }

    pub(crate) fn totals(state: &State, by: &[Grouping], since: Option<Date>) -> Result<Vec<Total>> {
        ledger::totals(&state.database("record.db", MIGRATIONS)?, by, since)
    }

    /// Waits until every event so far is written.
    pub(crate) fn flush(&self) {
        let (done, wait) = sync_channel(1);
        _ = self.0.send(Order::Flush(done));
        _ = wait.recv();
    }

    /// Visits every event, oldest first.
    pub(crate) fn read(state: &State, mut visit: impl FnMut(Stored) -> Result<()>) -> Result<()> {
        let database = state.database("record.db", MIGRATIONS)?;
        let mut query = database.prepare("SELECT id, time, event FROM events ORDER BY id")?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let event = serde_json::from_str(row.get_ref(2)?.as_str()?)?;
            visit(Stored { id: row.get(0)?, time: Timestamp::from_microsecond(row.get(1)?)?, event })?;
        }
        Ok(())
    }
}

fn keep(mut database: Connection, queue: &Receiver<Order>) {
    let mut missed = 0;
    while let Ok(first) = queue.recv() {
        let (mut events, mut spending, mut waiting, mut sums) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for order in [first].into_iter().chain(queue.try_iter().take(QUEUE)) {
            match order {
                Order::Append(time, event) => events.push((time, *event)),
                Order::Spend(user, spent) => spending.push((user, *spent)),
                Order::Flush(done) => waiting.push(done),
                Order::Sum(user, answer) => sums.push((user, answer)),
            }
        }
        let count = events.len();
        if missed > 0 {
            events.insert(0, (Timestamp::now(), Event::notice(format!("{missed} events could not be written"))));
        }
        missed = match write(&mut database, &events, &spending) {
            Ok(()) => 0,
            Err(error) => {
                log::error!("cannot write the record: {error:#}");
                missed + count
            }
        };
        drop(waiting);
        for (user, answer) in sums {
            _ = ledger::spend(&database, &user).map(|spend| answer.send(spend));
        }
    }
}

fn write(database: &mut Connection, events: &[(Timestamp, Event)], spending: &[(String, Spent)]) -> Result<()> {
    let batch = database.transaction()?;
    spending.iter().try_for_each(|(user, spent)| ledger::add(&batch, user, spent))?;
    for (time, event) in events {
        let mut insert = batch.prepare_cached("INSERT INTO events (time, event) VALUES (?, ?)")?;
        insert.execute(params![time.as_microsecond(), serde_json::to_string(event)?])?;
    }
    Ok(batch.commit()?)
}
