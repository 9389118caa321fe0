//! One guarded command with its descendants: the place where its stages are joined.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Weak};
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns};
use parking_lot::Mutex;
use sentinel_core::inspect::Author;
use sentinel_core::learn::Learned;
use sentinel_core::policy::Mode;
use sentinel_core::secret::{Secret, Shape, Tier, Value};

use crate::config::Config;
use crate::control::{Reply, Watch};
use crate::daemon::{Agent, Daemon};
use crate::deny::Denial;
use crate::gate::{Gate, Listeners, Network};
use crate::learn::{Files, Learner, Start};
use crate::observe::{Cgroup, Observer, Origins, Probes};
use crate::record::Reporter;

pub(crate) struct Group {
    pub(crate) daemon: Arc<Daemon>,
    pub(crate) agent: Arc<Agent>,
    pub(crate) config: Config,
    pub(crate) cgroup: Cgroup,
    pub(crate) origins: Origins,
    pub(crate) network: Network,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) observer: Mutex<Observer>,
    pub(crate) denial: Denial,
    /// Readable when the kernel has events.
    events: OwnedFd,
    scratch: (Files, PathBuf),
}

impl Group {
    /// Guards a cgroup for the `run` with this `pid`. The calling thread joins its network namespace.
    pub(crate) fn start(
        daemon: &Arc<Daemon>,
        watch: Watch,
        pid: i32,
        terminal: SyncSender<Reply>,
    ) -> Result<(Arc<Self>, Gate)> {
        let config = Config::parse(&watch.config)?;
        let (cgroup, start) = (Cgroup::open(&watch.cgroup)?, Start::of(pid)?);
        let agent = daemon.agent(watch.account.uid)?;
        let user = watch.account.name.clone();
        let reporter =
            Arc::new(Reporter::new(daemon.record.clone(), agent.knowledge.clone(), user, config.mode, terminal));
        join_network(pid).context("cannot enter the command's network namespace")?;
        let listeners = Listeners::bind()?;

        let rules = config.path_rules()?;
        // A group that does not enforce would be a way out for one that does.
        let enforces = u32::from(config.mode == Mode::Enforce);
        let (gate, clues) = (listeners.describe(agent.tag ^ enforces, enforces)?, rules.0.clues());
        let files = || Files::of(pid, watch.account.clone());
        let (probes, learner) = thread::scope(|scope| {
            let probes = scope.spawn(|| Probes::attach(&cgroup, gate, &clues));
            let learner =
                files().map(|files| Learner::start(rules, files, &start, agent.knowledge.clone(), reporter.clone()));
            (probes.join(), learner)
        });
        let Probes { sensor, origins } = probes.map_err(|_| anyhow!("cannot load the probes"))??;
        let events = sensor.as_fd().try_clone_to_owned()?;
        let observer = Observer::new(Box::new(sensor), learner??, agent.clone(), reporter.clone(), config.strict);
        let denial = Denial::start(&config.deny.paths, &cgroup, pid, &watch.account, &reporter)?;
        let keyword = |word: &String| Secret {
            value: Value::new(word.trim()),
            name: "a private keyword".into(),
            tier: Tier::S3,
            shape: Shape::Keyword,
            services: Vec::new(),
        };
        let keywords = Learned { secrets: config.private.keywords.iter().map(keyword).collect(), ..Learned::default() };
        agent.knowledge.learn(keywords, crate::learn::CONFIGURATION, Author::User, &reporter);
        release_memory();

        let group = Arc::new(Self {
            daemon: daemon.clone(),
            agent,
            config,
            cgroup,
            origins,
            network: Network::new(watch.roots.clone(), &start.variables),
            reporter,
            events,
            observer: Mutex::new(observer),
            denial,
            scratch: (files()?, watch.scratch.clone()),
        });
        group.agent.groups.lock().push(Arc::downgrade(&group));
        Ok((group.clone(), Gate::open(group, listeners)?))
    }

    /// Finishes learning from all that has happened so far. A read comes before its send, so a verdict that waits for
    /// this can never be ahead of the secret that it is about.
    pub(crate) fn settle(&self) {
        let groups: Vec<Arc<Self>> = self.agent.groups.lock().iter().filter_map(Weak::upgrade).collect();
        for group in groups {
            group.observer.lock().settle(|| group.cgroup.members());
        }
    }

    /// Handles events as they come, until `run`'s socket closes or, without one, until the last process has gone.
    pub(crate) fn observe_until(&self, socket: Option<BorrowedFd<'_>>) {
        let end = match socket {
            Some(socket) => PollFd::new(socket, PollFlags::POLLIN),
            None => PollFd::new(self.cgroup.events().as_fd(), PollFlags::POLLPRI),
        };
        let mut waits = [end, PollFd::new(self.events.as_fd(), PollFlags::POLLIN)];
        while if socket.is_some() { waits[0].any() != Some(true) } else { !self.cgroup.is_empty() } {
            _ = poll(&mut waits, PollTimeout::NONE);
            self.observer.lock().drain(|| self.cgroup.members());
        }
    }

    /// Writes down what is left, and removes what `run` made.
    pub(crate) fn finish(self: &Arc<Self>) {
        self.settle();
        self.agent.groups.lock().retain(|group| !group.ptr_eq(&Arc::downgrade(self)));
        self.reporter.flush();
        self.cgroup.remove();
        _ = fs::remove_dir_all(self.scratch.0.reach(&self.scratch.1));
    }
}

fn join_network(pid: i32) -> Result<()> {
    let theirs = File::open(format!("/proc/{pid}/ns/net"))?;
    if theirs.metadata()?.ino() != fs::metadata("/proc/thread-self/ns/net")?.ino() {
        setns(theirs, CloneFlags::CLONE_NEWNET)?;
    }
    Ok(())
}

/// Parsing BTF takes many times the memory that the daemon needs afterwards.
fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
