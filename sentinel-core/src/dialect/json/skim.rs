//! Steps over JSON without checking it.

use memchr::memchr;

/// The raw key and value of each member of the object in `text`, up to the first fault.
pub(crate) fn members(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut at = skip_space(text, start(text));
    let mut lead = b'{';
    std::iter::from_fn(move || {
        let key = after(text, at, lead)?;
        let key_end = string_end(text, key).filter(|_| text[key] == b'"')?;
        let value = after(text, skip_space(text, key_end), b':')?;
        let end = value_end(text, value).unwrap_or(text.len());
        (at, lead) = (skip_space(text, end), b',');
        Some((&text[key + 1..key_end - 1], &text[value..end]))
    })
}

/// Where `text` starts, after any byte-order mark.
pub(crate) fn start(text: &[u8]) -> usize {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    if text.starts_with(MARK) { MARK.len() } else { 0 }
}

/// Whether `text` starts like an object or an array.
pub(crate) fn starts_container(text: &[u8]) -> bool {
    matches!(text[start(text)..].trim_ascii_start(), [b'{' | b'[', ..])
}

/// The end of the string whose opening quote is at `open`.
pub(crate) fn string_end(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        let quote = at + memchr(b'"', text.get(at..)?)?;
        let backslashes = text[at..quote].iter().rev().take_while(|&&byte| byte == b'\\').count();
        at = quote + 1;
        if backslashes % 2 == 0 {
            return Some(at);
        }
    }
}

/// The end of the number, `true`, `false` or `null` at `start`.
pub(crate) fn scalar_end(text: &[u8], start: usize) -> usize {
    start + text[start..].iter().take_while(|&&byte| !b",]}".contains(&byte) && !byte.is_ascii_whitespace()).count()
}

fn value_end(text: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    loop {
        at = match text.get(at)? {
            b'"' => string_end(text, at)?,
            b'{' | b'[' => {
                depth += 1;
                at + 1
            }
            _ if depth == 0 => scalar_end(text, at),
            b'}' | b']' => {
                depth -= 1;
                at + 1
            }
            _ => at + 1,
        };
        if depth == 0 {
            return Some(at);
        }
    }
}

fn after(text: &[u8], at: usize, expected: u8) -> Option<usize> {
    (*text.get(at)? == expected).then(|| skip_space(text, at + 1))
}

fn skip_space(text: &[u8], at: usize) -> usize {
    text.len() - text[at..].trim_ascii_start().len()
}
