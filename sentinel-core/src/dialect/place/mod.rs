//! Where a point of a text stands: inside which JSON strings and which shell quotes.
//!
//! Redacting unescapes a finding by its place, and restoring escapes a value by its place. Both judge only by what
//! comes before the point, as the model sees it. So they agree with each other, and a stream never has to wait.

mod command;
mod shell;
mod text;

use shell::Shell;
use text::Text;

/// How many strings, scripts and substitutions inside each other are followed.
const DEEPEST: u8 = 16;

/// What a text is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Prose, or the content of a file. It may be JSON or hold pieces of JSON.
    Content,
    /// The JSON arguments of a tool call, some of which may be commands.
    Arguments,
    /// A command for a POSIX shell.
    Script,
}

impl Role {
    /// The role of the tool argument with this name.
    pub(super) fn of_argument(name: &[u8]) -> Self {
        let is = |names: &[&str]| names.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(name));
        if is(&["command", "commands", "cmd", "script", "shell_command", "command_line", "commandLine"]) {
            Self::Script
        } else if is(&["arguments", "args", "input", "tool_input", "params", "parameters"]) {
            Self::Arguments
        } else {
            Self::Content
        }
    }
}

/// The point after all that was read.
#[derive(Clone, Debug)]
pub(super) struct Place(Reader);

#[derive(Clone, Debug)]
enum Reader {
    Text(Text),
    Shell(Box<Shell>),
}

impl Place {
    /// The start of a text.
    pub(super) fn new(role: Role) -> Self {
        Self::nested(role, 0)
    }

    fn nested(role: Role, depth: u8) -> Self {
        Self(match role {
            Role::Script => Reader::Shell(Box::new(Shell::new(depth))),
            _ => Reader::Text(Text::new(role, depth)),
        })
    }

    pub(super) fn read(&mut self, byte: u8) {
        match &mut self.0 {
            Reader::Text(text) => text.read(byte),
            Reader::Shell(shell) => shell.read(byte),
        }
    }

    pub(super) fn read_all(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.read(byte));
    }

    /// What to write here so that exactly `value` arrives, as data. `None` if that cannot be made sure.
    pub(super) fn escape(&self, value: &[u8]) -> Option<Vec<u8>> {
        match &self.0 {
            Reader::Text(text) => text.escape(value),
            Reader::Shell(shell) => shell.escape(value),
        }
    }

    /// Whether no escape of any level is half read.
    pub(super) fn is_settled(&self) -> bool {
        match &self.0 {
            Reader::Text(text) => text.is_settled(),
            Reader::Shell(shell) => shell.is_settled(),
        }
    }

    /// Whether a shell will read this point.
    pub(super) fn is_in_script(&self) -> bool {
        match &self.0 {
            Reader::Text(text) => text.is_in_script(),
            Reader::Shell(_) => true,
        }
    }

    /// Whether a backslash here would start an escape of the outermost JSON string.
    pub(super) fn can_start_escape(&self) -> bool {
        matches!(&self.0, Reader::Text(text) if text.can_start_escape())
    }

    /// Reads one value from the start of `text`: `length` bytes and the rest of any escape, or less if the innermost
    /// string or word ends sooner. Gives the bytes used and the value, unescaped.
    pub(super) fn unescape(&self, text: &[u8], length: usize) -> (usize, Vec<u8>) {
        let (mut probe, mut used, mut value) = (self.clone(), 0, Vec::new());
        probe.innermost().tap = Some(Vec::new());
        for (at, &byte) in text.iter().enumerate() {
            probe.read(byte);
            let settled = probe.is_settled();
            let Some(tap) = &mut probe.innermost().tap else { break };
            if settled {
                value.append(tap);
                used = at + 1;
                if used >= length {
                    break;
                }
            }
        }
        (used, value)
    }

    fn innermost(&mut self) -> &mut Text {
        match &mut self.0 {
            Reader::Text(text) => text.innermost(),
            Reader::Shell(shell) => shell.innermost(),
        }
    }
}

/// Whether `value` means only itself wherever it stands.
fn is_inert(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./+=:@%".contains(byte))
}

/// Adds `byte` to a word that is only compared with short names.
fn note(word: &mut Vec<u8>, byte: u8) {
    if word.len() < 128 {
        word.push(byte);
    }
}
