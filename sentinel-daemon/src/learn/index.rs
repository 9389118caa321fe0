//! Finds secret files before the agent opens them, so that a copy or a pasted value is known too.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sentinel_core::learn::PathRules;
use serde::{Deserialize, Serialize};

use super::Files;

/// How many entries are looked at under each starting point, nearest first. The rest are learned when opened.
const ENTRY_LIMIT: usize = 20_000;
const PLACE_ENTRY_LIMIT: usize = 2_000;
/// Variables that say where a program keeps its credentials.
const PLACE_VARIABLES: [&str; 7] = [
    "OPENCLAW_STATE_DIR",
    "OPENCLAW_CONFIG_PATH",
    "CREDENTIALS_DIRECTORY",
    "KUBECONFIG",
    "DOCKER_CONFIG",
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
];

/// What a guarded command starts with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    #[serde(with = "any_path")]
    pub(super) folder: PathBuf,
    /// Its environment, and the assignments in its arguments, as in `env TOKEN=... agent`.
    pub(crate) variables: Vec<(String, String)>,
}

impl Start {
    /// Taken from the `run` that is about to start the command, or from the agent of an adopted cgroup.
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        let words = [fs::read(format!("/proc/{pid}/environ"))?, fs::read(format!("/proc/{pid}/cmdline"))?].concat();
        Ok(Self { folder: fs::read_link(format!("/proc/{pid}/cwd"))?, variables: assignments(&words) })
    }

    /// What a restart needs of it, which is no secret.
    pub(crate) fn lasting(&self) -> Self {
        let says_where = |(name, _): &&(String, String)| name == "HOME" || PLACE_VARIABLES.contains(&name.as_str());
        Self { folder: self.folder.clone(), variables: self.variables.iter().filter(says_where).cloned().collect() }
    }

    /// The files and folders where the user keeps credentials.
    pub(super) fn places(&self, rules: &PathRules, home: &Path) -> Vec<PathBuf> {
        let named = |wanted: &'static [&str]| {
            let values = self.variables.iter().filter(move |(name, _)| wanted.contains(&name.as_str()));
            values.map(|(_, value)| self.folder.join(value))
        };
        let homes: Vec<PathBuf> = named(&["HOME"]).chain([home.to_owned()]).collect();
        let mut places: Vec<PathBuf> = named(&PLACE_VARIABLES).collect();
        for place in rules.places() {
            match place.strip_prefix("~/") {
                Some(rest) => places.extend(homes.iter().map(|home| home.join(rest))),
                None => places.push(place.into()),
            }
        }
        places.sort();
        places.dedup();
        places
    }
}

/// Serde's own form of a path fails on one that is not UTF-8.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}

/// The `NAME=value` words of a NUL-separated list.
pub(super) fn assignments(words: &[u8]) -> Vec<(String, String)> {
    let words = String::from_utf8_lossy(words);
    let pairs = words.split('\0').filter_map(|word| word.split_once('='));
    let is_name = |name: &str| name.chars().all(|letter| letter.is_ascii_graphic());
    pairs.filter(|(name, _)| is_name(name)).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// The paths under `places` and `folders` that the rules take for secret files.
pub(super) fn search(files: &Files, rules: &PathRules, places: &[PathBuf], folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let starts = places.iter().map(|place| (place, PLACE_ENTRY_LIMIT));
    for (start, mut left) in starts.chain(folders.iter().map(|folder| (folder, ENTRY_LIMIT))) {
        paths.extend(rules.format_of(start).map(|_| start.clone()));
        let mut queue = VecDeque::from([start.clone()]);
        while let Some(folder) = queue.pop_front().filter(|_| left > 0) {
            for (name, is_folder) in files.list(&folder, left).unwrap_or_default() {
                left -= 1;
                let path = folder.join(&name);
                paths.extend(rules.format_of(&path).map(|_| path.clone()));
                if is_folder
                    && !rules.skips_folder(&name)
                    && !["/proc", "/sys", "/dev"].map(Path::new).contains(&&*path)
                {
                    queue.push_back(path);
                }
            }
        }
    }
    paths
}
