//! Decides when a group's secret files must be read, and reads them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use sentinel_core::inspect::Author;
use sentinel_core::learn::{self, FILE_LIMIT, Format, Learned, PathRules};

use super::files::{Found, Identity};
use super::{Files, Knowledge, Start, index, stores};
use crate::observe::Opened;
use crate::record::Reporter;

pub(crate) struct Learner {
    rules: PathRules,
    files: Files,
    knowledge: Arc<Knowledge>,
    reporter: Arc<Reporter>,
    folder: PathBuf,
    places: Vec<PathBuf>,
    sources: HashMap<Identity, Source>,
    inodes: HashSet<u64>,
    /// Those that the sensor has not been told of.
    new_inodes: Vec<u64>,
    /// A file can change under a descriptor that is already open, and no open would tell.
    changes: Inotify,
    watched: HashMap<WatchDescriptor, HashSet<Identity>>,
    changed: HashSet<Identity>,
    oversized: BTreeSet<String>,
}

/// A secret file.
struct Source {
    /// The path that made it one.
    name: PathBuf,
    /// Where it was last seen.
    path: PathBuf,
    format: Format,
    author: Author,
    /// Its size and times when it was last read.
    stamp: Option<[i64; 3]>,
}

impl Learner {
    /// Learns the environment, and the secret files in the working folder and the usual places.
    pub(crate) fn start(
        rules: PathRules,
        files: Files,
        start: &Start,
        knowledge: Arc<Knowledge>,
        reporter: Arc<Reporter>,
    ) -> Result<Self> {
        let changes = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        let mut learner = Self {
            places: start.places(&rules, &files.account.home),
            folder: start.folder.clone(),
            rules,
            files,
            knowledge,
            reporter,
            sources: HashMap::new(),
            inodes: HashSet::new(),
            new_inodes: Vec::new(),
            changes: changes.context("cannot follow changes to files: raise fs.inotify.max_user_instances")?,
            watched: HashMap::new(),
            changed: HashSet::new(),
            oversized: BTreeSet::new(),
        };
        learner.index(Vec::new(), Author::User);
        learner.environment(&start.variables, Author::User);
        learner.refresh();
        Ok(learner)
    }

