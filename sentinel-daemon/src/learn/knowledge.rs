//! One account's tainted values: in memory for the gate, and in the vault for the next start.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use sentinel_core::inspect::{Author, Change, Inspector, Known};
use sentinel_core::learn::Learned;
use sentinel_core::lineage::{Channel, Level, Lineage};
use sentinel_core::pieces::Trails;
use sentinel_core::secret::{Secret, SecretId, Shape, Tier, Value};
use sentinel_core::service::Service;
use serde::{Deserialize, Serialize};

use crate::record::{Event, Kind, Reporter, Vault};

/// The source of the user's private keywords.
pub(crate) const CONFIGURATION: &str = "the configuration";

pub(crate) struct Knowledge {
    vault: Arc<Vault>,
    shelf: String,
    inspector: RwLock<Inspector>,
    /// Variables that the user's configuration ties to a service.
    references: Mutex<Vec<(String, Service)>>,
    pub(crate) lineage: Mutex<Lineage>,
    /// The inodes of tainted files, in the order in which they became so. Each group's sensor is told of them all.
    tainted_files: Mutex<(Vec<u64>, HashSet<Channel>)>,
    pub(crate) trails: Mutex<Trails>,
    /// The one name that tainted processes have looked up under each domain.
    lookups: Mutex<HashMap<String, String>>,
}

/// A vault item is this as JSON, a line feed, and the value.
#[derive(Serialize, Deserialize)]
struct Label {
    name: String,
    tier: Tier,
    shape: Shape,
    services: Vec<Service>,
    source: String,
    refused: Vec<Service>,
    used: bool,
    author: Author,
}

impl Knowledge {
    pub(crate) fn load(vault: Arc<Vault>, uid: u32) -> Result<Self> {
        let shelf = format!("secrets of {uid}");
        let mut inspector = Inspector::new(vault.key_for(&shelf));
        vault.each(&shelf, |item| {
            let (label, value) = item.split_at(memchr::memchr(b'\n', item).context("a vault item has no value")?);
            let Label { name, tier, shape, services, source, refused, used, author } = serde_json::from_slice(label)?;
            let secret = Secret { value: Value::new(&value[1..]), name, tier, shape, services };
            inspector.add(Known { secret, source, refused, used, author });
            Ok(())
        })?;
        let (mut lineage, mut inodes, mut stored) = (Lineage::default(), Vec::new(), HashSet::new());
        vault.each(&format!("files with {shelf}"), |item| {
            if let (file @ Channel::File(inode, _), Some(taint)) = serde_json::from_slice(item)? {
                lineage.recall(file, taint);
                inodes.push(inode);
                stored.insert(file);
            }
            Ok(())
        })?;
        let (references, trails, lookups) = Default::default();
        let (lineage, tainted_files) = (Mutex::new(lineage), Mutex::new((inodes, stored)));
        Ok(Self {
            vault,
            shelf,
            inspector: RwLock::new(inspector),
            references,
            lineage,
            tainted_files,
            trails,
            lookups,
        })
    }

