//! Files whose name says that they are secret, but not what is in them.

use super::{Source, dotenv, read_text};
use crate::learn::harvest::Harvest;
use crate::learn::lines::{self, Line};
use crate::learn::names::{self, Meaning};
use crate::learn::{Format, looks, private_key, tree, value};
use crate::secret::{SHORTEST_TOKEN, Shape, Tier};

/// A longer line of words is writing, and no passphrase.
const LONGEST_PASSPHRASE: usize = 256;

pub(super) fn read(harvest: &mut Harvest, source: &Source) {
    let (text, before) = (source.text.trim(), harvest.finds);
    let setting = source.setting(Meaning::Secret);
    if let Some(format) = sniff(text) {
        read_text(harvest, format, source);
        // One line that reads as a harmless setting is more likely a password with `=` in it.
        if harvest.finds > before || text.contains('\n') || format != Format::Dotenv {
            return;
        }
    }
    if private_key::read_armoured(harvest, &setting, text) {
        return;
    }
    let is_passphrase = !text.contains('\n') && text.len() <= LONGEST_PASSPHRASE;
    let mut is_writing = false;
    for line in text.lines().map(str::trim) {
        if is_passphrase || !line.contains(char::is_whitespace) {
            value::read(harvest, &setting, line);
        } else {
            is_writing |= !line.starts_with('#') && !looks::is_dummy(line);
        }
    }
    if is_writing {
        dotenv::read(harvest, source);
        harvest.add(&setting, text.as_bytes(), Shape::Prose, Tier::S3);
    }
}

/// Takes only what is surely a key: armour, or one random line as WireGuard and Rails keep theirs.
pub(super) fn read_possible_key(harvest: &mut Harvest, source: &Source) {
    let (text, setting) = (source.text.trim(), source.setting(Meaning::Secret));
    let is_public = names::words(source.name).iter().any(|word| word.starts_with("pub"));
    if !private_key::read_armoured(harvest, &setting, text) && !is_public {
        if !text.contains(char::is_whitespace) && looks::is_random(text) {
            value::read(harvest, &setting, text);
        } else {
            value::read_words(harvest, &source.setting(Meaning::Public), text);
        }
    }
}

/// Taints a binary file whole, but for its runs of one byte, which any other binary file has too.
pub(super) fn read_bytes(harvest: &mut Harvest, source: &Source, bytes: &[u8]) {
    if bytes.len() < SHORTEST_TOKEN {
        return harvest.note("it is binary and too short to look for");
    }
    let (mut public, mut start) = (Vec::new(), 0);
    for run in bytes.chunk_by(|a, b| a == b) {
        public.extend((run.len() >= SHORTEST_TOKEN).then_some(start..start + run.len()));
        start += run.len();
    }
    let tier = if harvest.private { Tier::S3 } else { Tier::S2 };
    harvest.add(&source.setting(Meaning::Secret), bytes, Shape::Token { public }, tier);
    harvest.note("it is not UTF-8 text, so its bytes are looked for as they are");
}

fn sniff(text: &str) -> Option<Format> {
    let (mut sections, mut settings, mut others) = (0, 0, 0);
    for line in lines::split(text) {
        match line {
            Line::Section(_) => sections += 1,
            Line::Setting { name, .. } if is_name(name) => settings += 1,
            Line::Comment(_) => {}
            _ => others += 1,
        }
    }
    let has_lines = text.contains('\n');
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', '/']))?;
    let is_yaml = || (first == "---" || first.contains(": ") || first.ends_with(':')) && tree::yaml(text).is_ok();
    Some(match () {
        () if first.starts_with(['{', '[']) && tree::json(text).is_ok() => Format::Json,
        () if first.starts_with('{') && text.contains("\":") => Format::Json,
        () if first.starts_with("PuTTY") => return None,
        () if first.starts_with("machine ") && text.contains("password") => Format::Netrc,
        () if first.starts_with('<') && text.contains("</") => Format::Xml,
        () if has_lines && is_yaml() && text.contains("\nusers:") => Format::Kubeconfig,
        () if has_lines && is_yaml() => Format::Yaml,
        () if sections > 0 && settings > 0 && settings >= others => Format::Ini,
        () if settings > 0 && settings >= others && (has_lines || is_variable(first)) => Format::Dotenv,
        () => return None,
    })
}

fn is_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        && !name.split('_').any(looks::is_random)
}

/// Whether a file's only line sets a variable, rather than being a password with `=` or `:` in it.
fn is_variable(line: &str) -> bool {
    let name = line.split(['=', ':']).next().unwrap_or_default().trim_start_matches("export ").trim();
    names::is_secret_name(name) || (name.contains('_') && !name.contains(char::is_lowercase))
}
