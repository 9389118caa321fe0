//! A kubeconfig, whose contexts tie each user to a cluster's server.

use std::collections::HashMap;

use crate::learn::address;
use crate::learn::harvest::Harvest;
use crate::learn::tree::Node;
use crate::learn::walk::Walk;
use crate::service::Service;

const MOST_CLUSTERS_OF_A_USER: usize = 64;

pub(super) fn read(harvest: &mut Harvest, walk: &Walk, config: &Node) {
    let items = |list| config.get(list).map_or(&[][..], Node::entries).iter().map(|(_, item)| item);
    let server_of = |item: &Node| address::service_at(item.get("cluster")?.text_at("server")?);
    let servers: HashMap<_, _> =
        items("clusters").filter_map(|item| Some((item.text_at("name")?, server_of(item)?))).collect();
    let mut by_user: HashMap<_, Vec<_>> = HashMap::new();
    for context in items("contexts").filter_map(|item| item.get("context")) {
        let server = context.text_at("cluster").and_then(|cluster| servers.get(cluster));
        let known = by_user.entry(context.text_at("user")).or_default();
        known
            .extend(server.filter(|server| known.len() < MOST_CLUSTERS_OF_A_USER && !known.contains(*server)).cloned());
    }
    let only_server: Vec<_> = servers.values().filter(|_| servers.len() == 1).cloned().collect();
    let layout = |trail: &[&str], _: &Node, _: &[Service]| match trail {
        ["users", user] => Some(by_user.get(&Some(*user)).unwrap_or(&only_server).clone()),
        _ => None,
    };
    Walk { layout: Some(&layout), ..*walk }.read(harvest, config);
}
