//! Prices, spending caps and routing by cost.
