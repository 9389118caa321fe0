//! Tells which words of a command another shell will read again.

use super::Role;

const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// Programs that give the word after `-c` to a shell, wherever that option stands.
const SHELL_STARTERS: &[&str] = &["su", "runuser", "flock"];
/// Words after which, sooner or later, comes the program to run.
const WRAPPERS: &[&str] = &["sudo", "doas", "env", "exec", "command", "nohup", "nice", "time", "timeout", "sshpass"];
const KEYWORDS: &[&str] = &["if", "then", "elif", "else", "while", "until", "do", "!", "{"];
const SSH_OPTIONS_WITH_VALUE: &[u8] = b"BbcDEeFIiJLlmOoPpQRSWw";

/// What the words so far say about the next one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Command {
    #[default]
    Start,
    Wrapped,
    Ordinary,
    Shell {
        has_c: bool,
        skip: bool,
    },
    /// `sh -s`, whose other words are data.
    ShellOnInput,
    ShellStarter,
    Ssh {
        skip: bool,
    },
    /// `ssh host`, with no command yet.
    Remote,
    /// Every further word is part of a script.
    Evaluated {
        /// Whether that script is a shell that reads its input, as in `ssh host bash -s`.
        is_shell: bool,
    },
}

impl Command {
    pub(super) fn add(&mut self, word: &[u8]) {
        let program = word.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is = |names: &[&str]| names.iter().any(|name| name.as_bytes() == program);
        let option = word.starts_with(b"-") || word.starts_with(b"+");
        let letters = if option && !word.starts_with(b"--") { &word[1..] } else { b"" };
        *self = match *self {
            Self::Shell { has_c, skip: true } => Self::Shell { has_c, skip: false },
            Self::Shell { has_c: false, .. } if letters == b"s" => Self::ShellOnInput,
            Self::Shell { has_c, .. } if option => Self::Shell {
                has_c: has_c || letters.contains(&b'c'),
                skip: matches!(letters.last(), Some(b'o' | b'O')),
            },
            Self::ShellStarter if letters.ends_with(b"c") || word == b"--command" => {
                Self::Shell { has_c: true, skip: false }
            }
            Self::Ssh { skip: false } if !option => Self::Remote,
            Self::Ssh { skip } => {
                let with_value = letters.iter().position(|letter| SSH_OPTIONS_WITH_VALUE.contains(letter));
                Self::Ssh { skip: !skip && with_value.is_some_and(|at| at + 1 == letters.len()) }
            }
            Self::Evaluated { .. } if option => *self,
            Self::Remote | Self::Evaluated { .. } => {
                Self::Evaluated { is_shell: is(SHELLS) || word == b"bash -s" || word == b"sh -s" }
            }
            Self::ShellStarter | Self::ShellOnInput => *self,
            _ if is(SHELLS) => Self::Shell { has_c: false, skip: false },
            Self::Start | Self::Wrapped if is(SHELL_STARTERS) => Self::ShellStarter,
            Self::Start | Self::Wrapped if is(&["ssh"]) => Self::Ssh { skip: false },
            Self::Start | Self::Wrapped if is(&["eval", "watch", "trap"]) => Self::Evaluated { is_shell: false },
            Self::Start if is(WRAPPERS) => Self::Wrapped,
            Self::Start if is(KEYWORDS) || word.contains(&b'=') => Self::Start,
            Self::Wrapped => Self::Wrapped,
            _ => Self::Ordinary,
        };
    }

    pub(super) fn next_word(self) -> Role {
        match self {
            Self::Shell { has_c: true, skip: false } | Self::Remote | Self::Evaluated { .. } => Role::Script,
            _ => Role::Content,
        }
    }

    /// The role of a here-document or here-string that is given to the command.
    pub(super) fn input(self) -> Role {
        match self {
            Self::Shell { has_c: false, .. } | Self::ShellOnInput | Self::Remote => Role::Script,
            Self::Evaluated { is_shell: true } => Role::Script,
            _ => Role::Content,
        }
    }
}
