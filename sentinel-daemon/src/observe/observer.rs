//! Hands each of a group's events to the stages that learn from it.

use std::os::fd::AsFd;
use std::sync::Arc;

use sentinel_core::policy::Verdict;
use sentinel_ebpf::{FileId, Header};

use super::processes::Processes;
use super::{Observation, Process};
use crate::daemon::Agent;
use crate::learn::Learner;
use crate::record::{Event, Kind, Reporter};

/// A source of events. Its descriptor is readable when it has some.
pub(crate) trait Sense: AsFd + Send {
    /// Visits every event that was sent before this call, and gives the number that were lost since the last.
    fn drain(&mut self, visit: &mut dyn FnMut(&Header, Observation<'_>)) -> u64;

    /// Has the opens of this file reported under any name. False if there is no room for more.
    fn report_opens(&mut self, inode: u64) -> bool;

    /// Says whether what the agent reads from a channel is still wanted.
    fn copy_output(&mut self, channel: FileId, is_wanted: bool);
}

pub(crate) struct Observer {
    sensor: Box<dyn Sense>,
    processes: Processes,
    learner: Learner,
    reporter: Arc<Reporter>,
}

impl Observer {
    pub(crate) fn new(
        sensor: Box<dyn Sense>,
        learner: Learner,
        _: Arc<Agent>,
        reporter: Arc<Reporter>,
        _strict: bool,
    ) -> Self {
        let mut observer = Self { sensor, processes: Processes::default(), learner, reporter };
        observer.drain(Vec::new);
        observer
    }

    /// Finishes learning from all that has happened. `members` lists the group's processes, if events were lost.
    pub(crate) fn settle(&mut self, members: impl FnOnce() -> Vec<u32>) {
        self.drain(members);
        self.learner.refresh();
    }

    /// Handles the events that are waiting.
    pub(crate) fn drain(&mut self, members: impl FnOnce() -> Vec<u32>) {
        let Self { sensor, processes, learner, reporter } = self;
        let lost = sensor.drain(&mut |header, observation| {
            processes.follow(header, &observation);
            let process = || processes.get(header.pid);
            match observation {
                Observation::Executed { .. } if process().is_agent => learner.executed(header.local_pid),
                Observation::Opened(opened) => {
                    if let source @ Some(_) = learner.opened(&opened) {
                        let reason = if opened.reads { "" } else { "to write it" };
                        reporter.report_sparingly(
                            Event { kind: Kind::Opened, source, ..Event::notice(reason) }.by(&process()),
                        );
                    }
                }
                Observation::Moved { from, to } => learner.moved(&from, &to),
                Observation::Refused(address) => {
                    let event = Event::verdict(Verdict::Block, "a UDP datagram, which cannot be inspected");
                    reporter.report_sparingly(Event { destination: Some(address.to_string()), ..event }.by(&process()));
                }
                _ => {}
            }
        });
        if lost > 0 {
            reporter.notice(format!("{lost} events were lost, so traffic waited for a new search for secret files"));
            learner.rescan(&members());
        }
        for inode in learner.take_new_inodes() {
            sensor.report_opens(inode);
        }
    }

    pub(crate) fn process(&self, pid: u32) -> Process {
        self.processes.get(pid)
    }

    /// The secret files that the agent has opened and that are too large to learn.
    pub(crate) fn oversized(&self) -> Vec<String> {
        self.learner.oversized().iter().cloned().collect()
    }
}
