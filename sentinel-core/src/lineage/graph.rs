//! Who reads and writes what. Taint flows along those edges as soon as either end has it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::tool::Does;
use super::{Level, Taint, Tool};

/// How many ended processes and unused pipes are remembered. Their data may still be on its way.
const ENDED_LIMIT: usize = 4096;
/// How many of the files that a process has opened for writing it is taken to hold open.
const OPEN_LIMIT: usize = 64;
/// How many files that hold plain text at most are remembered as suspects.
const SUSPECT_LIMIT: usize = 32_768;
/// A terminal or pipe that outlives its commands is clean again this long after the last tainted one.
const COOLING: Duration = Duration::from_millis(500);

/// Something that carries data between processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    /// A regular file, by inode and then device and generation.
    File(u64, u64),
    /// A pipe or FIFO.
    Pipe(u64, u64),
    /// A socket pair or terminal, whose number is reused as soon as it is closed.
    Line(u64, u64),
}

/// Standard input, output and error.
pub type Streams = [Option<Channel>; 3];

/// How a file was opened.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// For reading.
    pub reads: bool,
    /// For writing.
    pub writes: bool,
    /// It holds nothing.
    pub is_empty: bool,
}

/// The processes, pipes and files of one account's commands. The agent's own processes are not in it.
#[derive(Default)]
pub struct Lineage {
    processes: HashMap<u32, Process>,
    channels: HashMap<Channel, Node>,
    ended: VecDeque<u32>,
    unused: VecDeque<Channel>,
    suspects: VecDeque<Channel>,
    changed: Vec<Channel>,
    now: Duration,
}

#[derive(Clone)]
struct Process {
    tool: Arc<Tool>,
    taint: Option<Taint>,
    strict: bool,
    /// Whether its standard error holds only complaints, as a compressor's does.
    is_quiet: bool,
    parent: Option<u32>,
    /// Its parent's streams when it was forked.
    handed: Streams,
    streams: Streams,
    /// What it writes and reads besides its streams.
    outputs: VecDeque<Channel>,
    inputs: VecDeque<Channel>,
    has_ended: bool,
}

#[derive(Default)]
struct Node {
    taint: Option<Taint>,
    readers: Vec<u32>,
    writers: Vec<u32>,
    /// Whether it has been some process's standard input, and so is not read by the writer's parent.
    is_claimed: bool,
    /// Whether a file may have changed since its content was last looked at.
    is_unexamined: bool,
    /// When a tainted process last stopped writing to it.
    left: Duration,
    /// When the agent last read from it.
    drained: Duration,
}

impl Lineage {
    /// Sets the time of the events that follow.
    pub fn at(&mut self, now: Duration) -> &mut Self {
        self.now = now;
        self
    }

    /// A command's process has forked. `streams` are its own.
    pub fn forked(&mut self, pid: u32, streams: Streams, child: u32) {
        self.forget(child);
        self.has_streams(pid, streams);
        if let Some(parent) = self.processes.get(&pid) {
            // Its taint reaches its streams only when they are next seen: it is probably about to exec.
            let (streams, outputs, inputs) = ([None; 3], VecDeque::new(), VecDeque::new());
            let process =
                Process { parent: Some(pid), handed: parent.streams, streams, outputs, inputs, ..parent.clone() };
            self.processes.insert(child, process);
        }
    }

    /// A command's process has become `tool`. `given` is the taint of its arguments.
    pub fn executed(&mut self, pid: u32, streams: Streams, mut tool: Tool, given: Option<Taint>, strict: bool) {
        let before = self.processes.get(&pid).filter(|process| !process.has_ended).cloned();
        self.forget(pid);
        let inherited = before.as_ref().and_then(|before| {
            let taint = before.taint.as_ref()?;
            match taint.level >= Level::Scripted {
                true => taint.out_of(&before.tool, false),
                false => (tool.inherits || tool.dumps || given.is_some() && taint.is_encoded()).then(|| taint.clone()),
            }
        });
        // What a derived parent gave it as arguments may come back in any message, unless the parent is `tar`.
        let is_helper = before.as_ref().is_some_and(|before| before.is_quiet);
        let is_quiet = match inherited.as_ref().is_some_and(|taint| taint.level == Level::Derived) {
            true if tool.does == Does::Count => {
                tool.does = Does::Text;
                false
            }
            true => is_helper,
            false => matches!(tool.does, Does::Transform | Does::Encode) || is_helper,
        };
        let (parent, handed) = before.map_or((None, [None; 3]), |before| (before.parent, before.handed));
        let (tool, outputs, inputs) = (Arc::new(tool), VecDeque::new(), VecDeque::new());
        let process = Process {
            tool,
            taint: None,
            strict,
            is_quiet,
            parent,
            handed,
            streams: [None; 3],
            outputs,
            inputs,
            has_ended: false,
        };
        self.processes.insert(pid, process);
        self.has_streams(pid, streams);
        inherited.iter().chain(&given).for_each(|taint| self.raise(pid, taint));

        let Some((parent, tool)) = parent.and_then(|parent| Some((parent, self.processes.get(&parent)?.tool.clone())))
        else {
            return;
        };
        for (number, channel) in new_channels(streams, handed) {
            match number {
                0 if tool.feeds => self.add_edge(parent, channel, true),
                // A shell's pipe usually leads to another child, which is known once this one ends.
                1 | 2 if tool.does != Does::Shell => self.add_edge(parent, channel, false),
                _ => {}
            }
        }
    }

