//! What a program does with what it reads, by the rows of `rules/tools.toml`.

use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

/// One run of a program.
#[derive(Clone, Debug)]
pub struct Tool {
    pub(super) name: String,
    pub(super) does: Does,
    pub(super) inherits: bool,
    /// Whether it prints its environment.
    pub dumps: bool,
    /// Whether it may read what a child prints, as a shell does only in `$(...)`.
    pub(super) captures: bool,
    /// Whether it may write what a child reads, as a shell does only in a heredoc.
    pub(super) feeds: bool,
    /// Whether its arguments speak of the environment, and whether it runs code that is not among them.
    pub(super) reads_environment: bool,
    pub(super) is_piped_code: bool,
    /// Its arguments, each after a NUL, as far as they are kept.
    line: String,
    owns: &'static [String],
    /// The file names in its arguments, which it reads as data.
    named: Vec<String>,
}

/// What comes out of a program, given what goes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Does {
    /// The same text, or parts of it.
    Text,
    /// The text under one layer that the matcher sees through.
    Encode,
    /// Something compressed or encrypted.
    Pack,
    /// Other text, which the matcher cannot read.
    Transform,
    /// Anything, by code written for the occasion.
    Script,
    /// The same text, and it runs other programs.
    Shell,
    /// Its own output, in which a secret is an accident.
    Program,
    /// What a server answers.
    Client,
    /// A size or a checksum.
    Count,
}

#[derive(Deserialize)]
struct Table {
    tool: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    names: Vec<String>,
    when: Option<String>,
    does: Does,
    #[serde(default)]
    dumps: bool,
    #[serde(default)]
    inherits: bool,
    #[serde(default)]
    runs: bool,
    #[serde(default)]
    owns: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("../../../rules/tools.toml")).expect("rules/tools.toml is valid"));

impl Tool {
    /// The program at `path`, run with `arguments`, the first of which is its own name or its interpreter's.
    pub fn of(path: &str, arguments: &[&str]) -> Self {
        let (first, rest) = arguments.split_first().unwrap_or((&"", &[]));
        if stem(path) == "busybox" && !rest.is_empty() {
            return Self::of(rest[0], rest);
        }
        let joined: String = rest.iter().flat_map(|argument| ["\0", argument]).collect();
        // A script with a `#!` line goes by its interpreter's row unless it has one.
        let mut row = Row::of(path, &joined).or_else(|| {
            Row::of(first.trim_start_matches('-'), &joined)
                .filter(|row| !matches!(row.does, Does::Count | Does::Client))
        });
        let mut name = path;
        if let Some(script) = plain_argument(rest).filter(|_| row.is_some_and(|row| row.runs)) {
            (name, row) = (script, Row::of(script, "").filter(|row| !row.owns.is_empty()).or(row));
        }
        let does = row.map_or(Does::Program, |row| row.does);
        let is_inline_shell =
            does == Does::Shell && Self::script(arguments).is_none() && plain_argument(rest).is_some();
        let mentions = |marks: &[&str]| !is_inline_shell || marks.iter().any(|mark| joined.contains(mark));
        let owns = row.map_or(&[][..], |row| &row.owns);
        let data =
            rest.iter().zip(arguments).filter(|(_, before)| !owns.is_empty() && !CREDENTIAL_OPTIONS.contains(before));
        let reads_environment = !is_inline_shell && does == Does::Shell
            || ["environ", "getenv", "ENV", ".env", "env."].iter().any(|word| joined.contains(word));
        let is_shell = Self::is_shell(first);
        Self {
            name: file_name(name).to_owned(),
            does,
            inherits: row.is_none_or(|row| {
                row.inherits || is_shell || does == Does::Shell || does == Does::Script && reads_environment
            }),
            dumps: row.is_some_and(|row| row.dumps),
            captures: mentions(&["$(", "`", "<(", "eval", "source ", ". "]),
            feeds: mentions(&["<<", "eval", "source ", ". /dev"]),
            reads_environment,
            is_piped_code: does == Does::Script && plain_argument(rest).is_none(),
            line: joined[..joined.floor_char_boundary(LINE_LIMIT)].to_owned(),
            named: data.map(|(argument, _)| file_name(argument.trim_start_matches('@')).to_owned()).collect(),
            owns,
        }
    }

    /// Like [`Self::of`], for a `path` that leads to the file `real`. `is_users` says that the agent could have made it.
    pub fn installed(path: &str, real: &str, is_users: bool, arguments: &[&str]) -> Self {
        let is_listed = Row::called(real).next().is_some();
        let mut tool = Self::of(if is_listed { real } else { path }, arguments);
        // Any program can be copied to a trusted name.
        if is_users && matches!(tool.does, Does::Text | Does::Encode | Does::Count | Does::Client) {
            tool.does = Does::Program;
        }
        tool
    }

