//! Prices, spending caps and routing by cost.
//!
//! Privacy decides first: only a request that may go to the cloud is put to the [`Budget`] and the [`Rule`]s.

mod budget;
mod model;
mod money;
mod price;
mod route;

pub use budget::{Action, Budget, Overrun, Period, Spend};
pub use model::{Pattern, with_model};
pub use money::Money;
pub use price::{LongContext, Price, Prices};
pub use route::{Rule, Target, route};
