//! `name = value` lines, as `.env` and INI files have them, with every reading that common parsers give a value.

use super::looks;
use super::names::Meaning;

const QUOTES: [char; 3] = ['"', '\'', '`'];
const TYPOGRAPHIC_QUOTES: [char; 4] = ['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}'];
/// Variables can refer to each other, so without a bound a few lines could expand to gigabytes.
const MOST_GROWTH: usize = 512;

pub(super) enum Line<'a> {
    Section(&'a str),
    Setting { name: &'a str, readings: Vec<String> },
    Comment(&'a str),
    Other(&'a str),
}

/// Splits `text`, whose lines end in `\n`.
pub(super) fn split(text: &str) -> Vec<Line<'_>> {
    let (mut lines, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let length = line_length(rest);
        let whole = rest[..length].trim_start_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        let line = whole.trim_start_matches(['#', ';', ' ', '\t']);
        let is_comment = line.len() < whole.len();
        let mut taken = length;
        if let Some((section, _)) = whole.strip_prefix('[').and_then(|line| line.rsplit_once(']')) {
            lines.push(Line::Section(section.trim()));
        } else if let Some((name, value)) = assignment(line, is_comment) {
            let start = length - value.len();
            let long = (!is_comment).then(|| quoted_lines(&rest[start..], value.len())).flatten();
            let (readings, comment) = readings(long.unwrap_or(value));
            lines.extend([Line::Setting { name, readings }, Line::Comment(comment)]);
            taken = long.map_or(length, |long| start + long.len());
        } else if !line.trim().is_empty() {
            lines.push(if is_comment { Line::Comment(line) } else { Line::Other(line) });
        }
        rest = rest.get(taken + 1..).unwrap_or_default();
    }
    lines
}

/// The length of the first line, together with the rest of any armour that begins in it.
fn line_length(text: &str) -> usize {
    let mut lines = text.split('\n');
    let first = lines.next().unwrap_or_default();
    let mut length = first.len();
    let mut is_open = first.rfind("-----BEGIN") > first.rfind("-----END");
    for line in lines {
        let bare = line.trim_matches(['#', ' ', '\t', '\\']).trim_end_matches("\\n").trim_end_matches('=');
        let is_body = bare.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
        let is_header = bare.starts_with("Proc-Type:") || bare.starts_with("DEK-Info:");
        let is_end = line.contains("-----END");
        if !is_open || !(is_body || is_header || is_end) {
            break;
        }
        (length, is_open) = (length + 1 + line.len(), !is_end);
    }
    length
}

fn assignment(line: &str, is_comment: bool) -> Option<(&str, &str)> {
    let keywords = ["export", "declare -x", "readonly", "set", "ENV", "-"];
    let after = |keyword: &&str| line.strip_prefix(keyword).filter(|rest| rest.starts_with([' ', '\t']));
    let line = keywords.iter().find_map(after).filter(|rest| !rest.trim_start().starts_with('=')).unwrap_or(line);
    // The name of an npm setting may hold a colon, and a URL's colon ends no name.
    let colon = line.find(": ").or_else(|| line.find(':').filter(|_| !line.contains('=') && !line.contains("://")));
    let at = [line.find('='), colon].into_iter().flatten().min()?;
    let (name, value) = (line[..at].trim().trim_matches(QUOTES), &line[at + 1..]);
    let is_name = !name.is_empty() && !name.contains(char::is_whitespace) && !name.contains("://");
    let is_padding = value.trim().is_empty() || value.trim() == "=";
    let is_prose = is_comment && Some(at) == colon && !looks::is_secret(Meaning::Nothing, value.trim());
    (is_name && !is_prose && !(is_padding && looks::is_random(name))).then_some((name, value))
}

/// A quoted value that goes on past its first line, of `first` bytes, up to the end of its last.
fn quoted_lines(text: &str, first: usize) -> Option<&str> {
    let open = text[..first].len() - text[..first].trim_start().len();
    let quote = text[open..first].chars().next().filter(|letter| QUOTES.contains(letter))?;
    let close = open + 1 + closing(&text[open + 1..], quote)?;
    let after = text.get(close + 1..).filter(|_| close > first)?.split('\n').next()?;
    // A quote that was left open must not swallow the settings below it.
    let is_setting = |line: &str| {
        let (name, value) = line.trim_start_matches("export ").split_once('=').unwrap_or_default();
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_name && !value.trim_matches(['=', quote]).trim().is_empty()
    };
    let ends_line = after.trim().is_empty() || after.trim_start().starts_with('#');
    let is_whole = ends_line && !text[first..close].lines().any(is_setting);
    is_whole.then(|| &text[..close + 1 + after.len()])
}

/// Where the first `quote` stands that no backslash escapes.
pub(super) fn closing(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    text.find(|letter| {
        let closes = letter == quote && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        closes
    })
}

/// The readings of what follows the `=`, and the comment after it.
fn readings(text: &str) -> (Vec<String>, &str) {
    let value = text.trim();
    let mut readings = Vec::new();
    let quote = value.chars().next().filter(|letter| QUOTES.contains(letter));
    let comment = if let Some(quote) = quote {
        let inner = &value[1..];
        let close = closing(inner, quote).or(inner.rfind(quote)).unwrap_or(inner.len());
        let (raw, after) = (&inner[..close], inner.get(close + 1..).unwrap_or_default());
        let (after, comment) = without_comment(after);
        if !after.trim_matches([',', ';', ' ']).is_empty() {
            // Quotes inside the value, which Node's dotenv keeps.
            readings.push(inner[..close + 1 + after.len()].trim_end_matches(quote).to_owned());
        }
        if quote == '"' {
            // Python, Go and Compose undo all escapes, and Node only line ends.
            readings.extend([unescape(raw), raw.to_owned(), raw.replace("\\n", "\n")]);
        } else {
            readings.extend([raw.to_owned(), raw.replace("\\'", "'").replace("\\\\", "\\")]);
        }
        comment
    } else {
        let (bare, comment) = without_comment(text);
        let bare = bare.trim().trim_matches(TYPOGRAPHIC_QUOTES);
        // Node's dotenv begins a comment at any #, and INI parsers at a semicolon.
        let cuts = ["#", " ;"].map(|mark| bare.split(mark).next().unwrap_or(bare));
        readings.extend([bare, cuts[0], cuts[1]].map(String::from));
        comment
    };
    if !value.starts_with('#') {
        let by_shell = shlex::Shlex::new(value.trim_end_matches(';')).next();
        readings.extend(by_shell);
    }
    readings.dedup();
    (readings, comment)
}

fn without_comment(text: &str) -> (&str, &str) {
    let start = text.match_indices('#').map(|(at, _)| at).find(|&at| text[..at].ends_with([' ', '\t']));
    start.map_or((text, ""), |at| (text[..at].trim_end(), &text[at + 1..]))
}

pub(super) fn unescape(raw: &str) -> String {
    let (mut text, mut letters) = (String::new(), raw.chars());
    while let Some(letter) = letters.next() {
        match (letter == '\\').then(|| letters.next()).flatten() {
            None => text.push(letter),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some(escaped @ ('"' | '\'' | '\\' | '$')) => text.push(escaped),
            Some(other) => text.extend(['\\', other]),
        }
    }
    text
}

/// Fills in `${NAME}`. With `as_shell`, also `$NAME`, `$$` and the default in `${NAME:-default}`.
pub(super) fn expand<'a>(text: &str, value_of: impl Fn(&str) -> Option<&'a str>, as_shell: bool) -> String {
    let in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    while let Some(piece) = pieces.next() {
        let name_end = piece.find(|letter| !in_name(letter)).unwrap_or(piece.len());
        let (inner, rest) = match piece.strip_prefix('{').and_then(|braced| braced.split_once('}')) {
            Some(braced) => braced,
            None if as_shell && name_end > 0 => piece.split_at(name_end),
            None => {
                let doubled = (as_shell && piece.is_empty()).then(|| pieces.next()).flatten();
                expanded.extend(["$", doubled.unwrap_or(piece)]);
                continue;
            }
        };
        let (name, default) = inner.split_at(inner.find(|letter| !in_name(letter)).unwrap_or(inner.len()));
        let default = default.trim_start_matches(':').strip_prefix(['-', '=']).filter(|_| as_shell);
        let value = value_of(name).filter(|value| expanded.len() + value.len() <= text.len() + MOST_GROWTH);
        expanded.extend([value.or(default).unwrap_or_default(), rest]);
    }
    expanded
}
