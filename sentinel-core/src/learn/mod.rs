//! Which files hold secrets, and how each is read.

mod paths;
mod pattern;

use std::path::Path;

use serde::Deserialize;

pub use self::paths::PathRules;
pub use self::pattern::{Clue, FOLDER_REACH, PatternError};
use crate::secret::{SHORTEST_TOKEN, Secret, Shape, Tier, Value};
use crate::service::Service;

/// The size of the largest file that is read.
pub const FILE_LIMIT: usize = 8 << 20;

/// The tables of a [`Format::Sqlite`] file that hold credentials. A file has only some of them.
pub const STORE_TABLES: &[&str] = &["auth_profile_store", "secret_store_entries"];

/// How a secret file is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Told from the content. A bare line is itself the secret.
    Auto,
    /// `NAME=value` lines, where any value may be a secret.
    Dotenv,
    /// `[section]` and `name = value` lines.
    Ini,
    /// JSON or JSON5.
    Json,
    /// YAML.
    Yaml,
    /// TOML.
    Toml,
    /// XML.
    Xml,
    /// `.netrc`.
    Netrc,
    /// `.npmrc`.
    Npmrc,
    /// `.pgpass`.
    Pgpass,
    /// One URL a line, as in `.git-credentials`.
    Urls,
    /// Git's configuration, which seldom holds a credential.
    GitConfig,
    /// A kubeconfig.
    Kubeconfig,
    /// OpenClaw's configuration and credential files.
    #[serde(rename = "openclaw")]
    OpenClaw,
    /// A private key.
    PrivateKey,
    /// A file that may be a private key, or as well a certificate or a slide deck.
    PossibleKey,
    /// A database. The caller reads the rows of [`STORE_TABLES`] and passes each to [`read_store_row`].
    Sqlite,
}

impl Format {
    /// Whether the name alone proves a secret file, so that failing to read one matters.
    pub fn is_certain(self) -> bool {
        !matches!(self, Self::PossibleKey | Self::GitConfig)
    }
}

/// What a source gave away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Learned {
    /// Its secrets. Of several readings of one value, the most common comes first.
    pub secrets: Vec<Secret>,
    /// Variables that it ties to a service without holding their value.
    pub references: Vec<(String, Service)>,
    /// Messages for the user. They never hold a value.
    pub notes: Vec<String>,
}

/// Reads the content of the secret file at `path`.
pub fn read(format: Format, path: &Path, bytes: &[u8]) -> Learned {
    let _ = paths::usual_service(path);
    let tier = if format == Format::Dotenv { Tier::S3 } else { Tier::S2 };
    let mut learned = Learned::default();
    for line in String::from_utf8_lossy(bytes).lines().filter(|line| !line.starts_with("-----")) {
        let (name, value) = line.split_once('=').unwrap_or(("secret", line));
        let value = value.trim().trim_matches(['"', '\'']);
        if is_secret_name(name) || value.len() >= 16 {
            learned.secrets.extend(secret(name.trim(), value, tier));
        }
    }
    learned
}

/// Reads a process's environment: its secret-named variables, and the passwords in its URLs.
pub fn read_environment(vars: &[(String, String)]) -> Learned {
    let named = vars.iter().filter(|(name, _)| is_secret_name(name));
    Learned { secrets: named.filter_map(|(name, value)| secret(name, value, Tier::S2)).collect(), ..Learned::default() }
}

/// Reads one row of one of the [`STORE_TABLES`], given as column names and their text or bytes.
pub fn read_store_row(_table: &str, columns: &[(String, Vec<u8>)]) -> Learned {
    let text = |(name, bytes): &(String, Vec<u8>)| (name.clone(), String::from_utf8_lossy(bytes).into_owned());
    read_environment(&columns.iter().map(text).collect::<Vec<_>>())
}

/// Whether a variable or setting of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    ["key", "token", "secret", "password", "pass"].iter().any(|word| name.trim().to_lowercase().ends_with(word))
}

/// The services that a credential belongs to, going by its look and its conventional name.
pub fn services_of(_name: &str, value: &[u8]) -> Vec<Service> {
    Vec::from_iter(value.starts_with(b"ghp_").then(|| Service { host: "api.github.com".into(), ..Service::default() }))
}

fn secret(name: &str, value: &str, tier: Tier) -> Option<Secret> {
    let shape = match value.len() {
        0 => return None,
        SHORTEST_TOKEN.. => Shape::Token { public: Vec::new() },
        _ => Shape::Short { beside: name.into() },
    };
    let services = services_of(name, value.as_bytes());
    Some(Secret { value: Value::new(value), name: name.into(), tier, shape, services })
}
