//! The kernel's view of a watched group: its processes, the files that they open, and where their sockets were going.

mod calls;
mod census;
mod cgroup;
mod counted;
mod event;
mod hooks;
mod inbound;
mod observer;
mod offsets;
mod probes;
mod processes;
mod task;

pub(crate) use census::{AgentTask, Census};
pub(crate) use cgroup::Cgroup;
pub(crate) use counted::Counted;
pub(crate) use event::{Observation, Opened};
pub(crate) use hooks::Hooks;
pub(crate) use inbound::Inbound;
pub(crate) use observer::{Observer, Sense};
pub(crate) use probes::{Agents, Origins, Probes, Transport};
pub(crate) use processes::Process;
pub(crate) use task::{Mount, Task};
