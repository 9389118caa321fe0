//! Follows the quoting of a POSIX shell command as it arrives. Shell parsers need the whole command first.

use std::collections::VecDeque;
use std::mem::{replace, take};

use super::command::Command;
use super::text::Text;
use super::{DEEPEST, Place, Role, is_inert, note};

const MOST_WAITING_HEREDOCS: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Shell {
    depth: u8,
    quoting: Quoting,
    /// The byte before, if it gives the next one another meaning: `\`, `$`, `(`, `<` or `>`.
    lead: Option<u8>,
    expansion: Option<Expansion>,
    /// The place in the current word, comment or here-document, after the shell has taken its quotes off.
    data: Place,
    word: Word,
    command: Command,
    open_parentheses: usize,
    /// Here-documents whose bodies follow. The first is being read if `quoting` says so.
    heredocs: VecDeque<Heredoc>,
    /// Whether this is the inside of `$(…)`.
    substituted: bool,
    /// Set after syntax that shells read differently, or that is not followed here.
    lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quoting {
    Bare,
    Single,
    Double,
    /// `$'…'`
    Ansi,
    Comment,
    Heredoc,
}

#[derive(Clone, Debug)]
enum Expansion {
    /// `$(…)`
    Command(Box<Shell>),
    /// `${…}`, arithmetic or backquotes, where no quoting works in every shell.
    Unquotable { open: u8, close: u8, level: usize, inside: Place },
}

#[derive(Clone, Debug, Default)]
struct Word {
    text: Vec<u8>,
    quoted: bool,
    /// The redirection that it is the target of, such as `>` or `<<-`.
    redirection: Vec<u8>,
}

#[derive(Clone, Debug)]
struct Heredoc {
    delimiter: Vec<u8>,
    strips_tabs: bool,
    expands: bool,
    role: Role,
    line: Vec<u8>,
}

impl Shell {
    pub(super) fn new(depth: u8) -> Self {
        Self {
            depth,
            quoting: Quoting::Bare,
            lead: None,
            expansion: None,
            data: Place::nested(Role::Content, depth + 1),
            word: Word::default(),
            command: Command::default(),
            open_parentheses: 0,
            heredocs: VecDeque::new(),
            substituted: false,
            lost: depth >= DEEPEST,
        }
    }

    pub(super) fn read(&mut self, byte: u8) {
        if self.lost {
            return self.data.read(byte);
        }
        if self.expansion.is_some() {
            return self.read_expansion(byte);
        }
        let lead = self.lead.take();
        if lead == Some(b'\\') {
            return self.read_escaped(byte);
        }
        let expands = match self.quoting {
            Quoting::Bare | Quoting::Double => true,
            Quoting::Heredoc => self.heredocs[0].expands,
            _ => false,
        };
        let after_dollar = lead == Some(b'$');
        match (self.quoting, byte) {
            (_, b'(') if after_dollar => {
                let inner = Self { substituted: true, lead: Some(b'('), ..Self::new(self.depth + 1) };
                self.expansion = Some(Expansion::Command(Box::new(inner)));
            }
            (_, b'{') if after_dollar => self.start_unquotable(b'{', b'}'),
            (_, b'[') if after_dollar => self.start_unquotable(b'[', b']'),
            (_, b'`') if expands => self.start_unquotable(b'`', b'`'),
            (_, b'\\') if expands || self.quoting == Quoting::Ansi => self.lead = Some(byte),
            (_, b'$') if expands && !after_dollar => {
                self.lead = Some(byte);
                self.read_data(byte);
            }
            (Quoting::Single | Quoting::Ansi, b'\'') | (Quoting::Double, b'"') => self.quoting = Quoting::Bare,
            (Quoting::Bare, _) => self.read_bare(byte, lead),
            (Quoting::Comment, b'\n') => self.end_line(),
            (Quoting::Heredoc, b'\n') => {
                if take(&mut self.heredocs[0].line) == self.heredocs[0].delimiter {
                    self.heredocs.pop_front();
                    self.end_line();
                } else {
                    self.data.read(byte);
                }
            }
            (Quoting::Heredoc, b'\t') if self.heredocs[0].strips_tabs && self.heredocs[0].line.is_empty() => {}
            _ => self.read_data(byte),
        }
    }

    fn read_bare(&mut self, byte: u8, lead: Option<u8>) {
        match (byte, lead) {
            (b'\'', Some(b'$')) => {
                // The `$` was passed on as data before this quote showed that it is none.
                if self.word.text.pop().is_some() && self.word.text.is_empty() && !self.word.quoted {
                    self.start_word();
                }
                self.start_quote(Quoting::Ansi);
            }
            (b'\'', _) => self.start_quote(Quoting::Single),
            (b'"', _) => self.start_quote(Quoting::Double),
            (b'#', _) if self.word.is_empty() => {
                self.quoting = Quoting::Comment;
                self.start_data(Role::Content);
            }
            (b'(', Some(b'(')) => self.start_unquotable(b'(', b')'),
            (b'-', Some(b'<')) if self.word.redirection == b"<<" => self.word.redirection.push(byte),
            (b'&' | b'|', Some(b'<' | b'>')) => {}
            (b'<' | b'>', _) => {
                if !self.word.quoted && self.word.text.iter().all(u8::is_ascii_digit) {
                    self.word.text.clear();
                }
                self.end_word();
                note(&mut self.word.redirection, byte);
                self.lead = Some(byte);
                self.start_word();
            }
            (b' ' | b'\t', _) => self.end_word(),
            (b'\n' | b';' | b'&' | b'|' | b'(' | b')', _) => {
                self.end_word();
                if let Some(heredoc) = self.heredocs.back_mut().filter(|_| self.command.input() == Role::Script) {
                    heredoc.role = Role::Script;
                }
                (self.command, self.word) = Default::default();
                self.start_word();
                match byte {
                    b'\n' => self.end_line(),
                    b'(' => (self.open_parentheses, self.lead) = (self.open_parentheses + 1, Some(byte)),
                    b')' => self.open_parentheses = self.open_parentheses.saturating_sub(1),
                    _ => {}
                }
            }
            _ => self.read_data(byte),
        }
    }

    fn read_escaped(&mut self, byte: u8) {
        self.word.quoted |= byte != b'\n';
        match (self.quoting, byte) {
            (Quoting::Ansi, b'n') => self.read_data(b'\n'),
            (Quoting::Ansi, b't') => self.read_data(b'\t'),
            (Quoting::Bare | Quoting::Double | Quoting::Heredoc, b'\n') => {}
            (Quoting::Bare, _)
            | (Quoting::Ansi, b'\\' | b'\'' | b'"')
            | (Quoting::Double, b'\\' | b'$' | b'`' | b'"')
            | (Quoting::Heredoc, b'\\' | b'$' | b'`') => self.read_data(byte),
            _ => [b'\\', byte].into_iter().for_each(|byte| self.read_data(byte)),
        }
    }

    fn read_expansion(&mut self, byte: u8) {
        let ended = match &mut self.expansion {
            Some(Expansion::Command(inner)) => {
                let at_top = inner.quoting == Quoting::Bare && inner.expansion.is_none() && inner.open_parentheses == 0;
                let ends = byte == b')' && at_top && inner.lead != Some(b'\\') && !inner.lost;
                inner.read(byte);
                ends
            }
            Some(Expansion::Unquotable { open, close, level, inside }) => {
                self.lost = byte == b'\\' || *close != b'`' && b"'\"`".contains(&byte);
                inside.read(byte);
                *level = if byte == *close { *level - 1 } else { *level + usize::from(byte == *open) };
                *level == 0
            }
            None => false,
        };
        if ended {
            self.expansion = None;
        }
    }

    fn read_data(&mut self, byte: u8) {
        self.data.read(byte);
        note(if self.quoting == Quoting::Heredoc { &mut self.heredocs[0].line } else { &mut self.word.text }, byte);
    }

    fn start_quote(&mut self, quoting: Quoting) {
        (self.quoting, self.word.quoted) = (quoting, true);
    }

    fn start_unquotable(&mut self, open: u8, close: u8) {
        let inside = Place::nested(Role::Content, self.depth + 1);
        self.expansion = Some(Expansion::Unquotable { open, close, level: 1, inside });
    }

    fn start_word(&mut self) {
        self.start_data(match &self.word.redirection[..] {
            b"" => self.command.next_word(),
            b"<<<" => self.command.input(),
            _ => Role::Content,
        });
    }

    fn start_data(&mut self, role: Role) {
        self.data = Place::nested(role, self.depth + 1);
    }

    fn end_word(&mut self) {
        if !self.word.is_empty() {
            let Word { text, quoted, redirection } = take(&mut self.word);
            match &redirection[..] {
                b"" => {
                    // The patterns of `case` end in parentheses that have no pair.
                    self.lost |= self.substituted && self.command == Command::Start && text == b"case";
                    self.command.add(&text);
                }
                b"<<" | b"<<-" => {
                    let (strips_tabs, expands, role) = (redirection == b"<<-", !quoted, Role::Content);
                    self.heredocs.push_back(Heredoc { delimiter: text, strips_tabs, expands, role, line: Vec::new() });
                    self.lost |= self.heredocs.len() > MOST_WAITING_HEREDOCS;
                }
                _ => {}
            }
        }
        self.start_word();
    }

    fn end_line(&mut self) {
        if replace(&mut self.quoting, Quoting::Bare) != Quoting::Bare {
            (self.command, self.word) = Default::default();
        }
        match self.heredocs.front() {
            Some(heredoc) => {
                self.quoting = Quoting::Heredoc;
                self.start_data(heredoc.role);
            }
            None => self.start_word(),
        }
    }

    pub(super) fn escape(&self, value: &[u8]) -> Option<Vec<u8>> {
        let in_heredoc = self.quoting == Quoting::Heredoc;
        let value = match &self.expansion {
            _ if value.contains(&0) => return None,
            Some(Expansion::Command(inner)) if !(self.lost || in_heredoc && value.contains(&b'\n')) => {
                return inner.escape(value);
            }
            None if !self.lost && self.lead != Some(b'$') => self.data.escape(value)?,
            _ => return is_inert(value).then(|| value.to_vec()),
        };
        let after_backslash = self.lead == Some(b'\\');
        let written = match self.quoting {
            // A number before `>` would name a file descriptor.
            Quoting::Bare if is_inert(&value) && !value.iter().all(u8::is_ascii_digit) => value,
            Quoting::Bare => quote(&value),
            Quoting::Single if value.contains(&b'\'') => [b"'", &quote(&value)[..], b"'"].concat(),
            Quoting::Double if !fits_double_quotes(&value) => [b"\"", &quote(&value)[..], b"\""].concat(),
            Quoting::Ansi if holds(&value, b"'\\") => [b"'", &quote(&value)[..], b"$'"].concat(),
            Quoting::Comment if value.contains(&b'\n') => return None,
            Quoting::Heredoc => self.heredocs[0].escape(value)?,
            _ => value,
        };
        // A backslash before the placeholder must not act on the value's first byte.
        let spend_backslash: &[u8] = match self.quoting {
            _ if !after_backslash => b"",
            Quoting::Bare => b"\n",
            _ => b"\\",
        };
        Some([spend_backslash, &written].concat())
    }

    pub(super) fn is_settled(&self) -> bool {
        match &self.expansion {
            _ if self.lost => self.data.is_settled(),
            Some(Expansion::Command(inner)) => inner.is_settled(),
            Some(Expansion::Unquotable { inside, .. }) => inside.is_settled(),
            None => self.lead != Some(b'\\') && self.data.is_settled(),
        }
    }

    pub(super) fn innermost(&mut self) -> &mut Text {
        match self.expansion.as_mut().filter(|_| !self.lost) {
            Some(Expansion::Command(inner)) => inner.innermost(),
            Some(Expansion::Unquotable { inside, .. }) => inside.innermost(),
            None => self.data.innermost(),
        }
    }
}

impl Word {
    fn is_empty(&self) -> bool {
        self.text.is_empty() && !self.quoted
    }
}

impl Heredoc {
    fn escape(&self, value: Vec<u8>) -> Option<Vec<u8>> {
        let text = [&self.line[..], &value].concat();
        let mut lines = text.split(|&byte| byte == b'\n');
        let loses_tab = self.strips_tabs && lines.clone().any(|line| line.starts_with(b"\t"));
        let may_end = lines.next_back().is_some_and(|last| !last.is_empty() && self.delimiter.starts_with(last));
        if loses_tab || may_end || lines.any(|line| line == self.delimiter) {
            return None;
        }
        let special = |byte| self.expands && b"\\$`".contains(&byte);
        Some(value.into_iter().flat_map(|byte| special(byte).then_some(b'\\').into_iter().chain([byte])).collect())
    }
}

/// One word that stands for `value`. Where it can, it keeps the value's bytes together, so that the matcher finds
/// them when the command comes back as history.
fn quote(value: &[u8]) -> Vec<u8> {
    if value.contains(&b'\'') && fits_double_quotes(value) {
        return [b"\"", value, b"\""].concat();
    }
    [b"'", &value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..])[..], b"'"].concat()
}

fn fits_double_quotes(value: &[u8]) -> bool {
    !holds(value, b"\"\\$`!")
}

fn holds(value: &[u8], any_of: &[u8]) -> bool {
    value.iter().any(|byte| any_of.contains(byte))
}
