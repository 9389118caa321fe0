//! What a call costs.

use serde::Deserialize;

use super::model::Name;
use super::{Money, Pattern};
use crate::dialect::Usage;

const BUILT_IN: &str = include_str!("../../../rules/prices.toml");

/// One `[[price]]` row, in dollars per million tokens.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// The models that it is for.
    pub model: Pattern,
    /// For input that is not cached.
    pub input: Money,
    /// For input read from the cache; `input` if absent.
    pub cached_input: Option<Money>,
    /// For input written to the cache; `input` if absent.
    pub cache_write: Option<Money>,
    /// For output, thinking included.
    pub output: Money,
    /// The rates of a call with a long input.
    pub long: Option<LongContext>,
}

/// The rates that replace those of a [`Price`] for a whole call, once its input is long.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LongContext {
    /// The most input tokens, cached or not, that the ordinary rates cover.
    pub above: u64,
    /// See [`Price::input`].
    pub input: Money,
    /// See [`Price::cached_input`].
    pub cached_input: Option<Money>,
    /// See [`Price::cache_write`].
    pub cache_write: Option<Money>,
    /// See [`Price::output`].
    pub output: Money,
}

/// The user's rows, and then the built-in ones.
#[derive(Clone, Debug)]
pub struct Prices(Vec<Price>);

impl Prices {
    /// The built-in table, with `overrides` taking precedence in their order.
    pub fn new(overrides: impl IntoIterator<Item = Price>) -> Self {
        #[derive(Deserialize)]
        struct Table {
            price: Vec<Price>,
        }
        let table: Table = toml::from_str(BUILT_IN).expect("the built-in prices are tested");
        Self(overrides.into_iter().chain(table.price).collect())
    }

    /// The row for `model`.
    pub fn of(&self, model: &str) -> Option<&Price> {
        let name = Name::new(model);
        self.0.iter().find(|price| price.model.accepts(&name))
    }

    /// What `usage` cost. `None` if the model has no price, which is not the same as free.
    pub fn cost(&self, usage: &Usage) -> Option<Money> {
        let price = self.of(usage.model.as_deref()?)?;
        let prompt = usage.input.saturating_add(usage.cached_input).saturating_add(usage.cache_write);
        let (input, cached_input, cache_write, output) = match &price.long {
            Some(long) if prompt > long.above => (long.input, long.cached_input, long.cache_write, long.output),
            _ => (price.input, price.cached_input, price.cache_write, price.output),
        };
        let items = [
            (usage.input, input),
            (usage.cached_input, cached_input.unwrap_or(input)),
            (usage.cache_write, cache_write.unwrap_or(input)),
            (usage.output, output),
        ];
        let millionths = items.map(|(tokens, rate)| u128::from(tokens) * u128::from(rate.nanos()));
        let nanos = millionths.into_iter().fold(0, u128::saturating_add).div_ceil(1_000_000);
        Some(Money::from_nanos(nanos.try_into().unwrap_or(u64::MAX)))
    }
}
