//! `.pgpass`: `host:port:database:user:password`, where a backslash escapes a colon.

use super::Source;
use crate::learn::address::{self, LOOPBACK};
use crate::learn::harvest::{Harvest, Setting};
use crate::learn::names::Meaning;
use crate::learn::{lines, value};
use crate::service::Service;

pub(super) fn read(harvest: &mut Harvest, source: &Source) {
    for line in source.text.lines() {
        let Some(([host, port, _, user], password)) = fields(line.trim_start_matches(['#', ' ', '\t'])) else {
            value::read_words(harvest, &source.setting(Meaning::Nothing), line);
            continue;
        };
        // A password for any host would be no secret at all, so `*` stands for this one, as a socket's folder does.
        let host = if host == "*" || host.starts_with('/') { LOOPBACK.into() } else { unescape(host) };
        let service =
            address::service_at(&host).map(|service| Service { port: port.parse().ok(), plaintext: true, ..service });
        let setting = Setting::new("password", Meaning::Secret);
        let setting = Setting { trail: &[&host, user], beside: user, services: service.as_slice(), ..setting };
        value::read_plain(harvest, &setting, &unescape(password));
        value::read_plain(harvest, &setting, password);
        // libpq stops at a colon that is not escaped.
        if let Some(end) = lines::closing(password, ':') {
            value::read_plain(harvest, &Setting { doubtful: true, ..setting }, &unescape(&password[..end]));
        }
    }
}

fn fields(mut line: &str) -> Option<([&str; 4], &str)> {
    let mut fields = [""; 4];
    for field in &mut fields {
        let end = lines::closing(line, ':')?;
        (*field, line) = (&line[..end], &line[end + 1..]);
    }
    // The usual first line is a comment that names the fields.
    (fields[1] != "port").then_some((fields, line))
}

fn unescape(field: &str) -> String {
    field.split("\\\\").map(|piece| piece.replace('\\', "")).collect::<Vec<_>>().join("\\")
}
