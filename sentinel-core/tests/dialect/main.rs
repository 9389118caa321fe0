//! Model calls are recognised, redacted and restored in every dialect.

mod call;
mod frame;
mod provider;
mod redact;
mod restore;
mod round_trip;
mod shell;
mod usage;
mod vault;
