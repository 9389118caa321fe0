//! Follows secrets through processes, pipes and files, for what no matcher can see.
//!
//! A [`Taint`] enters a command with a secret file, a tainted argument or a secret variable. Each [`Tool`] passes it on
//! as its row in `rules/tools.toml` says. The agent itself gets none, and its children start clean.

mod content;
mod graph;
mod taint;
mod tool;

pub use content::{DERIVED, is_opaque, may_disguise, samples, unpacked, withheld};
pub use graph::{Access, Channel, Lineage, Streams};
pub use taint::{Level, Taint};
pub use tool::Tool;
