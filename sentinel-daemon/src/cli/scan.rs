//! `sentinel scan`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use sentinel_core::inspect::{Author, Inspector};
use sentinel_core::learn::{self, FILE_LIMIT, Format, PathRules};
use sentinel_core::secret::Tier;
use sentinel_core::taint::{Match, Setting};
use serde::{Deserialize, Serialize};

use super::say;
use crate::learn::{read_store, short_names};
use crate::record::{printable, random};

/// The size of the largest input, or of the longest line with `--jsonl`.
const INPUT_LIMIT: u64 = 1 << 30;

/// Look for the values of secret files in text. Exits with 0 if it is clean, 1 on findings, 2 on an error
#[derive(Args)]
pub(super) struct Scan {
    /// A secret file whose values are looked for. May be repeated
    #[arg(long, value_name = "FILE")]
    taint: Vec<PathBuf>,
    /// Print the text with placeholders instead of the findings
    #[arg(long, group = "form")]
    redact: bool,
    /// Print one JSON object for each input
    #[arg(long, group = "form")]
    json: bool,
    /// Read lines of {"text": ...}, and print one JSON object for each
    #[arg(long, group = "form")]
    jsonl: bool,
    /// What to scan [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Line {
    text: String,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    tier: Tier,
    injection: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    kind: &'static str,
    /// The key name.
    r#type: String,
    start: usize,
    end: usize,
    source: String,
    encoding: String,
}

impl Scan {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut inspector = Inspector::new(random()?);
        for path in &self.taint {
            taint(&mut inspector, path).with_context(|| format!("cannot learn {}", path.display()))?;
        }
        if self.taint.is_empty() {
            say("there is nothing to look for: name a secret file with --taint");
        }
        let (mut out, mut has_findings) = (BufWriter::new(io::stdout().lock()), false);
        let standard_input = [PathBuf::from("-")];
        for path in if self.files.is_empty() { &standard_input[..] } else { &self.files } {
            let mut scan = || {
                let input: Box<dyn Read> =
                    if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
                match self.jsonl {
                    true => scan_lines(&inspector, BufReader::with_capacity(1 << 16, input), &mut out),
                    false => self.scan_whole(&inspector, &path.to_string_lossy(), input, &mut out),
                }
            };
            has_findings |= scan().with_context(|| format!("cannot scan {}", path.display()))?;
        }
        out.flush()?;
        Ok(ExitCode::from(u8::from(has_findings)))
    }

    fn scan_whole(&self, inspector: &Inspector, name: &str, input: impl Read, out: &mut impl Write) -> Result<bool> {
        let mut text = Vec::new();
        input.take(INPUT_LIMIT + 1).read_to_end(&mut text)?;
        ensure!(text.len() as u64 <= INPUT_LIMIT, "it is larger than {} GiB", INPUT_LIMIT >> 30);
        let (matches, name) = (inspector.find(&text, Setting::Text), inspector.scrub(name));
        if self.redact {
            out.write_all(&inspector.redact(&text, &matches))?;
        } else if self.json {
            writeln!(out, "{}", serde_json::to_string(&report(inspector, Some(&name), &matches))?)?;
        } else {
            let (mut line, mut counted) = (1, 0);
            for finding in report(inspector, None, &matches).findings {
                line += memchr::memchr_iter(b'\n', &text[counted..finding.start]).count();
                counted = finding.start;
                let Finding { r#type, source, encoding, .. } = finding;
                writeln!(out, "{}", printable(&format!("{name}:{line}: {type} from {source} ({encoding})")))?;
            }
        }
        Ok(!matches.is_empty())
    }
}

fn taint(inspector: &mut Inspector, path: &Path) -> Result<()> {
    let about = fs::metadata(path)?;
    ensure!(about.is_file(), "it is not a regular file");
    let (rules, absolute) = (PathRules::builtin(), std::path::absolute(path)?);
    // The user has named it, which outweighs a rule that only suspects a secret.
    let learned = match rules.format_of(&absolute).filter(|&format| format != Format::PossibleKey) {
        Some(Format::Sqlite) => read_store(path)?,
        format => {
            ensure!(about.len() <= FILE_LIMIT as u64, "it is too large (the limit is {} MiB)", FILE_LIMIT >> 20);
            learn::read(format.unwrap_or(Format::Auto), &absolute, &fs::read(path)?)
        }
    };
    let nothing = learned.secrets.is_empty().then(|| "it holds no secret".to_owned());
    let notes: Vec<String> = learned.notes.into_iter().chain(short_names(&learned.secrets)).chain(nothing).collect();
    inspector.learn(learned.secrets, &path.to_string_lossy(), Author::User);
    notes.iter().for_each(|note| say(printable(&inspector.scrub(&format!("{}: {note}", path.display())))));
    Ok(())
}

fn scan_lines(inspector: &Inspector, mut input: BufReader<impl Read>, out: &mut impl Write) -> Result<bool> {
    let (mut line, mut has_findings) = (Vec::new(), false);
    for number in 1.. {
        line.clear();
        // Whoever feeds lines one at a time gets each answer at once.
        if input.buffer().is_empty() {
            out.flush()?;
        }
        if (&mut input).take(INPUT_LIMIT).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if json.is_empty() {
            continue;
        }
        // The parser's own message may quote the text.
        let Line { text } = serde_json::from_slice(json).map_err(|error| {
            anyhow!("line {number}, column {}: expected UTF-8 JSON like {{\"text\": \"...\"}}", error.column())
        })?;
        let matches = inspector.find(text.as_bytes(), Setting::Text);
        has_findings |= !matches.is_empty();
        writeln!(out, "{}", serde_json::to_string(&report(inspector, None, &matches))?)?;
    }
    Ok(has_findings)
}

fn report<'a>(inspector: &Inspector, file: Option<&'a str>, matches: &[Match]) -> Report<'a> {
    let finding = |found: &Match| {
        let known = inspector.get(found.secret);
        Finding {
            kind: "taint",
            r#type: inspector.scrub(&known.secret.name),
            start: found.span.start,
            end: found.span.end,
            source: known.source.clone(),
            encoding: found.encoding.to_string(),
        }
    };
    let tier = matches.iter().map(|found| inspector.get(found.secret).secret.tier).max().unwrap_or(Tier::S1);
    Report { file, tier, injection: false, findings: matches.iter().map(finding).collect() }
}
