//! Rows of the SQLite files in which OpenClaw and gcloud keep credentials.

use super::{Source, openclaw, read_text};
use crate::learn::harvest::{Harvest, Setting};
use crate::learn::names::{self, Meaning};
use crate::learn::tree::{self, Node};
use crate::learn::walk::Walk;
use crate::learn::{Format, Learned, address, services, value};

/// The tables of a [`Format::Sqlite`] file that hold credentials. A file has only some of them.
pub const STORE_TABLES: &[&str] = &[
    "auth_profile_store",
    // The shared database's profiles, in older versions and in newer ones.
    "auth_profile_stores",
    "config_machine_state",
    "secret_store_entries",
    "mcp_oauth_stores",
    "device_identities",
    "device_auth_tokens",
    "device_bootstrap_tokens",
    "device_pairing_paired",
    "gateway_origin_device_tokens",
    // gcloud's.
    "credentials",
    "access_tokens",
];

/// Reads one row of one of the [`STORE_TABLES`], given as column names and their text or bytes.
pub fn read_store_row(table: &str, columns: &[(String, Vec<u8>)]) -> Learned {
    let mut harvest = Harvest::default();
    let text = |(name, bytes): &(String, Vec<u8>)| (name.clone(), Node::text(String::from_utf8_lossy(bytes)));
    let row = Node::Group(columns.iter().map(text).collect());
    if table == "secret_store_entries" {
        read_entry(&mut harvest, &row);
        return harvest.finish();
    }
    let mut services = Vec::from_iter(match table {
        "credentials" | "access_tokens" => services::named("googleoauth"),
        _ if table.contains("device") => openclaw::gateway(),
        _ => None,
    });
    // A token for a remote gateway is kept under that gateway's URL.
    let remote = row.text_at("gateway_scope").and_then(address::service_at);
    services.extend(remote.zip(openclaw::gateway()).map(|(remote, gateway)| services::like(&remote, &gateway)));
    for (column, node) in row.entries() {
        let text = node.readings().first().map_or("", String::as_str);
        if text.starts_with('{') {
            let walk = Walk { services: &services, ..Walk::default() };
            read_text(&mut harvest, Format::OpenClaw, &Source { name: table, text, walk });
        } else if names::meaning(column) == Meaning::Secret {
            let setting = Setting { trail: &[table], services: &services, ..Setting::new(column, Meaning::Secret) };
            value::read(&mut harvest, &setting, text);
        }
    }
    harvest.finish()
}

/// An entry of the secret store: a secret, or a variable like those in `.env`.
fn read_entry(harvest: &mut Harvest, row: &Node) {
    let name = row.text_at("name").unwrap_or("value");
    let meaning = if row.text_at("kind") == Some("env") { names::meaning(name) } else { Meaning::Secret };
    let hosts = row.text_at("allowed_hosts").and_then(|hosts| tree::json(hosts).ok());
    let hosts = hosts.iter().flat_map(Node::entries).flat_map(|(_, host)| host.readings());
    let services: Vec<_> = hosts.filter_map(|host| address::service_at(host)).collect();
    let setting = Setting { services: &services, ..Setting::new(name, meaning) };
    value::read(harvest, &setting, row.text_at("value").unwrap_or_default());
}