    /// A command's process has ended.
    pub fn exited(&mut self, pid: u32, streams: Streams) {
        // Most programs close their streams on the way out.
        let Some(known) = self.processes.get(&pid).map(|process| process.streams) else { return };
        let streams = std::array::from_fn(|number| streams[number].or(known[number]));
        self.has_streams(pid, streams);
        let Process { parent, handed, .. } = self.processes[&pid];
        if let Some(parent) =
            parent.filter(|parent| self.processes.get(parent).is_some_and(|parent| parent.tool.captures))
        {
            for (_, channel) in new_channels(streams, handed).filter(|&(number, _)| number > 0) {
                if let Some(taint) =
                    self.channels.get(&channel).filter(|node| !node.is_claimed).and_then(|node| node.taint.clone())
                {
                    self.raise(parent, &taint);
                }
            }
        }
        self.disconnect(pid);
        self.processes.entry(pid).and_modify(|process| process.has_ended = true);
        self.ended.push_back(pid);
        if self.ended.len() > ENDED_LIMIT
            && let Some(oldest) = self.ended.pop_front()
            && self.processes.get(&oldest).is_some_and(|process| process.has_ended)
        {
            self.processes.remove(&oldest);
        }
    }

    /// The process with this number is the agent's, or is gone.
    pub fn forget(&mut self, pid: u32) {
        self.disconnect(pid);
        self.processes.remove(&pid);
    }

    /// Any watched process has opened a file or FIFO.
    pub fn opened(&mut self, pid: u32, streams: Streams, channel: Channel, access: Access) {
        let is_file = matches!(channel, Channel::File(..));
        if is_file && access.writes && access.is_empty {
            self.judge(channel, None);
        }
        let Some(does) = self.processes.get(&pid).map(|process| process.tool.does) else {
            if is_file && access.writes {
                // The agent can write a secret that it knows into a script.
                self.suspect(channel);
            }
            return;
        };
        if access.reads && !is_file {
            self.add_edge(pid, channel, false);
        } else if access.reads
            && let Some(taint) = self.held(channel).cloned()
        {
            // A subshell may have been given other streams, and will not say so before it writes to them.
            if does == Does::Shell {
                self.has_streams(pid, streams);
            }
            self.raise(pid, &taint);
        }
        if access.writes {
            self.add_edge(pid, channel, true);
            // A shell opens a file for one command, and what it learns later does not go there.
            if does == Does::Shell && is_file {
                self.processes.entry(pid).and_modify(|process| process.outputs.retain(|&other| other != channel));
                self.leave(pid, channel, true);
            }
        }
    }

    /// Whether the content of a file must be looked at before `pid` is said to have read it.
    pub fn needs_examining(&self, pid: u32, file: Channel) -> bool {
        let (Some(node), Some(process)) = (self.channels.get(&file), self.processes.get(&pid)) else { return false };
        let tells_more = |taint: &Taint| {
            taint.level < Level::Scripted && !process.taint.as_ref().is_some_and(|held| held.covers(taint))
        };
        node.is_unexamined && node.taint.as_ref().is_none_or(tells_more)
    }

    /// Says what a file holds, from a look at its content. That stands until it is next written.
    pub fn judge(&mut self, file: Channel, taint: Option<Taint>) {
        if taint.is_none() && !self.channels.contains_key(&file) {
            return;
        }
        let node = self.channels.entry(file).or_default();
        let is_being_written = node.writers.iter().any(|writer| self.processes[writer].taint.is_some());
        let before = node.taint.clone();
        match (is_being_written, taint) {
            (true, Some(taint)) => _ = Taint::merge(&mut node.taint, &taint),
            (true, None) => {}
            (false, taint) => (node.taint, node.is_unexamined) = (taint, !node.writers.is_empty()),
        }
        if node.taint != before {
            self.changed.push(file);
        }
        self.tidy(file);
    }

    /// Taints a process by some other way than a channel.
    pub fn raise(&mut self, pid: u32, taint: &Taint) {
        let mut queue = vec![(pid, taint.clone())];
        while let Some((pid, taint)) = queue.pop() {
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            if Taint::merge(&mut process.taint, &taint.inside(&process.tool)) {
                let outputs: Vec<Channel> = process.written().collect();
                outputs.into_iter().for_each(|channel| self.flow(pid, channel, &mut queue));
            }
        }
    }

