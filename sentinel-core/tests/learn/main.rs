//! Secret files as people keep them, and what is learned from each.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod dotenv;
mod formats;
mod keys;
mod openclaw;
mod paths;
mod services;

use std::path::Path;

use sentinel_core::learn::{self, Learned, PathRules};
use sentinel_core::secret::Secret;
use sentinel_core::service::Service;

/// Reads `content` as the file at `path`, which is in a home folder unless it is absolute.
fn learn(path: &str, content: impl AsRef<[u8]>) -> Learned {
    let path = Path::new("/home/me").join(path);
    let format = PathRules::builtin().format_of(&path).unwrap_or_else(|| panic!("no rule for {path:?}"));
    learn::read(format, &path, content.as_ref())
}

fn values(learned: &Learned) -> Vec<String> {
    learned.secrets.iter().map(|secret| String::from_utf8_lossy(secret.value.expose()).into_owned()).collect()
}

fn secret<'a>(learned: &'a Learned, value: &str) -> &'a Secret {
    let found = learned.secrets.iter().find(|secret| secret.value.expose() == value.as_bytes());
    found.unwrap_or_else(|| panic!("{value:?} is not among {:?}", values(learned)))
}

/// A service in short: `host:port plain path model field...`.
fn describe(service: &Service) -> String {
    let mut words = vec![service.port.map_or(service.host.clone(), |port| format!("{}:{port}", service.host))];
    let flags = [(service.plaintext, "plain"), (service.in_path, "path"), (service.model, "model")];
    words.extend(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word.to_string()));
    words.extend(service.fields.clone());
    words.join(" ")
}

fn services(learned: &Learned, value: &str) -> Vec<String> {
    secret(learned, value).services.iter().map(describe).collect()
}

/// Checks that exactly these values were learned, each with that service among its own, or with none for `""`.
#[track_caller]
fn assert_learned(learned: &Learned, expected: &[(&str, &str)]) {
    assert_eq!(values(learned), expected.iter().map(|(value, _)| *value).collect::<Vec<_>>());
    for (value, service) in expected {
        let found = services(learned, value);
        assert!(found.contains(&service.to_string()) || (service.is_empty() && found.is_empty()), "{value}: {found:?}");
    }
}

fn random(seed: u64, length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| rng.alphanumeric()).collect()
}
