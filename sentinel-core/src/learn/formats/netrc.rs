//! `.netrc`: `machine HOST login USER password SECRET`, on one line or several.

use super::Source;
use crate::learn::harvest::{Harvest, Setting};
use crate::learn::names::Meaning;
use crate::learn::{address, lines, value};

pub(super) fn read(harvest: &mut Harvest, source: &Source) {
    let (mut machine, mut keyword) = ("", None);
    for line in source.text.lines() {
        let is_comment = keyword.is_none() && line.trim_start().starts_with('#');
        let mut rest = if is_comment { line.trim_start_matches(['#', ' ', '\t']) } else { line }.trim();
        while !rest.is_empty() {
            let word;
            (word, rest) = first_word(rest);
            match keyword.take() {
                Some("machine") => machine = word,
                Some("password" | "account") => {
                    let service = address::service_at(&machine[..machine.floor_char_boundary(512)]);
                    let setting = Setting::new("password", Meaning::Secret);
                    let setting =
                        Setting { trail: &[machine], services: service.as_slice(), doubtful: is_comment, ..setting };
                    // Newer parsers undo quotes and backslashes, and older ones keep them.
                    if let Some(unquoted) = shlex::Shlex::new(word).next().filter(|_| word.starts_with('"')) {
                        value::read_plain(harvest, &setting, &unquoted);
                    }
                    value::read_plain(harvest, &setting, word.trim_matches('"'));
                }
                Some(_) => {}
                None if word == "default" => machine = "",
                None => {
                    keyword = ["machine", "login", "password", "account"]
                        .into_iter()
                        .find(|known| word.eq_ignore_ascii_case(known))
                }
            }
        }
        keyword = keyword.filter(|_| !is_comment);
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let quoted = text.strip_prefix('"').and_then(|inner| lines::closing(inner, '"')).map(|close| close + 2);
    let (word, rest) = text.split_at(quoted.or_else(|| text.find(char::is_whitespace)).unwrap_or(text.len()));
    (word, rest.trim_start())
}