    /// The secret files found since the last call, whose opens must be reported under any name.
    pub(crate) fn take_new_inodes(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.new_inodes)
    }

    /// Learns the environment of a process of the agent's, which a wrapper script may have added to.
    pub(crate) fn executed(&mut self, pid: u32) {
        let words = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        self.environment(&index::assignments(&words), Author::Agent);
    }

    /// Learns a file that a process opened, and gives its name if it is a secret file.
    pub(crate) fn opened(&mut self, opened: &Opened) -> Option<String> {
        let asked = opened.path.with_file_name("").join(&opened.asked);
        let named = self.named(&opened.path).or_else(|| self.named(&asked));
        if named.is_none() && !self.inodes.contains(&opened.file.inode) {
            return None;
        }
        let by_handle = Found::behind(&opened.handle).ok().filter(|found| found.about.ino() == opened.file.inode);
        let found = by_handle.or_else(|| self.files.find(&opened.path).ok());
        let is_missed = found.as_ref().is_none_or(|found| found.about.ino() != opened.file.inode);
        if let Some((name, format)) = &named
            && is_missed
            && opened.reads
            && format.is_certain()
            && !self.inodes.contains(&opened.file.inode)
        {
            self.reporter.notice(format!("{} was gone before it could be learned", name.display()));
        }
        let found = found?;
        let source =
            self.visit(&found, &opened.path, named, if opened.writes { Author::Agent } else { Author::User })?;
        let (name, format) = (source.name.display().to_string(), source.format);
        if opened.reads && format.is_certain() && format != Format::Sqlite && found.about.len() > FILE_LIMIT as u64 {
            self.oversized.insert(name.clone());
        }
        format.is_certain().then_some(name)
    }

    /// Follows a secret file to its new name, or learns one that has just got its name.
    pub(crate) fn moved(&mut self, from: &Path, to: &Path) {
        if let Some(named) = self.named(from).or_else(|| self.named(to))
            && let Ok(found) = self.files.find(to)
        {
            let author = if self.named(to).is_some() { Author::Agent } else { Author::User };
            self.visit(&found, to, Some(named), author);
        }
    }

    /// Reads the files that have changed. It comes before every verdict.
    pub(crate) fn refresh(&mut self) {
        while let Ok(events) = self.changes.read_events() {
            for event in events {
                // A database's folder is watched, since it writes to a log beside it.
                let is_meant = |id: &&Identity| match (&event.name, self.sources[id].path.file_name()) {
                    (Some(name), Some(own)) => {
                        matches!(name.as_bytes().strip_prefix(own.as_bytes()), Some(b"" | b"-wal"))
                    }
                    _ => true,
                };
                self.changed.extend(self.watched.get(&event.wd).into_iter().flatten().filter(is_meant));
                if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    self.changed.extend(self.sources.keys());
                }
                if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                    self.watched.remove(&event.wd);
                }
            }
        }
        for id in std::mem::take(&mut self.changed) {
            if let Some(found) = self.files.find(&self.sources[&id].path).ok().filter(|found| found.identity() == id) {
                self.read(&found);
            }
        }
    }

    /// Makes up for lost events by looking wherever the group's processes are and at whatever they hold open.
    pub(crate) fn rescan(&mut self, members: &[u32]) {
        let mut folders: BTreeSet<PathBuf> =
            self.sources.values().map(|source| source.path.with_file_name("")).collect();
        for pid in members {
            folders.extend(fs::read_link(format!("/proc/{pid}/cwd")));
            for entry in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
                if let (Ok(path), Ok(found)) = (fs::read_link(entry.path()), Found::behind(&entry.path())) {
                    self.visit(&found, &path, self.named(&path), Author::Agent);
                }
            }
        }
        self.index(folders.into_iter().collect(), Author::Agent);
    }

    /// The secret files that the agent has opened and that are too large to learn.
    pub(crate) fn oversized(&self) -> &BTreeSet<String> {
        &self.oversized
    }

    fn index(&mut self, mut folders: Vec<PathBuf>, author: Author) {
        folders.push(self.folder.clone());
        for path in index::search(&self.files, &self.rules, &self.places, &folders) {
            if let Ok(found) = self.files.find(&path) {
                self.visit(&found, &path, self.named(&path), author);
            }
        }
    }

    fn environment(&self, variables: &[(String, String)], author: Author) {
        self.knowledge.learn(learn::read_environment(variables), "the environment", author, &self.reporter);
    }

    fn named(&self, path: &Path) -> Option<(PathBuf, Format)> {
        self.rules.format_of(path).map(|format| (path.to_owned(), format))
    }

    /// Brings what is known of a file up to date, if its name or its past make it a secret file.
    fn visit(
        &mut self,
        found: &Found,
        path: &Path,
        named: Option<(PathBuf, Format)>,
        author: Author,
    ) -> Option<&Source> {
        let id = found.identity();
        if !self.sources.contains_key(&id) {
            let (name, format) = named?;
            if found.about.file_type().is_fifo() {
                self.reporter
                    .notice(format!("{} is a FIFO, not a regular file, so it cannot be learned", name.display()));
            }
            if !found.about.is_file() || found.is_synthetic() {
                return None;
            }
            self.follow(found, path, format);
            self.sources.insert(id, Source { name, path: path.to_owned(), format, author, stamp: None });
        }
        let source = self.sources.get_mut(&id)?;
        path.clone_into(&mut source.path);
        if author == Author::Agent {
            source.author = author;
        }
        match source.format {
            // Its owner opens it all the time, and must not find it locked while setting it up.
            Format::Sqlite if source.stamp.is_none() => _ = self.changed.insert(id),
            Format::Sqlite => {}
            _ if source.stamp != Some(stamp(&found.about)) => self.read(found),
            _ => {}
        }
        self.sources.get(&id)
    }

    fn follow(&mut self, found: &Found, path: &Path, format: Format) {
        self.inodes.insert(found.about.ino());
        self.new_inodes.push(found.about.ino());
        let folder = (format == Format::Sqlite).then(|| self.files.find(&path.with_file_name("")).ok()).flatten();
        let events = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CLOSE_WRITE;
        let events = if folder.is_some() { AddWatchFlags::IN_MODIFY } else { events };
        match self.changes.add_watch(&folder.as_ref().unwrap_or(found).path(), events) {
            Ok(watch) => _ = self.watched.entry(watch).or_default().insert(found.identity()),
            Err(error) => self.reporter.notice(format!("cannot follow changes to {}: {error}", path.display())),
        }
    }

    fn read(&mut self, found: &Found) {
        let Some(source) = self.sources.get_mut(&found.identity()) else { return };
        source.stamp = Some(stamp(&found.about));
        let noted = |note: String| Learned { notes: vec![note], ..Learned::default() };
        let mut learned = match source.format {
            Format::Sqlite => {
                self.files.account.with_rights(|| stores::read_store(&found.path())).unwrap_or_else(|error| {
                    source.stamp = None;
                    noted(format!("its credentials cannot be read: {error}"))
                })
            }
            format => match self.files.read(found, FILE_LIMIT) {
                Ok(Some(content)) => learn::read(format, &source.name, &content),
                Ok(None) if format.is_certain() => noted(format!(
                    "too large to learn (the limit is {} MiB). Once the agent reads it, nothing more is sent",
                    FILE_LIMIT >> 20
                )),
                Err(error) if error.kind() != ErrorKind::PermissionDenied => noted(format!("cannot be read: {error}")),
                // Not a secret file after all, or not one that the agent can read.
                Ok(None) | Err(_) => Learned::default(),
            },
        };
        // A cloned project must not be able to name itself as the service of the user's variables.
        if !self.places.iter().any(|place| source.name == *place || source.name.parent() == Some(place)) {
            learned.references.clear();
        }
        self.knowledge.learn(learned, &source.name.display().to_string(), source.author, &self.reporter);
    }
}

fn stamp(about: &Metadata) -> [i64; 3] {
    [about.len().cast_signed(), about.ctime(), about.ctime_nsec()]
}