    /// The file that a shell is told to run, whose text counts as one more argument.
    pub fn script<'a>(arguments: &[&'a str]) -> Option<&'a str> {
        let (first, rest) = arguments.split_first()?;
        Self::is_shell(first).then_some(())?;
        let mut options = rest.iter().take_while(|argument| argument.starts_with('-'));
        plain_argument(rest).filter(|_| !options.any(|option| !option.starts_with("--") && option.contains('c')))
    }

    fn is_shell(name: &str) -> bool {
        Row::of(name, "").is_some_and(|row| row.does == Does::Shell)
    }

    /// Whether its arguments hold the name of the file at `path`, or are too long to tell.
    pub(super) fn mentions(&self, path: &str) -> bool {
        let (name, runs_on) = (file_name(path), char::is_alphanumeric);
        let stands_alone =
            |(at, _)| !self.line[..at].ends_with(runs_on) && !self.line[at + name.len()..].starts_with(runs_on);
        self.line.len() + 4 > LINE_LIMIT || self.line.match_indices(name).any(stands_alone)
    }

    pub(super) fn has_odd_arguments(&self) -> bool {
        self.line.len() + 4 > LINE_LIMIT || super::may_disguise(self.line.replace('\0', " ").as_bytes())
    }

    /// Whether the file at `path` is this tool's own credential, which it uses and does not pass on.
    pub fn owns(&self, path: &str) -> bool {
        let fits = |end: &String| match end.strip_suffix('*') {
            Some(start) => path.contains(start),
            None => path.ends_with(end),
        };
        self.owns.iter().any(fits) && !self.named.iter().any(|name| name == file_name(path))
    }

    /// Whether this is git and `path` its index, a table of hashes that outlasts whatever tainted it.
    pub fn is_its_index(&self, path: &str) -> bool {
        self.name == "git" && file_name(path) == "index" && path.contains(".git/")
    }

    /// The words in its arguments that it takes for names of variables.
    pub fn variables<'a>(&self, arguments: &'a [&'a str]) -> impl Iterator<Item = &'a str> + use<'a> {
        let (needs_dollar, reads_any) =
            (self.does == Does::Shell, self.does == Does::Script || self.inherits && self.does != Does::Program);
        let words = |argument: &&'a str| {
            let is_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
            let argument: &'a str = argument;
            argument.split(move |letter| !is_name(letter)).filter(move |word| {
                let before = &argument[..word.as_ptr().addr() - argument.as_ptr().addr()];
                !word.is_empty() && (!needs_dollar || before.trim_end_matches(['{', '#', '!']).ends_with('$'))
            })
        };
        let arguments = if reads_any { arguments.get(1..).unwrap_or_default() } else { &[] };
        arguments.iter().flat_map(words).collect::<Vec<_>>().into_iter()
    }
}

/// How much of a command line is kept.
const LINE_LIMIT: usize = 8 << 10;
/// Options whose value is the credential to log in with.
const CREDENTIAL_OPTIONS: [&str; 6] = ["-i", "--netrc-file", "--kubeconfig", "--userconfig", "--config-file", "--file"];

impl Row {
    fn of(path: &str, joined: &str) -> Option<&'static Self> {
        Self::called(path).find(|row| row.fits(joined))
    }

    fn called(path: &str) -> impl Iterator<Item = &'static Self> {
        let names = [file_name(path), stem(path)];
        TABLE.tool.iter().filter(move |row| row.names.iter().any(|known| names.contains(&known.as_str())))
    }

    fn fits(&self, joined: &str) -> bool {
        // The rows are ASCII, and Unicode classes take milliseconds to compile.
        let compile = |when: &str| RegexBuilder::new(when).unicode(false).build().expect("rules/tools.toml is valid");
        self.when.as_ref().is_none_or(|when| self.compiled.get_or_init(|| compile(when)).is_match(joined.as_bytes()))
    }
}

