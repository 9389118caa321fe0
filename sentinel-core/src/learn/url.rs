//! The credentials in a URL.
//!
//! URLs are split here rather than by a library, since the text must stay as it was written, and people leave `@`, `/`
//! and `#` unescaped in passwords.

use percent_encoding::percent_decode_str;

use super::address::host_and_port;
use super::harvest::{Harvest, Setting};
use super::names::{self, Meaning};
use super::{looks, services, value};
use crate::service::Service;

/// Each scheme's usual port, and whether its connections begin in plain text.
const SCHEMES: &[(&str, u16, bool)] = &[
    ("https", 443, false),
    ("http", 80, true),
    ("wss", 443, false),
    ("ws", 80, true),
    ("postgres", 5432, true),
    ("postgresql", 5432, true),
    ("mysql", 3306, true),
    ("mysql2", 3306, true),
    ("mariadb", 3306, true),
    ("sqlserver", 1433, true),
    ("mssql", 1433, true),
    ("mongodb", 27017, true),
    ("redis", 6379, true),
    ("rediss", 6379, false),
    ("amqp", 5672, true),
    ("amqps", 5671, false),
    ("mqtt", 1883, true),
    ("mqtts", 8883, false),
    ("nats", 4222, true),
    ("smtp", 25, true),
    ("smtps", 465, false),
    ("imap", 143, true),
    ("imaps", 993, false),
    ("ldap", 389, true),
    ("ldaps", 636, false),
    ("ftp", 21, true),
    ("socks5", 1080, true),
    ("socks5h", 1080, true),
];
const SHORTEST_PATH_KEY: usize = 16;

pub(super) struct Url<'a> {
    scheme: &'a str,
    user: &'a str,
    password: &'a str,
    authority: &'a str,
    path: &'a str,
    parameters: &'a str,
}

impl<'a> Url<'a> {
    pub(super) fn find_all(text: &'a str) -> impl Iterator<Item = Self> {
        let in_scheme = |letter: char| letter.is_ascii_alphanumeric() || letter == '+';
        text.split("://").zip(text.split("://").skip(1)).filter_map(move |(before, after)| {
            let scheme = &before[before.trim_end_matches(in_scheme).len()..];
            let rest = after.split(|letter: char| letter.is_whitespace() || letter == '"').next()?;
            let rest = rest.strip_suffix('>').filter(|rest| !rest.contains('<')).unwrap_or(rest);
            (!scheme.is_empty()).then(|| Self::split(scheme, rest.trim_end_matches(['\'', ','])))
        })
    }

    fn split(scheme: &'a str, rest: &'a str) -> Self {
        let head = rest.split(['/', '?', '#', ';']).next().unwrap_or(rest);
        let after_login = head.rsplit('@').next().unwrap_or(head);
        let first_host = after_login.split(',').next().unwrap_or(after_login);
        // If no host stands before the first slash, that slash is part of a password.
        let ends_in_host = host_and_port(first_host).is_some() || first_host.contains("${") || !head.contains(':');
        let at = if ends_in_host { head.rfind('@') } else { rest.rfind('@') };
        let (login, rest) = at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (rest, parameters) = rest.split_once(['?', ';', '#']).unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        Self { scheme, user, password, authority, path, parameters }
    }

    pub(super) fn service(&self) -> Option<Service> {
        let (host, port) = host_and_port(self.authority.split(',').next()?)?;
        let (usual_port, plaintext) = self.usual().map_or((None, true), |(port, plaintext)| (Some(port), plaintext));
        Some(Service { host, port: port.or(usual_port), plaintext, ..Service::default() })
    }

    /// Whether this is surely a URL, and no password that happens to hold `://`.
    pub(super) fn is_plausible(&self) -> bool {
        self.usual().is_some() || (self.scheme.bytes().all(|byte| !byte.is_ascii_uppercase()) && !self.path.is_empty())
    }

    fn usual(&self) -> Option<(u16, bool)> {
        // As in postgresql+asyncpg, or git+https.
        let known = |part: &str| SCHEMES.iter().find(|(scheme, ..)| part.eq_ignore_ascii_case(scheme));
        self.scheme.split('+').find_map(known).map(|&(_, port, plaintext)| (port, plaintext))
    }

    /// Taints the password, secret parameters and a webhook's key, but never the whole URL.
    pub(super) fn read(&self, harvest: &mut Harvest, setting: &Setting) {
        let service = Vec::from_iter(self.service());
        let part = Setting { services: &service, meaning: Meaning::Secret, by_name: false, ..*setting };
        let beside = [self.user, self.scheme, setting.key].into_iter().find(|word| !["", self.password].contains(word));
        read_part(harvest, &Setting { beside: beside.unwrap_or_default(), ..part }, self.password);

        let stands_alone = self.password.len() <= 1 || looks::is_dummy(self.password);
        let is_key = stands_alone && self.user.len() >= SHORTEST_PATH_KEY && looks::is_random(self.user);
        if (is_key && setting.meaning > Meaning::Public) || services::public_start(self.user).is_some() {
            read_part(harvest, &part, self.user);
        }

        for (name, text) in self.parameters.split(['&', ';']).filter_map(|pair| pair.split_once('=')) {
            let meaning = names::meaning(name);
            if meaning >= Meaning::Likely || (name == "code" && looks::is_random(text)) {
                read_part(harvest, &Setting { beside: name, meaning: meaning.max(Meaning::Likely), ..part }, text);
            }
        }

        let service = Vec::from_iter(self.service().map(|service| Service { in_path: true, ..service }));
        for key in self.path_keys(setting) {
            read_part(harvest, &Setting { services: &service, ..part }, key);
        }
    }

    fn path_keys(&self, setting: &Setting) -> Vec<&'a str> {
        let steps = || {
            self.path.split('/').map(|step| step.strip_prefix("bot").filter(|key| key.contains(':')).unwrap_or(step))
        };
        let mut keys: Vec<_> = steps().filter(|step| value::is_evident(step)).collect();
        let is_hook = |text: &str| text.to_ascii_lowercase().contains("hook");
        let name = names::plain(setting.key);
        let is_keyed = ["hook", "rpc", "secret", "ping"].iter().any(|word| name.contains(word));
        let is_hook = is_hook(self.authority) || self.path.split('/').any(|step| is_hook(step) && !step.contains('-'));
        if keys.is_empty() && (is_keyed || is_hook || setting.meaning == Meaning::Secret) {
            keys.extend(
                steps().filter(|step| step.len() >= SHORTEST_PATH_KEY && looks::is_secret(Meaning::Nothing, step)),
            );
        }
        keys
    }
}

fn read_part(harvest: &mut Harvest, setting: &Setting, text: &str) {
    value::read_plain(harvest, setting, text);
    if let Ok(decoded) = percent_decode_str(text).decode_utf8()
        && decoded != text
    {
        value::read_plain(harvest, setting, &decoded);
    }
}
