//! Joins processes to the channels that they read and write, and lets taint flow along those edges.

use std::time::Duration;

use super::{Channel, ENDED_LIMIT, Level, Lineage, Node, Streams, Taint};

/// How many of the files that a process has opened for writing it is taken to hold open.
const OPEN_LIMIT: usize = 64;
/// How many files that hold plain text at most are remembered as suspects.
const SUSPECT_LIMIT: usize = 32_768;
/// A terminal or pipe that outlives its commands is clean again this long after the last tainted one.
const COOLING: Duration = Duration::from_millis(500);

impl Lineage {
    pub(super) fn has_streams(&mut self, pid: u32, streams: Streams) {
        let Some(process) = self.processes.get_mut(&pid).filter(|process| !process.has_ended) else { return };
        let before = std::mem::replace(&mut process.streams, streams);
        for number in [1, 2, 0].into_iter().filter(|&number| before[number] != streams[number]) {
            if let Some(channel) = streams[number] {
                self.join(pid, channel, number > 0);
                self.channels.entry(channel).and_modify(|node| node.is_claimed |= number == 0);
            }
            if let Some(channel) = before[number] {
                self.leave(pid, channel, number > 0);
            }
        }
    }

    pub(super) fn add_edge(&mut self, pid: u32, channel: Channel, writes: bool) {
        let Some(process) = self.processes.get_mut(&pid).filter(|process| !process.has_ended) else { return };
        let edges = if writes { &mut process.outputs } else { &mut process.inputs };
        let dropped = match edges.iter().position(|&other| other == channel) {
            Some(place) => edges.remove(place),
            None if edges.len() == OPEN_LIMIT => edges.pop_front(),
            None => None,
        };
        edges.push_back(channel);
        self.join(pid, channel, writes);
        if let Some(channel) = dropped {
            self.leave(pid, channel, writes);
        }
    }

    fn join(&mut self, pid: u32, channel: Channel, writes: bool) {
        let node = self.channels.entry(channel).or_default();
        let is_reused = matches!(channel, Channel::Sockets(..) | Channel::Terminal(..))
            && node.writers.is_empty()
            && node.readers.is_empty();
        let has_cooled = !matches!(channel, Channel::File(..))
            && node.drained > Duration::ZERO
            && self.now > node.left.max(node.drained) + COOLING
            && node.writers.iter().all(|writer| self.processes[writer].taint.is_none());
        if is_reused || has_cooled {
            node.taint = None;
        }
        if writes {
            node.writers.push(pid);
            let mut queue = Vec::new();
            self.flow(pid, channel, &mut queue);
            queue.into_iter().for_each(|(reader, taint)| self.raise(reader, &taint));
        } else {
            node.readers.push(pid);
            if let Some(taint) = node.taint.clone().filter(|_| !matches!(channel, Channel::Terminal(..))) {
                self.raise(pid, &taint);
            }
        }
    }

    pub(super) fn leave(&mut self, pid: u32, channel: Channel, writes: bool) {
        let Some(node) = self.channels.get_mut(&channel) else { return };
        let members = if writes { &mut node.writers } else { &mut node.readers };
        members.iter().position(|&member| member == pid).map(|place| members.swap_remove(place));
        if writes && self.processes.get(&pid).is_some_and(|process| process.taint.is_some()) {
            node.left = self.now;
        }
        self.tidy(channel);
    }

    /// Passes a writer's taint to a channel, and queues it for the channel's readers.
    pub(super) fn flow(&mut self, pid: u32, channel: Channel, queue: &mut Vec<(u32, Taint)>) {
        let process = &self.processes[&pid];
        let is_aside = process.is_quiet
            && process.streams[2] == Some(channel)
            && process.streams[1] != Some(channel)
            && !process.outputs.contains(&channel);
        let Some(taint) =
            process.taint.as_ref().filter(|_| !is_aside).and_then(|taint| taint.out_of(&process.tool, process.strict))
        else {
            return;
        };
        if matches!(channel, Channel::File(..)) {
            self.suspect(channel);
        }
        let node = self.channels.entry(channel).or_default();
        if Taint::merge(&mut node.taint, &taint) {
            self.changed.extend(matches!(channel, Channel::File(..)).then_some(channel));
            let readers =
                node.readers.iter().filter(|&&reader| reader != pid && !matches!(channel, Channel::Terminal(..)));
            queue.extend(readers.map(|&reader| (reader, taint.clone())));
        }
    }

    pub(super) fn suspect(&mut self, file: Channel) {
        if !std::mem::replace(&mut self.channels.entry(file).or_default().is_unexamined, true) {
            self.suspects.push_back(file);
        }
        if self.suspects.len() > SUSPECT_LIMIT
            && let Some(oldest) = self.suspects.pop_front()
            && self.channels.get(&oldest).is_some_and(|node| node.is_idle() && node.is_unexamined)
            && self.held(oldest).is_none_or(|taint| taint.level < Level::Derived)
        {
            self.channels.remove(&oldest);
        }
    }

    pub(super) fn disconnect(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let (written, read): (Vec<Channel>, Vec<Channel>) =
            (process.written().collect(), process.inputs.iter().copied().chain(process.streams[0]).collect());
        (process.streams, process.outputs, process.inputs) = Default::default();
        written.into_iter().for_each(|channel| self.leave(pid, channel, true));
        read.into_iter().for_each(|channel| self.leave(pid, channel, false));
    }

    /// Drops what nobody uses. A pipe waits its turn: its other end may not have been seen yet.
    pub(super) fn tidy(&mut self, channel: Channel) {
        let Some(node) = self.channels.get(&channel).filter(|node| node.is_idle()) else { return };
        if !matches!(channel, Channel::File(..)) {
            self.unused.push_back(channel);
        } else if node.taint.is_none() && !node.is_unexamined {
            self.channels.remove(&channel);
        }
        if self.unused.len() > ENDED_LIMIT
            && let Some(oldest) = self.unused.pop_front()
            && self.channels.get(&oldest).is_some_and(Node::is_idle)
            && (self.held(oldest).is_none() || !self.unused.contains(&oldest))
        {
            self.channels.remove(&oldest);
        }
    }
}