fn plain_argument<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    arguments.iter().copied().find(|argument| !argument.starts_with('-'))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `python3.12` and `npm-cli.js` without their ends.
fn stem(path: &str) -> &str {
    let name = file_name(path);
    let name = [".js", ".cjs", ".mjs"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tool(line: &str) -> Tool {
        let arguments: Vec<&str> = line.split('¦').collect();
        Tool::of(arguments[0], &arguments)
    }

    #[test]
    fn every_row_compiles() {
        assert!(TABLE.tool.iter().filter(|row| row.fits("")).count() > 10);
    }

    #[test]
    fn arguments_decide_what_a_tool_does() {
        use Does::*;
        for (does, lines) in [
            (
                Text,
                &[
                    "cat¦.env",
                    "tr¦-d¦\\n",
                    "tr¦ ¦%",
                    "tr¦-s¦[:space:]",
                    "sed¦-n¦s/^DB_PASSWORD=//p",
                    "sed¦-i¦s/PORT=3000/PORT=4000/g¦.env",
                ][..],
            ),
            (
                Text,
                &[
                    "sed¦s/=.*/=***/",
                    "sed¦-E¦s/^(\\w+)=.*/\\1/",
                    "awk¦-F=¦{print $1}",
                    "grep¦-o¦^[A-Z_]*",
                    "jq¦.name",
                    "curl¦-v¦x",
                ],
            ),
            (Encode, &["/usr/bin/base64¦-w0", "od¦-An¦-v¦-tx1", "xxd¦-p", "busybox¦rev"]),
            (Transform, &["tr¦a-z¦b-za", "tr¦-d¦a", "tr¦[:lower:]¦[:upper:]", "od", "od¦-An¦-tu1", "xxd¦-b"]),
            (
                Transform,
                &["sed¦y/abc/xyz/", "sed¦s/./&x/g", "sed¦-e¦s/a/4/g", "grep¦-o¦.", "python3¦-m¦gzip", "dd¦conv=swab"],
            ),
            (
                Script,
                &[
                    "python3.12¦-c¦1",
                    "python3¦-u¦-",
                    "python3",
                    "node¦-e¦1",
                    "perl¦-pe¦1",
                    "perl¦-MMIME::Base64¦-ne¦1",
                    "ruby¦-e¦1",
                ],
            ),
            (
                Script,
                &["awk¦{print substr($0,1,2)}", "bash¦-c¦echo ${V//a/b}", "bash¦-c¦printf %d \"'$c\"", "jq¦-R¦explode"],
            ),
            (Pack, &["gzip¦-c", "bzip2"]),
            (Shell, &["sh¦-c¦echo ${PORT:-3000} ${V#x}", "bash¦deploy.sh"]),
            (
                Program,
                &[
                    "python3¦check.py¦-c",
                    "python3¦-m¦pytest¦-c¦x",
                    "node¦--test",
                    "node¦app.js¦-e",
                    "./server",
                    "git¦push",
                ],
            ),
            (Client, &["curl¦-sS¦https://a.test", "ssh¦host"]),
        ] {
            lines.iter().for_each(|line| assert_eq!(tool(line).does, does, "{line}"));
        }
    }

    #[test]
    fn dumping_the_environment_is_not_using_it() {
        let dumps = [
            "env",
            "printenv¦-0",
            "sh¦-c¦set | gzip",
            "python3¦-c¦print(dict(os.environ))",
            "node¦-p¦process.env",
            "jq¦-n¦env",
        ];
        dumps.iter().for_each(|line| assert!(tool(line).dumps, "{line}"));
        let uses = [
            "env¦A=1¦make",
            "printenv¦HOME",
            "sh¦-c¦set -e; export A=1",
            "python3¦-c¦os.environ['HOME']",
            "node¦-p¦process.env.HOME",
        ];
        uses.iter().for_each(|line| assert!(!tool(line).dumps, "{line}"));
    }

    #[test]
    fn a_credential_is_its_tools_own_unless_it_is_the_data() {
        assert!(tool("ssh¦-i¦/home/a/.ssh/deploy¦host").owns("/home/a/.ssh/deploy"));
        assert!(tool("node¦/usr/lib/npm/bin/npm-cli.js¦publish").owns("/home/a/.npmrc"));
        assert!(!tool("git¦hash-object¦-w¦../.git-credentials").owns("/home/a/.git-credentials"));
        assert!(tool("git¦credential-store¦get").owns("/home/a/.git-credentials"));
        assert!(!tool("git¦add¦-A").owns("/home/a/.netrc"));
        assert!(!tool("git¦push").owns("/home/a/.env"));
    }

    #[test]
    fn a_shell_needs_a_dollar_to_read_a_variable() {
        let words = ["sh", "-c", "grep NAME x; echo $ONE ${TWO}"];
        assert_eq!(Tool::of("sh", &words).variables(&words).collect::<Vec<_>>(), ["ONE", "TWO"]);
        assert_eq!(Tool::of("grep", &["grep", "NAME"]).variables(&["grep", "NAME"]).count(), 0);
    }
}
