//! The user's patterns, and the other names that the same files have.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use sentinel_core::learn::Glob;

use crate::account::Account;
use crate::observe;

pub(super) const ANY_FOLDERS: &[u8] = b"**";
/// In place of a device: the root of the tree of mounts.
pub(super) const MOUNTED: u32 = 0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rule {
    pub(super) parts: Vec<Vec<u8>>,
    /// The device at whose root it starts, or `None` if it matches in any folder.
    pub(super) root: Option<u32>,
}

impl From<Glob> for Rule {
    fn from(glob: Glob) -> Self {
        Self { parts: glob.parts.into_iter().map(String::into_bytes).collect(), root: glob.rooted.then_some(MOUNTED) }
    }
}

pub(super) fn as_written(patterns: &[String]) -> Result<BTreeSet<Rule>> {
    let mut rules = BTreeSet::new();
    for pattern in patterns {
        let is_others_home = pattern.starts_with('~') && !pattern.starts_with("~/");
        ensure!(!is_others_home, "[deny] {pattern:?}: only `~/` is understood; write the folder out");
        for glob in Glob::of_file_or_folder(pattern).context("[deny]")? {
            let spells_something = glob.parts.concat().contains(|letter| letter != '*' && letter != '?');
            ensure!(spells_something, "[deny] {pattern:?} would deny every file: spell out a name");
            rules.insert(glob.into());
        }
    }
    Ok(rules)
}

/// Adds where the symlinks in each pattern lead for process `pid`, and where its file systems store the files.
pub(super) fn for_process(patterns: &[String], pid: i32, account: &Account) -> Result<BTreeSet<Rule>> {
    let root = File::open(format!("/proc/{pid}/root"))?;
    let mut rules = as_written(patterns)?;
    for target in patterns.iter().filter_map(|pattern| without_symlinks(pattern, &root, account)) {
        // A stand-in keeps the target's own name from being read as a pattern.
        for mut rule in Glob::of_file_or_folder(&format!("/target{}", target.rest))?.into_iter().map(Rule::from) {
            rule.parts.splice(..1, names(&target.found));
            rules.insert(rule);
        }
    }
    let mounts = Mount::all_in(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/mountinfo"))?));
    let stored: Vec<Rule> = rules.iter().flat_map(|rule| mounts.iter().flat_map(|mount| mount.stores(rule))).collect();
    rules.extend(stored);
    Ok(rules)
}

struct Target<'a> {
    /// The real path of as much of the pattern as exists.
    found: Vec<u8>,
    rest: &'a str,
}

fn without_symlinks<'a>(pattern: &'a str, root: &File, account: &Account) -> Option<Target<'a>> {
    let (base, pattern) = match pattern.strip_prefix('~') {
        Some(pattern) => (account.home.as_path(), pattern),
        None => (Path::new("/"), pattern.starts_with('/').then_some(pattern)?),
    };
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    let ends = pattern.match_indices('/').map(|(end, _)| end).chain([pattern.len()]);
    ends.rev().filter(|&end| end > 1 && !pattern[..end].contains(['*', '?'])).find_map(|end| {
        let place = openat2(root, &base.join(pattern[..end].trim_start_matches('/')), how).ok()?;
        let found = fs::read_link(format!("/proc/self/fd/{}", place.as_raw_fd())).ok()?;
        Some(Target { found: found.as_os_str().as_bytes().to_vec(), rest: &pattern[end..] })
    })
}

/// The folder `root` of a file system, which appears at `point`.
struct Mount {
    device: u32,
    root: Vec<Vec<u8>>,
    point: Vec<Vec<u8>>,
}

impl Mount {
    fn all_in(mountinfo: &str) -> Vec<Self> {
        let read = |mount: observe::Mount| Self {
            device: mount.device,
            root: names(mount.source.as_os_str().as_bytes()),
            point: names(mount.point.as_os_str().as_bytes()),
        };
        observe::Mount::all_in(mountinfo).into_iter().map(read).collect()
    }

    /// What `rule` denies on this mount, in the file system's own names.
    fn stores(&self, rule: &Rule) -> Vec<Rule> {
        let parts = &rule.parts;
        // The parts that the way to the mount point may have used up.
        let mut used = BTreeSet::from([0]);
        for name in &self.point {
            let (name, mut after) = (name.to_ascii_lowercase(), BTreeSet::new());
            after.extend(rule.root.is_none().then_some(0));
            for mut count in used {
                if parts.get(count).is_some_and(|part| part == ANY_FOLDERS) {
                    after.insert(count);
                    count += 1;
                }
                after.extend(parts.get(count).filter(|part| Glob::name_matches(part, &name)).map(|_| count + 1));
            }
            used = after;
        }
        let stored = |count| Rule { parts: [&self.root, &parts[count..]].concat(), root: Some(self.device) };
        used.into_iter().filter(|&count| count > 0 || rule.root.is_some()).map(stored).collect()
    }
}

fn names(path: &[u8]) -> Vec<Vec<u8>> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(<[u8]>::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(pattern: &str, root_and_point: &str) -> Vec<String> {
        let mount = Mount::all_in(&format!("30 1 8:2 {root_and_point} rw - ext4 /dev/sda2 rw")).remove(0);
        let rules = as_written(&[pattern.into()]).expect("a pattern");
        let rules: BTreeSet<Rule> = rules.iter().flat_map(|rule| mount.stores(rule)).collect();
        assert!(rules.iter().all(|rule| rule.root == Some(8 << 20 | 2)));
        rules.iter().map(|rule| String::from_utf8_lossy(&rule.parts.join(&b'/')).into()).collect()
    }

    #[test]
    fn a_rule_is_restated_for_each_mount_that_it_reaches() {
        assert_eq!(stored("/home/*/keys/", "/@home /home"), ["@home/*/keys/**/*"]);
        assert_eq!(stored("/run/secrets/", "/ /run/secrets"), ["**/*"]);
        assert_eq!(stored(".env", r"/My\040App/prod /app/.env"), ["my app/prod", "my app/prod/**/*"]);
        assert_eq!(stored("vault/", "/data /mnt/vault/old"), ["data", "data/**/*"]);
        assert!(stored("/srv/token", "/ /home").is_empty());
        assert!(stored("vault", "/ /home").is_empty());
    }

    #[test]
    fn a_pattern_that_cannot_be_meant_is_refused() {
        for pattern in ["", "/", "*", "**", "~", "~/", "~bob/keys", "a/../b", "*.{pem,key}"] {
            assert!(as_written(&[pattern.into()]).is_err(), "{pattern:?}");
        }
    }
}
