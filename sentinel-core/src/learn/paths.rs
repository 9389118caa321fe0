//! Which paths hold secrets: the rows of `rules/paths.toml`, and the user's own patterns.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Format;
use super::pattern::{Clue, Pattern, PatternError, readings, wildcard_matches};

/// The rules that tell a secret file by its path.
#[derive(Clone, Debug)]
pub struct PathRules {
    builtin: &'static Table,
    extra: Vec<Pattern>,
    extra_places: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    places: Vec<String>,
    skipped_folders: Vec<String>,
    files: Vec<Row>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    format: Format,
    patterns: Vec<Pattern>,
    #[serde(default)]
    except: Vec<String>,
    service: Option<String>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("../../../rules/paths.toml")).expect("rules/paths.toml is valid"));

impl PathRules {
    /// The rules that ship with Sentinel.
    pub fn builtin() -> Self {
        Self { builtin: &TABLE, extra: Vec::new(), extra_places: Vec::new() }
    }

    /// The built-in rules, and the user's `globs`, whose files are read as [`Format::Auto`].
    pub fn with_extra(globs: &[String]) -> Result<Self, PatternError> {
        let mut rules = Self::builtin();
        for glob in globs {
            for reading in readings(glob) {
                rules.extra.push(reading.parse()?);
            }
            let fixed: Vec<_> = glob.split('/').take_while(|part| !part.contains(['*', '?'])).collect();
            let fixed = fixed.join("/");
            if fixed.starts_with('/') || fixed.starts_with("~/") {
                rules.extra_places.push(fixed.trim_end_matches('/').to_owned());
            }
        }
        Ok(rules)
    }

    /// How the file at the absolute `path` is read, or `None` if it is no secret file. ASCII letter case is ignored.
    pub fn format_of(&self, path: &Path) -> Option<Format> {
        with_parts(path, |parts| {
            let builtin = self.builtin.row_of(parts).map(|row| row.format);
            // The user's word outweighs a rule that only suspects a secret.
            if builtin != Some(Format::PossibleKey) && builtin.is_some() {
                return builtin;
            }
            self.extra.iter().any(|pattern| pattern.matches(parts)).then_some(Format::Auto).or(builtin)
        })
    }

    /// Whether one of the user's own patterns matches `path`.
    pub fn is_extra(&self, path: &Path) -> bool {
        !self.extra.is_empty() && with_parts(path, |parts| self.extra.iter().any(|pattern| pattern.matches(parts)))
    }

    /// A filter for the kernel: each path that [`Self::format_of`] accepts matches one of these.
    pub fn clues(&self) -> Vec<Clue> {
        let patterns = self.builtin.files.iter().flat_map(|row| &row.patterns).chain(&self.extra);
        // Reading /proc/PID/environ dumps an environment.
        let environment = Clue::Name("environ".into());
        let all: BTreeSet<&Clue> = patterns.map(Pattern::clue).chain([&environment]).collect();
        all.iter().filter(|clue| !all.iter().any(|other| other.covers(clue))).map(|&clue| clue.clone()).collect()
    }

    /// The folders and files to index at the start. Each is absolute or begins with `~/`.
    pub fn places(&self) -> Vec<String> {
        [self.builtin.places.as_slice(), &self.extra_places].concat()
    }

    /// Whether a folder of this name is not worth walking at the start.
    pub fn skips_folder(&self, name: &OsStr) -> bool {
        self.builtin.skipped_folders.iter().any(|skipped| name.eq_ignore_ascii_case(skipped))
    }
}

/// The row of `rules/services.toml` that the credentials at `path` belong to, unless the file says otherwise.
pub(super) fn usual_service(path: &Path) -> Option<&'static str> {
    with_parts(path, |parts| TABLE.row_of(parts)?.service.as_deref())
}

impl Table {
    fn row_of(&self, parts: &[&[u8]]) -> Option<&Row> {
        let name = parts.last()?;
        self.files.iter().find(|row| {
            row.patterns.iter().any(|pattern| pattern.matches(parts))
                && !row.except.iter().any(|except| wildcard_matches(except.as_bytes(), name))
        })
    }
}

fn with_parts<T>(path: &Path, look: impl FnOnce(&[&[u8]]) -> T) -> T {
    let path = path.as_os_str().as_encoded_bytes().to_ascii_lowercase();
    let parts: Vec<_> = path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    look(&parts)
}
