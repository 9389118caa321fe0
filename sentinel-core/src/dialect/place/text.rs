//! Finds the JSON strings in a text.
//!
//! Agents see JSON in pieces: with line numbers, in a diff, as one line to be edited. So a quote opens a string
//! wherever JSON could have one, judging by its own line alone.

use super::command::Command;
use super::{DEEPEST, Place, Role, is_inert, note};
use crate::dialect::json::string::{self, Step};

#[derive(Clone, Debug)]
pub(super) struct Text {
    depth: u8,
    before: Before,
    string: Option<Box<(string::Reader, Place)>>,
    /// Present if this text is a tool call's arguments.
    arguments: Option<Box<Arguments>>,
    /// While present, it takes what is read.
    pub(super) tap: Option<Vec<u8>>,
}

/// What stands before the point, as far as it matters to a quote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Before {
    /// A bracket, a comma, a key and its colon, an indent, or the start of a line.
    Opening,
    Quote,
    Space,
    Other,
}

impl Text {
    pub(super) fn new(role: Role, depth: u8) -> Self {
        let arguments = (role == Role::Arguments).then(Box::default);
        Self { depth, before: Before::Opening, string: None, arguments, tap: None }
    }

    pub(super) fn read(&mut self, byte: u8) {
        if let Some(tap) = &mut self.tap {
            return tap.push(byte);
        }
        let surely_json = self.is_surely_json();
        let Some((reader, inner)) = self.string.as_deref_mut() else { return self.read_outside(byte) };
        let step = reader.read(byte, &mut |byte| {
            inner.read(byte);
            if let Some(arguments) = &mut self.arguments {
                note(&mut arguments.last_string, byte);
            }
        });
        if step == Step::Closed || step == Step::Broken && !surely_json {
            self.string = None;
            self.before = match byte {
                b'"' => Before::Quote,
                b'\n' => Before::Opening,
                _ => Before::Other,
            };
            if let Some(arguments) = &mut self.arguments {
                arguments.end_string();
            }
        }
    }

    fn read_outside(&mut self, byte: u8) {
        if byte == b'"' && self.depth < DEEPEST && (self.before == Before::Opening || self.is_surely_json()) {
            let role = self.arguments.as_mut().map_or(Role::Content, |arguments| arguments.start_string());
            self.string = Some(Box::new((string::Reader::default(), Place::nested(role, self.depth + 1))));
            return;
        }
        self.before = match (byte, self.before) {
            (b'{' | b'[' | b',' | b'\n' | b'\t', _) | (b':', Before::Quote) => Before::Opening,
            (b':' | b' ' | b'\r', Before::Opening) | (b' ', Before::Space) => Before::Opening,
            (b' ' | b'\r', Before::Quote) | (b'"', _) => Before::Quote,
            (b' ', _) => Before::Space,
            _ => Before::Other,
        };
        if let Some(arguments) = &mut self.arguments {
            arguments.read_between_strings(byte);
        }
    }

    /// Clients repair the arguments that a model gets wrong, such as a raw line end in a string.
    fn is_surely_json(&self) -> bool {
        self.depth == 0 && self.arguments.is_some()
    }

    pub(super) fn escape(&self, value: &[u8]) -> Option<Vec<u8>> {
        match self.string.as_deref() {
            Some((reader, _)) if reader.in_escape() => None,
            Some((_, inner)) => Some(string::escape(&inner.escape(value)?)),
            None => (is_inert(value) || !self.is_surely_json() && self.depth < DEEPEST).then(|| value.to_vec()),
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.string.as_deref().is_none_or(|(reader, inner)| reader.is_settled() && inner.is_settled())
    }

    pub(super) fn is_in_script(&self) -> bool {
        self.string.as_deref().is_some_and(|(_, inner)| inner.is_in_script())
    }

    pub(super) fn can_start_escape(&self) -> bool {
        self.string.as_deref().is_some_and(|(reader, _)| !reader.in_escape())
    }

    pub(super) fn innermost(&mut self) -> &mut Self {
        match self.string {
            Some(ref mut string) => string.1.innermost(),
            None => self,
        }
    }
}

/// Tells which of a tool call's strings are commands.
#[derive(Clone, Debug, Default)]
struct Arguments {
    position: Position,
    key: Vec<u8>,
    last_string: Vec<u8>,
    /// The words so far of `"command": ["sh", "-c", …]` or `"command": "sh", "args": ["-c", …]`.
    command: Command,
    /// Whether the array's items are whole commands, not the words of one.
    lists_scripts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Position {
    #[default]
    Start,
    Key,
    Value,
    FirstItem,
    Item,
}

impl Arguments {
    fn read_between_strings(&mut self, byte: u8) {
        self.position = match (byte, self.position) {
            (b':', _) => {
                self.key = std::mem::take(&mut self.last_string);
                if Role::of_argument(&self.key) == Role::Script {
                    self.command = Command::default();
                }
                self.lists_scripts = self.key == b"commands";
                Position::Value
            }
            (b'[', _) => Position::FirstItem,
            (b',', Position::FirstItem | Position::Item) => Position::Item,
            (b'{' | b',' | b']', _) => Position::Key,
            (_, position) => position,
        };
    }

    fn start_string(&mut self) -> Role {
        self.last_string.clear();
        match (self.position, Role::of_argument(&self.key)) {
            (Position::Start, _) => Role::Arguments,
            (Position::Value, role) => role,
            (Position::Key, _) => Role::Content,
            (Position::FirstItem, Role::Script) => Role::Script,
            _ if self.lists_scripts => Role::Script,
            _ if self.holds_words() => self.command.next_word(),
            _ => Role::Content,
        }
    }

    fn end_string(&mut self) {
        if self.position == Position::FirstItem && Role::of_argument(&self.key) == Role::Script {
            self.lists_scripts |= self.last_string.contains(&b' ');
        }
        if self.position != Position::Key && self.holds_words() {
            self.command.add(&self.last_string);
        }
    }

    fn holds_words(&self) -> bool {
        Role::of_argument(&self.key) != Role::Content || self.key == b"argv"
    }
}
