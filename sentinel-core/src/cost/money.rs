//! Amounts that add up exactly.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;

use serde::Deserialize;

const NANOS_PER_DOLLAR: u64 = 1_000_000_000;
/// The largest amount in a configuration, in dollars.
const MOST: f64 = 1e9;

/// An amount in billionths of a US dollar. A configuration gives it in dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "f64")]
pub struct Money(u64);

impl Money {
    /// That many billionths of a dollar, or as many as a database's signed integer holds.
    pub fn from_nanos(nanos: u64) -> Self {
        Self(nanos.min(i64::MAX.cast_unsigned()))
    }

    /// The amount in billionths of a dollar. It fits an `i64`.
    pub fn nanos(self) -> u64 {
        self.0
    }

    /// The amount in dollars, for reports.
    pub fn dollars(self) -> f64 {
        self.0 as f64 / NANOS_PER_DOLLAR as f64
    }
}

impl TryFrom<f64> for Money {
    type Error = String;

    fn try_from(dollars: f64) -> Result<Self, String> {
        if !(0.0..=MOST).contains(&dollars) {
            return Err(format!("an amount of dollars must be a number from 0 to {MOST}, not {dollars}"));
        }
        Ok(Self((dollars * NANOS_PER_DOLLAR as f64).round() as u64))
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_nanos(self.0.saturating_add(other.0))
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

/// Dollars and cents, with more digits for an amount below one cent.
impl fmt::Display for Money {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = if (1..NANOS_PER_DOLLAR / 100).contains(&self.0) { 6 } else { 2 };
        out.pad(&format!("${:.digits$}", self.dollars()))
    }
}