    /// Taints every running command, since events were lost and any of them may have read anything.
    pub fn raise_all(&mut self, taint: &Taint, is_meant: impl Fn(u32) -> bool) {
        let running = self.processes.iter().filter(|&(&pid, process)| !process.has_ended && is_meant(pid));
        running.map(|(&pid, _)| pid).collect::<Vec<_>>().into_iter().for_each(|pid| self.raise(pid, taint));
    }

    /// The agent has read from a channel. Gives what that may have held.
    pub fn read_by_agent(&mut self, channel: Channel) -> Option<&Taint> {
        let node = self.channels.get_mut(&channel)?;
        node.drained = self.now;
        node.taint.as_ref()
    }

    /// What a process may hold.
    pub fn taint(&self, pid: u32) -> Option<&Taint> {
        self.processes.get(&pid)?.taint.as_ref()
    }

    /// What a process or any of its running children may hold, since they share the sockets that it listens on.
    pub fn taint_with_children(&self, pid: u32) -> Option<Taint> {
        let family = self
            .processes
            .iter()
            .filter(|&(&other, process)| other == pid || process.parent == Some(pid) && !process.has_ended);
        let mut all = None;
        family.filter_map(|(_, process)| process.taint.as_ref()).for_each(|taint| _ = Taint::merge(&mut all, taint));
        all
    }

    /// What a file or channel may hold.
    pub fn held(&self, channel: Channel) -> Option<&Taint> {
        self.channels.get(&channel)?.taint.as_ref()
    }

    /// What a command's process is running.
    pub fn tool(&self, pid: u32) -> Option<&Tool> {
        self.processes.get(&pid).map(|process| &*process.tool)
    }

    /// Takes in a file's taint from an earlier run.
    pub fn recall(&mut self, file: Channel, taint: Taint) {
        self.channels.insert(file, Node { taint: Some(taint), is_unexamined: true, ..Node::default() });
    }

    /// The files whose taint has changed since the last call.
    pub fn take_changed(&mut self) -> Vec<Channel> {
        std::mem::take(&mut self.changed)
    }

    fn has_streams(&mut self, pid: u32, streams: Streams) {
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

    fn add_edge(&mut self, pid: u32, channel: Channel, writes: bool) {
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
        let is_reused = matches!(channel, Channel::Line(..)) && node.writers.is_empty() && node.readers.is_empty();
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
            // What a terminal was shown is not what is typed into it.
            if let Some(taint) = node.taint.clone().filter(|_| !node.writers.contains(&pid)) {
                self.raise(pid, &taint);
            }
        }
    }

    fn leave(&mut self, pid: u32, channel: Channel, writes: bool) {
        let Some(node) = self.channels.get_mut(&channel) else { return };
        let members = if writes { &mut node.writers } else { &mut node.readers };
        members.iter().position(|&member| member == pid).map(|place| members.swap_remove(place));
        if writes && self.processes.get(&pid).is_some_and(|process| process.taint.is_some()) {
            node.left = self.now;
        }
        self.tidy(channel);
    }

    /// Passes a writer's taint to a channel, and queues it for the channel's readers.
    fn flow(&mut self, pid: u32, channel: Channel, queue: &mut Vec<(u32, Taint)>) {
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
            let readers = node.readers.iter().filter(|reader| !node.writers.contains(reader));
            queue.extend(readers.map(|&reader| (reader, taint.clone())));
        }
    }

    fn suspect(&mut self, file: Channel) {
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

    fn disconnect(&mut self, pid: u32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let (written, read): (Vec<Channel>, Vec<Channel>) =
            (process.written().collect(), process.inputs.iter().copied().chain(process.streams[0]).collect());
        (process.streams, process.outputs, process.inputs) = Default::default();
        written.into_iter().for_each(|channel| self.leave(pid, channel, true));
        read.into_iter().for_each(|channel| self.leave(pid, channel, false));
    }

    /// Drops what nobody uses. A pipe waits its turn: its other end may not have been seen yet.
    fn tidy(&mut self, channel: Channel) {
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

impl Process {
    fn written(&self) -> impl Iterator<Item = Channel> {
        self.streams[1..].iter().flatten().chain(&self.outputs).copied()
    }
}

impl Node {
    fn is_idle(&self) -> bool {
        self.readers.is_empty() && self.writers.is_empty()
    }
}

/// The pipes and lines that were made for a child, by the number of its stream.
fn new_channels(streams: Streams, handed: Streams) -> impl Iterator<Item = (usize, Channel)> {
    let new = streams.into_iter().enumerate().filter(move |(_, channel)| !handed.contains(channel));
    new.filter_map(|(number, channel)| Some((number, channel.filter(|channel| !matches!(channel, Channel::File(..)))?)))
}
