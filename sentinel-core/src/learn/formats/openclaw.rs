//! OpenClaw's configuration, model list, auth profiles and credential files.

use crate::learn::harvest::Harvest;
use crate::learn::services::{like, named};
use crate::learn::tree::Node;
use crate::learn::walk::Walk;
use crate::learn::{address, names};
use crate::service::Service;

pub(super) fn read(harvest: &mut Harvest, walk: &Walk, tree: &Node) {
    Walk { layout: Some(&layout), ..*walk }.read(harvest, tree);
}

/// The gateway on this host, which takes its token in a WebSocket's connect message.
pub(super) fn gateway() -> Option<Service> {
    named("openclawgateway")
}

fn layout(trail: &[&str], group: &Node, own: &[Service]) -> Option<Vec<Service>> {
    let own_like = |vendor: &Service| own.iter().map(|service| like(service, vendor)).collect::<Vec<_>>();
    let with_vendor = |vendor: Option<Service>| match vendor {
        Some(vendor) => [own_like(&vendor), vec![vendor]].concat(),
        None => own.to_vec(),
    };
    Some(match trail {
        ["gateway"] => vec![Service { port: group.text_at("port").and_then(|port| port.parse().ok()), ..gateway()? }],
        ["gateway", "remote"] if !own.is_empty() => own_like(&gateway()?),
        ["hooks" | "tokens"] | [_, "tokens"] if group.get("provider").is_none() && !has_oauth_tokens(group) => {
            vec![gateway()?]
        }
        // A provider with a base URL is reached only there.
        ["models", "providers", _] | ["providers", _] if !own.is_empty() => {
            own_like(&Service { model: true, ..Service::default() })
        }
        [.., "providers", _] if !own.is_empty() => own.to_vec(),
        [.., "providers", id] => Vec::from_iter(named(id)),
        ["channels", id] | ["channels", id, "accounts", _] if !own.is_empty() || trail.len() == 2 => {
            with_vendor(named(id))
        }
        // A skill such as openai-image-gen is named after its vendor.
        ["plugins" | "skills", "entries", id] => with_vendor(named(id).or_else(|| named(names::words(id).first()?))),
        _ if let Some(provider) = group.text_at("provider").and_then(named)
            && own.is_empty() =>
        {
            vec![provider]
        }
        // The legacy oauth.json and auth.json have one entry for each provider.
        [id] if own.is_empty() => vec![named(id)?],
        // An MCP server's OAuth state tells where its tokens are refreshed.
        _ => {
            let metadata = group.get("discoveryState")?.get("authorizationServerMetadata")?;
            [own, address::service_at(metadata.text_at("token_endpoint")?).as_slice()].concat()
        }
    })
}

/// Tells an OAuth grant from the `tokens` of a paired device.
fn has_oauth_tokens(group: &Node) -> bool {
    group.get("access_token").is_some()
}
