//! Visits a tree of settings, and works out what each one's place says about it and where it is sent.

use super::address::{self, Neighbours};
use super::harvest::{Harvest, Setting};
use super::names::{self, Meaning};
use super::settings::SETTINGS;
use super::tree::Node;
use super::{looks, services, value};
use crate::service::Service;

const LONGEST_KEY: usize = 512;

/// A format's own knowledge: the services of the group at a trail, given those that the group names itself.
pub(super) type Layout<'a> = dyn Fn(&[&str], &Node, &[Service]) -> Option<Vec<Service>> + 'a;

/// What is known on entering a group.
#[derive(Clone, Copy, Default)]
pub(super) struct Walk<'a> {
    pub(super) trail: &'a [&'a str],
    /// Whether a value may be a secret under a name that says nothing.
    pub(super) open: bool,
    /// Whether the settings are variables, which have nothing to do with each other unless their names say so.
    pub(super) variables: bool,
    pub(super) services: &'a [Service],
    pub(super) layout: Option<&'a Layout<'a>>,
}

impl Walk<'_> {
    pub(super) fn read(&self, harvest: &mut Harvest, group: &Node) {
        let settings =
            group.entries().iter().flat_map(|(key, node)| node.readings().iter().map(move |text| (&**key, &**text)));
        let neighbours = Neighbours::of(settings);
        let own = if self.variables { Vec::new() } else { self.own_services(&neighbours) };
        let by_layout = self.layout.and_then(|layout| layout(self.trail, group, &own));
        let services = by_layout.as_deref().unwrap_or(if own.is_empty() { self.services } else { &own });
        let walk = Walk { services, ..*self };

        let parent = self.trail.iter().rfind(|key| !key.is_empty()).copied().unwrap_or_default();
        let pair_name = group.get("value").and(group.text_at("name").or(group.text_at("key")));
        let is_profile = group.get("provider").is_some() && group.get("type").is_some();
        let mut flag = None;
        for (key, node) in group.entries() {
            let key = match (key.as_str(), pair_name) {
                ("name" | "key", Some(_)) => continue,
                ("value", _) => pair_name.unwrap_or(parent),
                ("", _) if node.entries().is_empty() => flag.unwrap_or(parent),
                ("", _) => node.text_at("name").unwrap_or_default(),
                (key, _) => key,
            };
            let key = &key[..key.floor_char_boundary(LONGEST_KEY)];
            // In a list of arguments, `--token` names the next one.
            flag = node
                .readings()
                .first()
                .map(String::as_str)
                .filter(|text| text.starts_with("--") && !text.contains('='));
            let meaning = match names::meaning(key) {
                Meaning::Likely if is_profile => Meaning::Secret,
                // A name such as "github.com" or "db" says whose secret it is, in a group that holds only secrets.
                Meaning::Setting | Meaning::Nothing if self.open && looks::is_host(key) => Meaning::Nothing,
                Meaning::Setting | Meaning::Nothing if !self.open => Meaning::Public,
                meaning => meaning,
            };
            let services = walk.services_of(key, &neighbours);
            walk.read_entry(
                harvest,
                &Setting { trail: self.trail, services: &services, ..Setting::new(key, meaning) },
                node,
            );
        }
    }

    fn read_entry(&self, harvest: &mut Harvest, setting: &Setting, node: &Node) {
        if setting.key.contains("://") {
            value::read(harvest, &Setting { meaning: Meaning::Setting, ..*setting }, setting.key);
        }
        match node {
            Node::Text(readings) => read_readings(harvest, setting, readings),
            // OpenClaw's SecretRef.
            Node::Group(_)
                if let (Some(source), Some(id)) = (node.text_at("source"), node.text_at("id"))
                    && setting.meaning >= Meaning::Nothing =>
            {
                if matches!(source, "env" | "store") {
                    harvest.refer(setting, id);
                }
            }
            Node::Group(_) => {
                let name = names::plain(setting.key);
                let variables = matches!(&*name, "env" | "vars" | "environment");
                let open = SETTINGS.open_groups.contains(&name) || (self.open && !self.variables);
                // OpenClaw's `secrets` group says where secrets are kept.
                let open = open && !(name == "secrets" && node.get("providers").is_some());
                let trail = [self.trail, &[setting.key]].concat();
                let services = if variables { &[] } else { self.services };
                Walk { trail: &trail, open, variables, services, layout: self.layout }.read(harvest, node);
            }
        }
    }

    /// A group names its server in a setting, or by its own key as Docker's `auths` do.
    fn own_services(&self, neighbours: &Neighbours) -> Vec<Service> {
        let mut own = neighbours.of_group();
        own.extend(self.trail.last().and_then(|key| service_in_key(key)).filter(|service| !own.contains(service)));
        own
    }

    fn services_of(&self, key: &str, neighbours: &Neighbours) -> Vec<Service> {
        let mut services = neighbours.of_credential(key);
        services.extend(service_in_key(key).filter(|_| !self.variables && !names::is_secret_name(key)));
        for outer in self.services {
            match services.iter_mut().find(|service| (&service.host, service.port) == (&outer.host, outer.port)) {
                Some(service) => *service = services::like(service, outer),
                None => services.push(outer.clone()),
            }
        }
        services
    }
}

fn service_in_key(key: &str) -> Option<Service> {
    let has_port = key.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let is_address = key.contains("//") || has_port || key.split('/').next().is_some_and(looks::is_host);
    is_address.then(|| address::service_at(key)).flatten()
}

fn read_readings(harvest: &mut Harvest, setting: &Setting, readings: &[String]) {
    let Some((usual, others)) = readings.split_first() else { return };
    let before = harvest.finds;
    value::read(harvest, setting, usual);
    let meaning = match harvest.finds > before {
        true if harvest.knows(usual.trim()) => Meaning::Secret,
        // Only parts of the value were secret, as in a URL, and the same goes for its other readings.
        true => setting.meaning.min(Meaning::Public),
        // Cutting a harmless value short does not make it a secret, but filling in its variables may.
        false if usual.contains("${") => setting.meaning,
        false => return,
    };
    for reading in others.iter().filter(|reading| *reading != usual) {
        value::read(harvest, &Setting { doubtful: true, meaning, ..*setting }, reading);
    }
}
