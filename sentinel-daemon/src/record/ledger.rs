//! Tokens and cost, summed by day, provider, model and conversation. Days are the host's own.

use anyhow::Result;
use clap::ValueEnum;
use jiff::ZonedDateTime;
use jiff::civil::Date;
use rusqlite::{Connection, params};
use sentinel_core::cost::{Money, Spend};
use sentinel_core::dialect::Usage;

/// What one call used, or what it has used since it was last counted.
pub(crate) struct Spent {
    pub(super) provider: String,
    pub(super) model: String,
    conversation: String,
    counts: Counts,
}

/// Calls, unpriced calls, input, cached input, cache writes, output and nanodollars.
type Counts = [i64; 7];

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Grouping {
    Day,
    User,
    Provider,
    Model,
    Conversation,
}

pub(crate) struct Total {
    /// One for each grouping.
    pub(crate) names: Vec<String>,
    /// One for each of [`Total::COUNTS`].
    pub(crate) counts: [u64; 6],
    pub(crate) cost: Money,
}

impl Total {
    pub(crate) const COUNTS: [&str; 6] = ["calls", "unpriced", "input", "cached_input", "cache_write", "output"];
}

impl Grouping {
    pub(crate) fn name(self) -> &'static str {
        ["day", "user", "provider", "model", "conversation"][self as usize]
    }
}

impl Spent {
    pub(crate) fn new(
        provider: String,
        model: String,
        conversation: String,
        usage: &Usage,
        cost: Option<Money>,
    ) -> Self {
        let Usage { input, cached_input, cache_write, output, .. } = *usage;
        let counts = [1, cost.is_none().into(), input, cached_input, cache_write, output, cost.map_or(0, Money::nanos)];
        // The server chooses these numbers, and sums of them must not overflow.
        Self { provider, model, conversation, counts: counts.map(|count| count.min(1 << 48).cast_signed()) }
    }

    /// Providers report running totals while they stream.
    pub(crate) fn since(mut self, before: Option<&Self>) -> Self {
        self.counts.iter_mut().zip(before.iter().flat_map(|before| before.counts)).for_each(|(now, then)| *now -= then);
        self
    }
}

pub(super) fn add(database: &Connection, user: &str, spent: &Spent) -> rusqlite::Result<()> {
    let mut add = database.prepare_cached(
        "INSERT INTO ledger VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT DO UPDATE SET
            calls = calls + ?6, unpriced = unpriced + ?7, input = input + ?8, cached_input = cached_input + ?9,
            cache_write = cache_write + ?10, output = output + ?11, nanodollars = nanodollars + ?12",
    )?;
    let (Spent { provider, model, conversation, counts: [a, b, c, d, e, f, g] }, day) =
        (spent, ZonedDateTime::now().date().to_string());
    add.execute(params![user, day, provider, model, conversation, a, b, c, d, e, f, g]).map(drop)
}

pub(super) fn spend(database: &Connection, user: &str) -> rusqlite::Result<Spend> {
    let mut sum = database.prepare_cached("SELECT total(nanodollars) FROM ledger WHERE user = ? AND day >= ?")?;
    let mut since =
        |day: Date| sum.query_one([user, &day.to_string()], |row| Ok(Money::from_nanos(row.get::<_, f64>(0)? as u64)));
    let today = ZonedDateTime::now().date();
    Ok(Spend { today: since(today)?, this_month: since(today.first_of_month())? })
}

pub(super) fn totals(database: &Connection, by: &[Grouping], since: Option<Date>) -> Result<Vec<Total>> {
    let names = by.iter().map(|grouping| grouping.name()).collect::<Vec<_>>().join(", ");
    let sums = Total::COUNTS.map(|count| format!("total({count})")).join(", ");
    let query = format!(
        "SELECT {sums}, total(nanodollars), {names} FROM ledger WHERE day >= ? GROUP BY {names} ORDER BY {names}"
    );
    let mut query = database.prepare(&query)?;
    let rows = query.query_map([since.map(|day| day.to_string()).unwrap_or_default()], |row| {
        let sum = |index| row.get::<_, f64>(index).unwrap_or_default() as u64;
        let names = (0..by.len()).map(|index| row.get(7 + index)).collect::<Result<_, _>>()?;
        Ok(Total { names, counts: std::array::from_fn(sum), cost: Money::from_nanos(sum(6)) })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}
