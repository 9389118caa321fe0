//! The processes that a group already has when its watch begins, and which of them are the agent.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use bytemuck::{Zeroable, bytes_of};
use sentinel_ebpf::{Header, flag, kind};
use serde::{Deserialize, Serialize};

use super::Task;

/// Programs that only start a container's real command and reap its orphans.
const INITS: [&str; 7] = ["tini", "tini-static", "docker-init", "podman-init", "dumb-init", "catatonit", "pause"];

/// A process that is the agent itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct AgentTask {
    pub(crate) task: Task,
    /// The inode of the program that it must still run. The guarded command has none: it may run any.
    pub(crate) executable: Option<u64>,
}

/// Each process with its parent's number, parents first.
pub(crate) struct Census(Vec<(Task, u32)>);

impl Census {
    pub(crate) fn of(members: &[u32]) -> Self {
        let with_parent = |&pid: &u32| Task::of(pid).and_then(|task| Some((task, task.parent()?)));
        let mut tasks: Vec<(Task, u32)> = members.iter().filter_map(with_parent).collect();
        let parents: HashMap<u32, u32> = tasks.iter().map(|&(task, parent)| (task.pid, parent)).collect();
        tasks.sort_by_cached_key(|(task, _)| {
            let ancestors = std::iter::successors(Some(&task.pid), |pid| parents.get(pid));
            (ancestors.take(parents.len() + 1).count(), task.started, task.pid)
        });
        Self(tasks)
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task> {
        self.0.iter().map(|&(task, _)| task)
    }

    pub(crate) fn children_of(&self, parent: Task) -> impl Iterator<Item = Task> {
        self.0.iter().filter(move |&&(_, pid)| pid == parent.pid && parent.is_alive()).map(|&(task, _)| task)
    }

    /// Those that no other process of the group started, unless it is a container's init. The oldest comes first.
    pub(crate) fn topmost(&self) -> Vec<Task> {
        let is_init = |task: &Task| {
            let program = fs::read_link(task.entry("exe")).unwrap_or_default();
            INITS.iter().any(|init| program.ends_with(init))
        };
        let others: HashMap<u32, Task> =
            self.tasks().filter(|task| !is_init(task)).map(|task| (task.pid, task)).collect();
        let tops =
            self.0.iter().filter(|(task, parent)| others.contains_key(&task.pid) && !others.contains_key(parent));
        let mut tops: Vec<Task> = tops.map(|&(task, _)| task).collect();
        tops.sort_by_key(|task| (task.started, task.pid));
        tops
    }

    /// Those of `known` that are still the agent, and their descendants that run the same program with no other between.
    pub(crate) fn agents(&self, known: &[AgentTask]) -> Vec<AgentTask> {
        let (mut agents, mut programs) = (Vec::new(), HashMap::new());
        for &(task, parent) in &self.0 {
            let Some(program) = task.inode("exe") else { continue };
            let is_still = |agent: &&AgentTask| agent.task == task && agent.executable.is_none_or(|own| own == program);
            let relaunched =
                (programs.get(&parent) == Some(&program)).then_some(AgentTask { task, executable: Some(program) });
            if let Some(agent) = known.iter().find(is_still).copied().or(relaunched) {
                programs.insert(task.pid, program);
                agents.push(agent);
            }
        }
        agents
    }

    /// The events that the probes would have sent when these processes started.
    pub(super) fn events(&self, agents: &[AgentTask]) -> Vec<Vec<u8>> {
        let event = |kind: u8, pid: u32, number: u32, text: &[u8]| {
            let flags = if agents.iter().any(|agent| agent.task.pid == pid) { flag::AGENT } else { 0 };
            let header = Header { kind: kind.into(), flags, pid, local_pid: pid, number, ..Header::zeroed() };
            [bytes_of(&header), text].concat()
        };
        let mut events = Vec::new();
        for &(task, parent) in &self.0 {
            if self.tasks().any(|task| task.pid == parent) {
                events.push(event(kind::FORK, parent, task.pid, &[]));
            }
            events.push(event(kind::ARGUMENTS, task.pid, 0, &fs::read(task.entry("cmdline")).unwrap_or_default()));
            let [program, folder] = ["exe", "cwd"].map(|name| fs::read_link(task.entry(name)).unwrap_or_default());
            let strings =
                [program.as_os_str()].into_iter().chain(folder.iter().skip(1).collect::<Vec<_>>().into_iter().rev());
            let text: Vec<u8> = strings.flat_map(|string| [string.as_bytes(), b"\0"].concat()).collect();
            events.push(event(kind::EXEC, task.pid, 0, &text));
        }
        events
    }
}
