//! `sentinel usage`.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use jiff::civil::Date;
use serde_json::{Map, Value};

use super::{StateFolder, say};
use crate::record::{Grouping, Record, Total, printable};

/// Show the tokens that models used, and what they cost
#[derive(Args)]
pub(super) struct Usage {
    /// What to sum by
    #[arg(long, value_delimiter = ',', default_value = "provider,model,conversation")]
    by: Vec<Grouping>,
    /// The first day to count, such as 2027-01-31
    #[arg(long, value_name = "DAY")]
    since: Option<Date>,
    /// Print one JSON object a line, with the cost in US dollars
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state: StateFolder,
}

impl Usage {
    pub(super) fn run(self) -> Result<()> {
        let totals = Record::totals(&self.state.open()?, &self.by, self.since)?;
        let titles: Vec<&str> = self.by.iter().map(|by| by.name()).chain(Total::COUNTS).chain(["cost"]).collect();
        let mut out = io::stdout().lock();
        if self.json {
            for Total { names, counts, cost } in totals {
                let values =
                    names.into_iter().map(Value::from).chain(counts.map(Value::from)).chain([cost.dollars().into()]);
                let row: Map<String, Value> = titles.iter().map(|&title| title.to_owned()).zip(values).collect();
                writeln!(out, "{}", Value::Object(row))?;
            }
            return Ok(());
        }
        if totals.is_empty() {
            say("no model has reported any usage");
            return Ok(());
        }
        let cells = |total: &Total| -> Vec<String> {
            let numbers = total.counts.iter().map(u64::to_string).chain([total.cost.to_string()]);
            total.names.iter().map(|name| printable(name)).chain(numbers).collect()
        };
        let heading = titles.iter().map(|title| title.replace('_', " ")).collect();
        let rows: Vec<Vec<String>> = [heading].into_iter().chain(totals.iter().map(cells)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
        let widths: Vec<usize> = (0..titles.len()).map(width).collect();
        for row in &rows {
            let pad = |(column, (cell, &width)): (usize, (&String, &usize))| match column < self.by.len() {
                true => format!("{cell:width$}"),
                false => format!("{cell:>width$}"),
            };
            writeln!(out, "{}", row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  "))?;
        }
        Ok(())
    }
}
