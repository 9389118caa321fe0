//! Makes a tool call fail after its start has been sent.
//!
//! Cutting it short would not do: clients repair unfinished JSON, and would write half a file.

use crate::dialect::json::skim;

/// What stands before the word that a call was stopped for.
pub(crate) const STOPPED: &str = "Sentinel stopped this call because ";

pub(super) enum Fault {
    Unknown(String),
    Unquotable,
}

impl Fault {
    /// What the model is told. It needs no escaping in JSON or in a shell.
    pub(super) fn reason(&self) -> String {
        match self {
            Self::Unknown(word) => format!(
                "{STOPPED}{word} is not a placeholder that it gave out. \
                 Call the tool again, and copy each placeholder exactly as it was shown to you."
            ),
            Self::Unquotable => format!(
                "{STOPPED}the value of a placeholder cannot be written safely where it stands. \
                 Call the tool again with the placeholder in plain single quotes, or leave the value in its file."
            ),
        }
    }
}

/// The rest of the JSON arguments that start with `sent`. It gives each argument again, with a value of the wrong
/// type. Parsers keep the last value of a key or else reject the text, so no tool can run on what came before.
pub(super) fn json(sent: &[u8], reason: &str) -> Vec<u8> {
    let (mut closers, mut object) = (Vec::new(), 0);
    let (mut at, mut before, mut rest) = (0, b' ', Vec::new());
    while let Some(&byte) = sent.get(at) {
        match byte {
            b'"' => {
                let Some(end) = skim::string_end(sent, at) else {
                    let in_escape = sent.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
                    let is_key = closers.last() == Some(&b'}') && before != b':';
                    rest.extend(if in_escape { br#"\""#.as_slice() } else { b"\"" });
                    rest.extend(if is_key { b":0".as_slice() } else { b"" });
                    break;
                };
                at = end - 1;
            }
            b'{' | b'[' => {
                object = if closers.is_empty() { at } else { object };
                closers.push(if byte == b'{' { b'}' } else { b']' });
            }
            b'}' | b']' => drop(closers.pop()),
            _ => {}
        }
        before = if byte.is_ascii_whitespace() { before } else { byte };
        at += 1;
    }
    rest.extend(closers.iter().skip(1).rev());
    let closed = [&sent[object..], &rest, b"}"].concat();
    for (key, value) in skim::members(&closed).filter(|(key, _)| key != b"error") {
        let wrong = if value.starts_with(b"{") { r#""stopped""# } else { r#"{"stopped":true}"# };
        rest.extend([b",\"", key, b"\":", wrong.as_bytes()].concat());
    }
    rest.extend(format!(r#","error":"{reason}"}}"#).bytes());
    rest
}

/// The rest of an input that is not JSON. No command, program or patch is valid with a NUL in it.
pub(super) fn text(reason: &str) -> Vec<u8> {
    format!("\0\n{reason}").into_bytes()
}

/// A shell command that fails with `reason`.
pub(super) fn command(reason: &str) -> String {
    format!("echo {reason} >&2; false")
}
