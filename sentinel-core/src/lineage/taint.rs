//! What a process, a pipe or a file may hold of some secrets.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tool::{Does, Tool};
use crate::secret::SecretId;

/// The matcher sees through this many encodings.
const LAYER_LIMIT: u8 = 2;

/// The mark of having touched a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    /// How far from plain text the secrets may be.
    pub level: Level,
    /// Where the first of them came from.
    pub source: String,
    /// The program that brought it to its level.
    pub through: String,
    /// Which secrets. Empty if that is not known.
    #[serde(skip)]
    pub secrets: Arc<BTreeSet<SecretId>>,
    /// Whether the command asked for the secret by name. One that only came across it, in a search or through a module,
    /// is trusted with output that reads as ordinary text.
    pub is_named: bool,
    pub(super) layers: u8,
}

/// How far from plain text a secret may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// The matcher finds it.
    Text,
    /// A program has had it, and may have put it in an opaque blob.
    Program,
    /// An inline script has it, and may use it or disguise it.
    Scripted,
    /// It may be in any form.
    Derived,
}

impl Taint {
    /// The taint of secrets as they stand in `source`.
    pub fn of(source: impl Into<String>, secrets: impl IntoIterator<Item = SecretId>) -> Self {
        let secrets = Arc::new(secrets.into_iter().collect());
        Self { level: Level::Text, source: source.into(), through: String::new(), secrets, is_named: false, layers: 0 }
    }

    /// The taint of secrets that could not be learned, so that even their plain text would go unnoticed.
    pub fn unknown(source: impl Into<String>) -> Self {
        Self { level: Level::Derived, is_named: true, ..Self::of(source, []) }
    }

    /// The taint of a command that ran while events were lost.
    pub fn unseen() -> Self {
        Self { level: Level::Program, ..Self::of("whatever was read while events were lost", []) }
    }

    /// The level by which its holder's own connections are judged.
    pub fn level_on_the_network(&self) -> Level {
        if self.level == Level::Scripted && !self.is_named { Level::Program } else { self.level }
    }

    /// What `child` starts with, if `parent` held this. `is_given` says that its arguments hold a secret.
    pub(super) fn inherited(&self, parent: &Tool, child: &Tool, is_given: bool) -> Option<Self> {
        let sees_variables = child.inherits || child.dumps || child.is_piped_code && parent.reads_environment;
        match self.level >= Level::Scripted {
            true if parent.does == Does::Shell && !self.is_named && !sees_variables && !child.has_odd_arguments() => {
                None
            }
            true => self.out_of(parent, false),
            false => (sees_variables || is_given && self.layers > 0).then(|| self.clone()),
        }
    }

    /// Whether merging `other` would change nothing.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let is_known = |taint: &Self| !taint.secrets.is_empty();
        self.level >= other.level
            && self.layers >= other.layers
            && self.is_named >= other.is_named
            && (!is_known(self)
                || is_known(other)
                    && (Arc::ptr_eq(&self.secrets, &other.secrets) || self.secrets.is_superset(&other.secrets)))
    }

    /// Adds `other` to what `slot` holds. True if that changed anything.
    pub fn merge(slot: &mut Option<Self>, other: &Self) -> bool {
        let Some(this) = slot else { return slot.replace(other.clone()).is_none() };
        if this.covers(other) {
            return false;
        }
        if other.level > this.level {
            (this.level, this.source, this.through) = (other.level, other.source.clone(), other.through.clone());
        }
        (this.layers, this.is_named) = (this.layers.max(other.layers), this.is_named || other.is_named);
        if other.secrets.is_empty() {
            this.secrets = other.secrets.clone();
        } else if !this.secrets.is_empty() && !this.secrets.is_superset(&other.secrets) {
            Arc::make_mut(&mut this.secrets).extend(other.secrets.iter());
        }
        true
    }

    /// What `tool` holds once it has read this.
    pub(super) fn inside(&self, tool: &Tool) -> Self {
        match tool.does {
            Does::Pack | Does::Transform => self.at_least(Level::Derived, tool),
            Does::Script => self.at_least(Level::Scripted, tool),
            Does::Program => self.at_least(Level::Program, tool),
            _ => self.clone(),
        }
    }

    /// What `tool` writes while it holds this. If `strict`, nothing is taken to be readable.
    pub(super) fn out_of(&self, tool: &Tool, strict: bool) -> Option<Self> {
        Some(match tool.does {
            Does::Count => return None,
            Does::Client if self.level < Level::Scripted => return None,
            _ if strict => Self { is_named: true, ..self.at_least(Level::Derived, tool) },
            // An archive cannot be taken for ordinary text, nor a server's answer for a disguise.
            Does::Pack | Does::Client => Self { is_named: false, ..self.at_least(Level::Derived, tool) },
            _ if self.level == Level::Scripted => self.at_least(Level::Derived, tool),
            Does::Encode if self.layers >= LAYER_LIMIT => self.at_least(Level::Derived, tool),
            Does::Encode => Self { layers: self.layers + 1, ..self.clone() },
            _ => self.clone(),
        })
    }

    fn at_least(&self, level: Level, tool: &Tool) -> Self {
        match self.level < level {
            true => Self { level, through: tool.name.clone(), ..self.clone() },
            false => self.clone(),
        }
    }
}

/// Where it came from, as in `.env through gzip`.
impl fmt::Display for Taint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.through.as_str() {
            "" => out.write_str(&self.source),
            through => write!(out, "{} through {through}", self.source),
        }
    }
}
