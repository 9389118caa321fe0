//! Model calls are recognised, redacted and restored in every dialect.

mod call;
mod frame;
