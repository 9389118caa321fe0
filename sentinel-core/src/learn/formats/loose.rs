//! Finds `name: value` pairs in text that no parser takes: a malformed file, or the comments of a sound one.

use super::Source;
use crate::learn::harvest::{Harvest, Setting};
use crate::learn::names::{self, Meaning};
use crate::learn::{lines, private_key, value};

pub(super) fn read(harvest: &mut Harvest, source: &Source) {
    private_key::read_armoured(harvest, &source.setting(Meaning::Secret), source.text);
    read_pairs(harvest, source, source.text, false);
}

pub(super) fn read_comments(harvest: &mut Harvest, source: &Source) {
    let mut block_end = None;
    for line in source.text.lines().map(str::trim) {
        let blocks = [("/*", "*/"), ("<!--", "-->")];
        block_end = block_end.or(blocks.iter().find(|(start, _)| line.starts_with(start)).map(|(_, end)| *end));
        let start = if block_end.is_some() || line.starts_with(['#', '/']) {
            Some(0)
        } else {
            [" # ", " // ", " /* "].iter().find_map(|mark| line.find(mark))
        };
        if let Some(start) = start {
            read_pairs(harvest, source, &line[start..], true);
        }
        block_end = block_end.filter(|end| !line.contains(end));
    }
}

fn read_pairs(harvest: &mut Harvest, source: &Source, text: &str, doubtful: bool) {
    let least = if source.walk.open && !doubtful { Meaning::Setting } else { Meaning::Likely };
    let (mut previous, mut name) = ("", None);
    for line in text.lines() {
        // Ruby's YAML begins a name with a colon.
        let mut rest = line.trim().trim_start_matches(':');
        // A value on the line after its name is only taken for one if it is quoted.
        name = name.filter(|_| rest.starts_with(['"', '\'']));
        while let Some(first) = rest.chars().next() {
            if name.is_none() && matches!(first, ':' | '=' | '>') {
                (name, rest) = (Some(previous), rest[1..].trim_start());
                continue;
            }
            let word;
            (word, rest) = first_word(rest, name.is_some());
            let key = name.take().unwrap_or(source.name);
            let meaning = Some(names::meaning(key)).filter(|meaning| *meaning >= least && key != source.name);
            let setting = source.setting(meaning.unwrap_or(Meaning::Public));
            let setting = Setting { key, beside: key, doubtful, ..setting };
            value::read(harvest, &setting, &lines::unescape(word));
            if word.contains('\\') && !word.contains("-----") {
                value::read(harvest, &setting, word);
            }
            (previous, rest) = (word, rest.trim_start());
        }
    }
}

/// A quoted string, a bare word, or nothing for a bracket or comma.
fn first_word(text: &str, is_value: bool) -> (&str, &str) {
    if let Some(quote) = text.chars().next().filter(|letter| matches!(letter, '"' | '\'')) {
        let inner = &text[1..];
        let close = lines::closing(inner, quote);
        return close.map_or((inner.trim_end_matches(','), ""), |close| (&inner[..close], &inner[close + 1..]));
    }
    if let Some(rest) = text.strip_prefix(['{', '}', '[', ']', ',', '<']) {
        return ("", rest);
    }
    let ends = |&(at, letter): &(usize, char)| match letter {
        ',' | '}' | '<' | '"' => true,
        ':' | '=' | '>' => !is_value && !text[at..].starts_with("://"),
        _ => letter.is_whitespace(),
    };
    let end = text.char_indices().find(ends).map_or(text.len(), |(at, _)| at);
    if !is_value && text[..end].contains("://") { first_word(text, true) } else { text.split_at(end) }
}
