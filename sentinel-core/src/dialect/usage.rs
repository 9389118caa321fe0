//! The tokens that a reply says were used.

/// What one call used. The four counts do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The model that the reply names, or else the one that was asked for.
    pub model: Option<String>,
    /// Input tokens that were neither read from the provider's cache nor written to it.
    pub input: u64,
    /// Input tokens that were read from the cache.
    pub cached_input: u64,
    /// Input tokens that were written to the cache.
    pub cache_write: u64,
    /// Output tokens, thinking included.
    pub output: u64,
}
