//! `.npmrc`, whose keys begin with their registry: `//host/path/:_authToken`.

use std::collections::HashSet;

use super::{Source, ini};
use crate::learn::harvest::Harvest;
use crate::learn::tree::Node;
use crate::learn::walk::Walk;
use crate::learn::{address, services, value};
use crate::service::Service;

pub(super) fn read(harvest: &mut Harvest, source: &Source) {
    let settings: Vec<_> = ini::sections(harvest, source).into_iter().flat_map(|(_, settings)| settings).collect();
    // A key has no scheme, so only a `registry` setting can tell that its host is reached without TLS.
    let registries = settings.iter().filter(|(key, _)| key.ends_with("registry"));
    let registries = registries.filter_map(|(_, node)| address::service_at(node.readings().first()?));
    let plaintext: HashSet<_> = registries.filter(|service| service.plaintext).map(|service| service.host).collect();

    let mut general = Vec::new();
    for (key, node) in settings {
        let Some((registry, key)) = key.rsplit_once(':').filter(|_| key.starts_with("//")) else {
            general.push((key, node));
            continue;
        };
        let service = address::service_at(registry)
            .map(|service| Service { plaintext: service.plaintext || plaintext.contains(&service.host), ..service });
        let mut readings = node.readings().to_vec();
        if key == "_password" {
            readings.extend(readings.first().and_then(|encoded| value::base64_text(encoded)));
        }
        let walk = Walk { trail: &[registry], services: service.as_slice(), variables: true, ..source.walk };
        walk.read(harvest, &Node::Group(vec![(key.to_owned(), Node::Text(readings))]));
    }
    Walk { services: services::named("npm").as_slice(), ..source.walk }.read(harvest, &Node::Group(general));
}
