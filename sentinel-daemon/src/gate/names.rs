//! Resolves names as a container does, from its files alone. None of its libraries is loaded.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};

use super::dns;
use crate::record::random;

const PATIENCE: Duration = Duration::from_secs(2);
/// Docker's and systemd's. On any other loopback address, the group itself may be what answers.
const STUB_RESOLVERS: [Ipv4Addr; 2] = [Ipv4Addr::new(127, 0, 0, 11), Ipv4Addr::new(127, 0, 0, 53)];

/// A hosts file and a `resolv.conf` as they were when the watch began. An agent that edits them later proves nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Names {
    hosts: HashMap<String, Vec<IpAddr>>,
    servers: Vec<IpAddr>,
    search: Vec<String>,
    /// How many dots a name needs to be tried as it is first.
    dots: usize,
}

impl Names {
    pub(crate) fn parse(hosts_file: &str, resolv_conf: &str) -> Self {
        let mut hosts: HashMap<String, Vec<IpAddr>> = HashMap::new();
        for line in hosts_file.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            if let Some(Ok(address)) = words.next().map(str::parse) {
                words.for_each(|name| hosts.entry(name.to_ascii_lowercase()).or_default().push(address));
            }
        }
        let (config, _) = resolv_conf::Config::parse_with_errors(resolv_conf.as_bytes());
        let is_outside = |server: &IpAddr| {
            !(server.is_loopback() || server.is_unspecified()) || STUB_RESOLVERS.map(IpAddr::from).contains(server)
        };
        Self {
            hosts,
            servers: config
                .nameservers
                .iter()
                .map(|server| IpAddr::from(server).to_canonical())
                .filter(is_outside)
                .collect(),
            search: config.get_last_search_or_domain().cloned().collect(),
            dots: config.ndots as usize,
        }
    }

    pub(super) async fn resolve(&self, name: &str) -> Vec<IpAddr> {
        if let Some(addresses) = self.hosts.get(&name.to_ascii_lowercase()) {
            return addresses.clone();
        }
        for candidate in self.candidates(name) {
            let (v4, v6) = tokio::join!(self.ask(&candidate, TYPE::A), self.ask(&candidate, TYPE::AAAA));
            match [v4.as_deref(), v6.as_deref()].map(Option::unwrap_or_default).concat() {
                addresses if addresses.is_empty() && v4.is_some() => {}
                addresses => return addresses,
            }
        }
        Vec::new()
    }

    fn candidates(&self, name: &str) -> Vec<String> {
        let mut names: Vec<String> = self.search.iter().map(|domain| format!("{name}.{domain}")).collect();
        names.insert(if name.matches('.').count() >= self.dots { 0 } else { names.len() }, name.to_owned());
        names
    }

    /// `None` if no server answers.
    async fn ask(&self, name: &str, kind: TYPE) -> Option<Vec<IpAddr>> {
        let mut query = Packet::new_query(u16::from_ne_bytes(random().ok()?));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        query.questions.push(Question::new(Name::new(name).ok()?, kind.into(), CLASS::IN.into(), false));
        let bytes = query.build_bytes_vec().ok()?;
        for &server in &self.servers {
            let Ok(Ok(answer)) = tokio::time::timeout(PATIENCE, dns::ask((server, dns::PORT).into(), &bytes)).await
            else {
                continue;
            };
            let Some(answer) = Packet::parse(&answer).ok().filter(|answer| answer.id() == query.id()) else { continue };
            let addresses = answer.answers.iter().filter_map(|record| match &record.rdata {
                RData::A(found) => Some(Ipv4Addr::from(found.address).into()),
                RData::AAAA(found) => Some(Ipv6Addr::from(found.address).into()),
                _ => None,
            });
            return Some(addresses.collect());
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_pods_files() {
        let names = Names::parse(
            "# managed\r\n10.1.0.7\tDB db.local # primary\r\nnonsense here\n::1 localhost\n",
            "search a.svc svc\nnameserver 127.0.0.1\nnameserver 10.96.0.10\nnameserver 127.0.0.11\noptions ndots:2 odd\n",
        );
        assert_eq!(names.hosts["db"], [IpAddr::from([10, 1, 0, 7])]);
        assert_eq!(names.hosts.len(), 3);
        assert_eq!(names.servers, [IpAddr::from([10, 96, 0, 10]), IpAddr::from([127, 0, 0, 11])]);
        assert_eq!(names.candidates("db.prod"), ["db.prod.a.svc", "db.prod.svc", "db.prod"]);
        assert_eq!(names.candidates("api.github.com")[0], "api.github.com");
    }
}
