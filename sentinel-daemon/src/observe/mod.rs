//! The kernel's view of a watched group: its processes, the files that they open, and where their sockets were going.

mod calls;
mod cgroup;
mod event;
mod observer;
mod offsets;
mod probes;
mod processes;

pub(crate) use cgroup::Cgroup;
pub(crate) use event::{Observation, Opened};
pub(crate) use observer::{Observer, Sense};
pub(crate) use probes::{Origins, Probes, Transport};
pub(crate) use processes::Process;
