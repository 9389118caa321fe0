//! Turns the files that a watched group touches into tainted values.

mod ancestry;
mod files;
mod index;
mod knowledge;
mod learner;
mod stores;
mod tracer;

pub(crate) use files::Files;
pub(crate) use index::Start;
pub(crate) use knowledge::{CONFIGURATION, Knowledge, short_names};
pub(crate) use learner::Learner;
pub(crate) use stores::read_store;
pub(crate) use tracer::Tracer;