    pub(crate) fn inspector(&self) -> RwLockReadGuard<'_, Inspector> {
        self.inspector.read_recursive()
    }

    /// Taints what a source gave away, and gives the ids of its secrets.
    pub(crate) fn learn(&self, learned: Learned, source: &str, author: Author, reporter: &Reporter) -> Vec<SecretId> {
        let Learned { mut secrets, references, notes } = learned;
        let (short, own) = (short_names(&secrets), secrets.len());
        for secret in &mut secrets {
            let references = self.references.lock();
            let named = references.iter().filter(|(name, _)| *name == secret.name);
            secret.services.extend(named.map(|(_, service)| service.clone()));
        }
        for (name, service) in references {
            let with_service = |secret: &Secret| Secret { services: vec![service.clone()], ..secret.clone() };
            let inspector = self.inspector();
            let earlier = inspector.all().map(|(_, known)| &known.secret).chain(&secrets);
            let referred: Vec<Secret> = earlier.filter(|secret| secret.name == name).map(with_service).collect();
            secrets.extend(referred);
            let (mut references, reference) = (self.references.lock(), (name, service));
            if author == Author::User && !references.contains(&reference) {
                references.push(reference);
            }
        }

        let (mut ids, changes) = self.inspector.write().learn(secrets, source, author);
        ids.truncate(own);
        // A keyword lasts as long as the configuration names it.
        if source != CONFIGURATION {
            self.keep(changes.iter().map(|&(Change::Added(id) | Change::Updated(id))| id), reporter);
        }
        for change in changes {
            if let Change::Added(id) = change {
                let event = Event { kind: Kind::Learned, ..Event::default() }.about(self.inspector().get(id));
                reporter.report(event);
            }
        }
        for note in notes.into_iter().chain(short) {
            reporter.notice(format!("{source}: {note}"));
        }
        ids
    }

    /// Stores the files whose taint has changed, and gives all the channels whose taint has.
    pub(super) fn keep_lineage(&self, reporter: &Reporter) -> Vec<Channel> {
        let (mut lineage, mut items) = (self.lineage.lock(), Vec::new());
        let (changed, (inodes, stored)) = (lineage.take_changed(), &mut *self.tainted_files.lock());
        for &file in &changed {
            let (Channel::File(inode, rest), taint) = (file, lineage.held(file)) else { continue };
            // What a program wrote is a suspect only while the sensor remembers it. A build writes thousands.
            let taint = taint.filter(|taint| taint.level != Level::Program);
            if taint.is_some() && stored.insert(file) {
                inodes.push(inode);
            }
            if taint.is_some() || stored.remove(&file) {
                items.push((
                    [inode, rest].map(u64::to_le_bytes).concat(),
                    serde_json::to_vec(&(file, taint)).unwrap_or_default(),
                ));
            }
        }
        drop(lineage);
        if !items.is_empty()
            && let Err(error) = self.vault.put(&format!("files with {}", self.shelf), items)
        {
            reporter.notice(format!("{error:#}. A restart will forget which files were made from secrets"));
        }
        changed
    }

    /// The inodes of the tainted files after the first `known`.
    pub(crate) fn tainted_inodes(&self, known: usize) -> Vec<u64> {
        self.tainted_files.lock().0[known..].to_vec()
    }

    /// Whether `prefix` is the only name that tainted processes have looked up under `domain`, which it now may be.
    pub(crate) fn is_only_lookup(&self, domain: &str, prefix: &str) -> bool {
        const DOMAIN_LIMIT: usize = 64;
        let mut lookups = self.lookups.lock();
        let has_room = lookups.len() < DOMAIN_LIMIT || lookups.contains_key(domain);
        has_room && lookups.entry(domain.to_owned()).or_insert_with(|| prefix.to_owned()) == prefix
    }

    /// See [`Inspector::used_with`].
    pub(crate) fn used_with(&self, id: SecretId, provider: Option<Service>, reporter: &Reporter) {
        self.inspector.write().used_with(id, provider);
        self.keep([id].into_iter(), reporter);
    }

    fn keep(&self, ids: impl ExactSizeIterator<Item = SecretId>, reporter: &Reporter) {
        if ids.len() == 0 {
            return;
        }
        let inspector = self.inspector();
        let item = |id| {
            let Known { secret, source, refused, used, author } = inspector.get(id).clone();
            let identity = *inspector.identity(&secret).as_bytes();
            let Secret { value, name, tier, shape, services } = secret;
            let label = serde_json::to_vec(&Label { name, tier, shape, services, source, refused, used, author });
            (identity, [&label.unwrap_or_default(), &b"\n"[..], value.expose()].concat())
        };
        if let Err(error) = self.vault.put(&self.shelf, ids.map(item)) {
            reporter.notice(format!("{error:#}. New values are guarded, but a restart will forget rotated ones"));
        }
    }
}

/// A note that names the secrets which cannot be found alone, if there are any.
pub(crate) fn short_names(secrets: &[Secret]) -> Option<String> {
    let short = secrets.iter().filter(|secret| matches!(secret.shape, Shape::Short { .. }));
    let mut names: Vec<&str> = short.map(|secret| secret.name.as_str()).collect();
    names.dedup();
    (!names.is_empty())
        .then(|| format!("too short or common to find alone, so hidden only beside its name: {}", names.join(", ")))
}
