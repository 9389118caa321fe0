//! Finds tainted values again, in whatever form they are sent.

use std::fmt;
use std::ops::Range;

use memchr::memmem::Finder;

use crate::secret::{Secret, SecretId, Shape};

/// How many trailing bytes a stream scanner must scan again with each new chunk.
pub const CONTEXT: usize = 1024;

/// The tainted values, ready to be looked for.
#[derive(Default)]
pub struct Matcher {
    values: Vec<(SecretId, Finder<'static>)>,
}

/// What kind of text is searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// Any bytes.
    Text,
    /// A host name: any letter case, with dots between labels.
    HostName,
    /// JSON, whose own escapes do not count as a layer of encoding.
    Json,
}

/// One place where a secret stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    /// Which secret.
    pub secret: SecretId,
    /// Where, in the text as it was given.
    pub span: Range<usize>,
    /// Whether all of the value is there.
    pub whole: bool,
    /// How it is written.
    pub encoding: Encoding,
}

/// How a secret is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoding(());

impl Encoding {
    /// Whether the value stands as it is.
    pub fn is_plain(self) -> bool {
        self == Self::default()
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("plain")
    }
}

impl Matcher {
    /// Starts looking for `secret`.
    pub fn add(&mut self, id: SecretId, secret: &Secret) {
        if matches!(secret.shape, Shape::Token { .. }) {
            self.values.push((id, Finder::new(secret.value.expose()).into_owned()));
        }
    }

    /// The secrets in `text`, by where they start.
    pub fn find(&self, text: &[u8], _setting: Setting) -> Vec<Match> {
        let mut matches = Vec::new();
        for (secret, finder) in &self.values {
            matches.extend(finder.find_iter(text).map(|start| Match {
                secret: *secret,
                span: start..start + finder.needle().len(),
                whole: true,
                encoding: Encoding::default(),
            }));
        }
        matches.sort_by_key(|found| found.span.start);
        matches
    }
}
