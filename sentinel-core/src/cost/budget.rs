//! Caps on spending.

use std::fmt;

use serde::Deserialize;

use super::Money;

/// The `[budget]` table. The default has no cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// The cap for one day.
    pub daily: Option<Money>,
    /// The cap for one calendar month.
    pub monthly: Option<Money>,
    /// What happens to cloud requests once a cap is reached.
    pub action: Action,
}

/// What happens to a cloud request past a cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// It goes out, and the user is told.
    #[default]
    Warn,
    /// It goes to the local model.
    Local,
    /// It is answered with a notice.
    Block,
}

/// What has been spent so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spend {
    /// Today.
    pub today: Money,
    /// This month, today included.
    pub this_month: Money,
}

/// The time that a cap covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// One day.
    Daily,
    /// One calendar month.
    Monthly,
}

/// A cap that has been reached. It displays as a sentence for the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun {
    /// What to do with the request.
    pub action: Action,
    /// Which cap.
    pub period: Period,
    /// Its amount.
    pub cap: Money,
    /// What has been spent in its period.
    pub spent: Money,
}

impl Budget {
    /// The cap that `spend` has reached, if any. The monthly one comes first, as waiting a day does not lift it.
    pub fn verdict(&self, spend: Spend) -> Option<Overrun> {
        let caps = [(Period::Monthly, self.monthly, spend.this_month), (Period::Daily, self.daily, spend.today)];
        caps.into_iter().find_map(|(period, cap, spent)| {
            cap.filter(|&cap| spent >= cap).map(|cap| Overrun { action: self.action, period, cap, spent })
        })
    }
}

impl fmt::Display for Overrun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, when) = match self.period {
            Period::Daily => ("daily", "today"),
            Period::Monthly => ("monthly", "this month"),
        };
        write!(out, "The {name} budget of {} is used up: {} spent {when}.", self.cap, self.spent)
    }
}
