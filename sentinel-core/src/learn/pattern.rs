//! One path pattern, and the clue by which the kernel can tell that a path might match it.

use std::str::FromStr;

use serde::Deserialize;

/// How many of a file's nearest folders a [`Clue::Folder`] is compared with.
pub const FOLDER_REACH: usize = 5;
const SHORTEST_AFFIX: usize = 4;

/// A cheap sign of a secret file. Its text is in lower case, and ASCII letters match it in either case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Clue {
    /// The file's whole name.
    Name(String),
    /// The start of its name, 4 bytes or more.
    Prefix(String),
    /// The end of its name, 4 bytes or more.
    Suffix(String),
    /// The name of one of its [`FOLDER_REACH`] nearest folders.
    Folder(String),
}

/// Why a pattern cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// It would have the kernel report every open.
    #[error(
        "the secret path {0:?} is too broad to watch: spell out the file's name, its first or last {SHORTEST_AFFIX} \
         characters, or one of its {FOLDER_REACH} nearest folders"
    )]
    TooBroad(String),
    /// It uses syntax that patterns lack.
    #[error(
        "the secret path {0:?} uses [...], {{...}} or `..`; write each path out, with `*`, `?` and `**` as wildcards"
    )]
    Unsupported(String),
}

/// A glob over a path's parts. Unless it begins with `/`, it matches in any folder.
#[derive(Clone, Debug)]
pub struct Glob {
    /// One for each name, in lower case. `**` is any number of folders, and is never the last.
    pub parts: Vec<String>,
    /// Whether it starts at the root.
    pub rooted: bool,
}

impl Glob {
    /// What a user's pattern means. A plain path may name a file or a folder.
    pub fn of_file_or_folder(text: &str) -> Result<Vec<Self>, PatternError> {
        readings(text).map(|text| text.parse()).collect()
    }

    /// Whether it matches a lower-case path.
    pub fn matches(&self, path: &[&[u8]]) -> bool {
        self.ends_with(&self.parts, path)
    }

    /// Whether one part matches a lower-case name.
    pub fn name_matches(part: &[u8], name: &[u8]) -> bool {
        wildcard_matches(part, name)
    }

    fn ends_with(&self, parts: &[String], path: &[&[u8]]) -> bool {
        match parts.split_last() {
            None => !self.rooted || path.is_empty(),
            Some((last, parts)) if last == "**" => (0..=path.len()).any(|kept| self.ends_with(parts, &path[..kept])),
            Some((last, parts)) => path
                .split_last()
                .is_some_and(|(name, path)| wildcard_matches(last.as_bytes(), name) && self.ends_with(parts, path)),
        }
    }
}

impl FromStr for Glob {
    type Err = PatternError;

    fn from_str(glob: &str) -> Result<Self, PatternError> {
        if glob.contains(['[', '{']) || glob.split('/').any(|part| part == "..") {
            return Err(PatternError::Unsupported(glob.to_owned()));
        }
        let text = glob.strip_prefix("~/").unwrap_or(glob).to_ascii_lowercase();
        let mut parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).map(String::from).collect();
        if text.ends_with('/') {
            parts.push("**".into());
        }
        parts.dedup_by(|a, b| a == "**" && b == "**");
        if parts.last().is_some_and(|last| last == "**") {
            parts.push("*".into());
        }
        Ok(Self { parts, rooted: glob.starts_with('/') })
    }
}

/// A user's pattern, and for a plain path also the files below it.
pub(super) fn readings(text: &str) -> impl Iterator<Item = String> {
    let is_plain = !text.contains(['*', '?']) && !text.ends_with('/');
    [text.to_owned()].into_iter().chain(is_plain.then(|| format!("{text}/")))
}

/// A glob that the kernel can watch for.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern {
    glob: Glob,
    clue: Clue,
}

impl Pattern {
    /// Whether it matches a lower-case path.
    pub(super) fn matches(&self, path: &[&[u8]]) -> bool {
        self.clue.fits(path) && self.glob.matches(path)
    }

    pub(super) fn clue(&self) -> &Clue {
        &self.clue
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let glob: Glob = text.parse()?;
        let clue = Clue::of(&glob.parts).ok_or_else(|| PatternError::TooBroad(text.to_owned()))?;
        Ok(Self { glob, clue })
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternError;

    fn try_from(glob: String) -> Result<Self, PatternError> {
        glob.parse()
    }
}

impl Clue {
    fn of(parts: &[String]) -> Option<Self> {
        const WILD: [char; 2] = ['*', '?'];
        let (name, folders) = parts.split_last()?;
        let Some((prefix, _)) = name.split_once(WILD) else { return Some(Self::Name(name.clone())) };
        let suffix = name.rsplit(WILD).next().unwrap_or_default();
        if prefix.len() >= SHORTEST_AFFIX {
            Some(Self::Prefix(prefix.into()))
        } else if suffix.len() >= SHORTEST_AFFIX {
            Some(Self::Suffix(suffix.into()))
        } else {
            let mut near = folders.iter().rev().filter(|folder| *folder != "**").take(FOLDER_REACH);
            near.find(|folder| !folder.contains(WILD)).cloned().map(Self::Folder)
        }
    }

    fn fits(&self, path: &[&[u8]]) -> bool {
        let Some((name, folders)) = path.split_last() else { return false };
        match self {
            Self::Name(text) => *name == text.as_bytes(),
            Self::Prefix(text) => name.starts_with(text.as_bytes()),
            Self::Suffix(text) => name.ends_with(text.as_bytes()),
            Self::Folder(text) => folders.iter().rev().take(FOLDER_REACH).any(|folder| *folder == text.as_bytes()),
        }
    }

    /// Whether it makes another clue needless.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self != other
            && match (self, other) {
                (Self::Prefix(start), Self::Prefix(text) | Self::Name(text)) => text.starts_with(start),
                (Self::Suffix(end), Self::Suffix(text) | Self::Name(text)) => text.ends_with(end),
                _ => false,
            }
    }
}

/// Whether `text` matches `glob`, in which `*` is any run of bytes and `?` is one byte.
pub(super) fn wildcard_matches(glob: &[u8], text: &[u8]) -> bool {
    let (mut in_glob, mut in_text, mut last_star) = (0, 0, None);
    while in_text < text.len() {
        match (glob.get(in_glob), last_star) {
            (Some(b'*'), _) => {
                in_glob += 1;
                last_star = Some((in_glob, in_text));
            }
            (Some(&byte), _) if byte == b'?' || byte == text[in_text] => {
                (in_glob, in_text) = (in_glob + 1, in_text + 1)
            }
            (_, Some((after_star, taken))) => {
                (in_glob, in_text) = (after_star, taken + 1);
                last_star = Some((in_glob, in_text));
            }
            (_, None) => return false,
        }
    }
    glob[in_glob..].iter().all(|&byte| byte == b'*')
}
