//! Collects the secrets of one source: each once, with its shape and services, under a name that gives nothing away.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::names::Meaning;
use super::{Learned, address, looks, services};
use crate::secret::{SHORTEST_TOKEN, Secret, Shape, Tier, Value};
use crate::service::Service;

/// How many services one source may give out in all. One AWS token has hundreds, so memory needs this bound.
const MOST_SERVICES: usize = 100_000;
const LONGEST_LABEL: usize = 64;
const LABELS_IN_NAME: usize = 5;
const HIDDEN_LABEL: &str = "*";

/// Where a value stands, and what that says about it.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    /// The groups around it, outermost first.
    pub(super) trail: &'a [&'a str],
    pub(super) key: &'a str,
    /// The word right before it, which is usually the key.
    pub(super) beside: &'a str,
    pub(super) meaning: Meaning,
    /// The services that its file names.
    pub(super) services: &'a [Service],
    /// Whether the key also tells its vendor. The `GITHUB_URL` that holds a proxy's password does not.
    pub(super) by_name: bool,
    /// Whether it is an unusual reading, which counts only if it can be looked for alone.
    pub(super) doubtful: bool,
}

impl<'a> Setting<'a> {
    pub(super) fn new(key: &'a str, meaning: Meaning) -> Self {
        Self { trail: &[], key, beside: key, meaning, services: &[], by_name: true, doubtful: false }
    }

    fn services_of(&self, value: &str) -> Vec<Service> {
        services::complete(if self.by_name { self.key } else { "" }, value, self.services)
    }

    fn name(&self) -> String {
        let trail = &self.trail[self.trail.len().saturating_sub(LABELS_IN_NAME - 1)..];
        let labels = trail.iter().chain([&self.key]).filter(|text| !text.is_empty());
        labels.map(|text| label(text)).collect::<Vec<_>>().join(".")
    }
}

#[derive(Default)]
pub(super) struct Harvest {
    /// Whether the source's values are [`Tier::S3`].
    pub(super) private: bool,
    /// Whether each character of the text being read stands for one byte.
    pub(super) bytewise: bool,
    /// How many values the one being read is nested in.
    pub(super) nesting: usize,
    /// How often a secret was found, repeats included.
    pub(super) finds: usize,
    learned: Learned,
    known: HashMap<(Value, Option<String>), usize>,
    harmless: HashSet<Value>,
    besides: Vec<String>,
    granted: HashSet<(usize, Service)>,
    services_given: usize,
}

impl Harvest {
    /// Taints a password or token.
    pub(super) fn taint(&mut self, setting: &Setting, value: &str) {
        let shape = if looks::is_common(value) {
            if setting.doubtful || setting.beside == value || label(setting.beside) == HIDDEN_LABEL {
                return;
            }
            Shape::Short { beside: label(setting.beside) }
        } else {
            Shape::Token { public: Vec::from_iter(services::public_start(value).map(|end| 0..end)) }
        };
        let as_bytes = || value.chars().map(|letter| u8::try_from(letter).ok()).collect::<Option<Vec<_>>>();
        let bytes = self.bytewise.then(as_bytes).flatten().unwrap_or_else(|| value.into());
        let shape = if bytes.len() < SHORTEST_TOKEN { Shape::Short { beside: label(setting.beside) } } else { shape };
        let index = self.add(setting, &bytes, shape, if self.private { Tier::S3 } else { Tier::S2 });
        for service in self.grant(setting, value) {
            if self.granted.insert((index, service.clone())) {
                self.learned.secrets[index].services.push(service);
            }
        }
    }

    /// Taints a private key, which belongs to no service since it is never sent.
    pub(super) fn taint_key(&mut self, setting: &Setting, key: &[u8], public: Vec<Range<usize>>) {
        if key.len() >= SHORTEST_TOKEN {
            self.add(setting, key, Shape::Token { public }, Tier::S3);
        }
    }

    /// Adds a secret unless it is known, and returns its index.
    pub(super) fn add(&mut self, setting: &Setting, bytes: &[u8], shape: Shape, tier: Tier) -> usize {
        self.finds += 1;
        let value = Value::new(bytes);
        let beside = if let Shape::Short { beside } = &shape { Some(beside.clone()) } else { None };
        *self.known.entry((value.clone(), beside)).or_insert_with(|| {
            self.learned.secrets.push(Secret { value, name: setting.name(), tier, shape, services: Vec::new() });
            self.besides.push(label(setting.beside));
            self.besides.len() - 1
        })
    }

    /// Whether `value` is tainted as a whole.
    pub(super) fn knows(&self, value: &str) -> bool {
        self.known.contains_key(&(Value::new(value), None))
    }

    /// Records that the setting takes its value from `variable`.
    pub(super) fn refer(&mut self, setting: &Setting, variable: &str) {
        if label(variable) == variable {
            let services = self.grant(setting, "");
            self.learned.references.extend(services.into_iter().map(|service| (variable.to_owned(), service)));
        }
    }

    /// Records a value that is in the open, such as a user's name. A password that equals it cannot be looked for alone.
    pub(super) fn harmless(&mut self, value: &str) {
        if value.len() >= SHORTEST_TOKEN && !looks::is_secret(Meaning::Nothing, value) && !looks::is_random(value) {
            self.harmless.insert(Value::new(value));
        }
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.learned.notes.contains(&note) {
            self.learned.notes.push(note);
        }
    }

    pub(super) fn finish(mut self) -> Learned {
        let is_token = |text: &str| {
            self.known.contains_key(&(Value::new(text), None)) && !self.harmless.contains(&Value::new(text))
        };
        for (secret, beside) in self.learned.secrets.iter_mut().zip(self.besides) {
            if self.harmless.contains(&secret.value) && beside.as_bytes() != secret.value.expose() {
                secret.shape = Shape::Short { beside };
            }
            let labels = secret.name.split('.').map(|label| if is_token(label) { HIDDEN_LABEL } else { label });
            secret.name = labels.collect::<Vec<_>>().join(".");
        }
        self.learned.secrets.retain(|secret| !matches!(&secret.shape, Shape::Short { beside } if is_token(beside)));
        let mut seen = HashSet::new();
        self.learned.references.retain(|reference| seen.insert(reference.clone()));
        self.learned
    }

    fn grant(&mut self, setting: &Setting, value: &str) -> Vec<Service> {
        if self.services_given > MOST_SERVICES {
            self.note(
                "it holds too many credentials to tie each to its service; the last ones may not be sent anywhere",
            );
            return Vec::new();
        }
        let services = setting.services_of(value);
        self.services_given += services.len();
        services
    }
}

/// A key as it may be shown. Keys can be secrets too, or URLs that hold one.
fn label(key: &str) -> String {
    let key = &key[..key.floor_char_boundary(4 * LONGEST_LABEL)];
    if key.contains("//") {
        // In a URL that was cut short, a token could pass for the host.
        let service = address::service_at(key).filter(|_| key.len() < 4 * LONGEST_LABEL);
        return service.map_or(HIDDEN_LABEL.into(), |service| service.host);
    }
    let mut runs = key.split(|letter: char| !letter.is_ascii_alphanumeric());
    if key.len() > LONGEST_LABEL || runs.any(|run| run.len() >= 12 && looks::is_random(run)) {
        return HIDDEN_LABEL.into();
    }
    key.replace(char::is_control, " ")
}
