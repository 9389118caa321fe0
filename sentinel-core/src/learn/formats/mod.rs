//! One reader for each [`Format`].

mod auto;
mod dotenv;
mod ini;
mod kubeconfig;
mod loose;
mod netrc;
mod npmrc;
mod openclaw;
mod pgpass;
pub(super) mod store;

use std::path::Path;

use super::harvest::{Harvest, Setting};
use super::names::Meaning;
use super::tree::{self, Malformed, Node};
use super::walk::Walk;
use super::{Format, paths, private_key, services, value};

/// The file that is being read.
#[derive(Clone, Copy)]
struct Source<'a> {
    name: &'a str,
    text: &'a str,
    /// What its path says about its settings.
    walk: Walk<'a>,
}

impl Source<'_> {
    /// For a value that has no name but the file's.
    fn setting(&self, meaning: Meaning) -> Setting<'_> {
        Setting { services: self.walk.services, ..Setting::new(self.name, meaning) }
    }
}

pub(super) fn read(harvest: &mut Harvest, format: Format, path: &Path, bytes: &[u8]) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let services = Vec::from_iter(paths::usual_service(path).and_then(services::named));
    let open = matches!(format, Format::Auto | Format::Dotenv) || name.trim_start_matches('.').starts_with("secrets.");
    let source = Source { name: &name, text: "", walk: Walk { open, services: &services, ..Walk::default() } };
    harvest.private = matches!(format, Format::Dotenv | Format::PrivateKey | Format::PossibleKey);

    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let is_binary = text.contains(|letter: char| letter.is_control() && !letter.is_whitespace());
    match format {
        Format::Sqlite => return harvest.note("it is a database, which is read by its rows and not as a file"),
        Format::Auto | Format::PrivateKey | Format::PossibleKey if is_binary || is_damaged => {
            if !private_key::read_der(harvest, &source.setting(Meaning::Secret), bytes) && format.is_certain() {
                auto::read_bytes(harvest, &source, bytes);
            }
            if is_binary && !text.contains("-----BEGIN") {
                return;
            }
        }
        _ if is_binary && format.is_certain() => harvest.note("it holds binary data; the settings in it were read"),
        _ => {}
    }
    let mut read_as = |text: &str, bytewise| {
        let text = text.replace("\r\n", "\n").replace(['\r', '\0'], "\n");
        harvest.bytewise = bytewise;
        read_text(
            harvest,
            format,
            &Source { text: &text, walk: Walk { open: open && !is_binary, ..source.walk }, ..source },
        );
    };
    read_as(&text, false);
    // Bytes that are not UTF-8 reach a model as replacement characters, and a socket as they are.
    if is_damaged && !is_binary {
        read_as(&encoding_rs::mem::decode_latin1(bytes), true);
    }
}

fn read_text(harvest: &mut Harvest, format: Format, source: &Source) {
    let plainly = |harvest: &mut Harvest, walk: &Walk, tree: &Node| walk.read(harvest, tree);
    match format {
        Format::Auto | Format::PrivateKey | Format::Sqlite => auto::read(harvest, source),
        Format::PossibleKey => auto::read_possible_key(harvest, source),
        Format::Dotenv => dotenv::read(harvest, source),
        Format::Ini | Format::GitConfig => ini::read(harvest, source),
        Format::Json => read_tree(harvest, source, "JSON", tree::json, plainly),
        Format::Yaml => read_tree(harvest, source, "YAML", tree::yaml, plainly),
        Format::Toml => read_tree(harvest, source, "TOML", tree::toml, plainly),
        Format::Xml => read_tree(harvest, source, "XML", tree::xml, plainly),
        Format::Kubeconfig => read_tree(harvest, source, "YAML", tree::yaml, kubeconfig::read),
        // Its credentials folder also holds keys and bare tokens.
        Format::OpenClaw if !source.name.contains(".json") && !source.text.contains('{') => auto::read(harvest, source),
        Format::OpenClaw => read_tree(harvest, source, "JSON5", tree::json, openclaw::read),
        Format::Netrc => netrc::read(harvest, source),
        Format::Npmrc => npmrc::read(harvest, source),
        Format::Pgpass => pgpass::read(harvest, source),
        Format::Urls => {
            source.text.lines().for_each(|line| value::read(harvest, &source.setting(Meaning::Nothing), line))
        }
    }
}

fn read_tree(
    harvest: &mut Harvest,
    source: &Source,
    language: &str,
    parse: fn(&str) -> Result<Node, Malformed>,
    read: impl Fn(&mut Harvest, &Walk, &Node),
) {
    match parse(source.text) {
        Ok(tree) => {
            read(harvest, &source.walk, &tree);
            loose::read_comments(harvest, source);
        }
        Err(Malformed) if source.text.trim().is_empty() => {}
        Err(Malformed) => {
            harvest.note(format!(
                "it is not valid {language}, or is nested too deeply, so it was read line by line; \
                 its credentials may not be tied to their services"
            ));
            loose::read(harvest, source);
        }
    }
}
