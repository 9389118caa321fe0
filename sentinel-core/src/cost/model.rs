//! Models' names: matching them, and changing one in a request.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use crate::reroute::Members;

/// A model's name, in which `*` stands for any text.
///
/// Letter case and `.` for `-` do not matter, nor do a provider's prefix, a date or a version around the name:
/// `claude-haiku-4-5` matches `us.anthropic.claude-haiku-4-5-20251001-v1:0`. `gpt-5` does not match `gpt-5-mini`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(String);

impl Pattern {
    /// Whether it matches `model`.
    pub fn matches(&self, model: &str) -> bool {
        self.accepts(&Name::new(model))
    }

    pub(super) fn accepts(&self, name: &Name) -> bool {
        name.0.iter().any(|form| self.spells(form))
    }

    fn spells(&self, name: &str) -> bool {
        let mut pieces = self.0.split('*');
        let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back());
        let Some(rest) = name.strip_prefix(first) else { return false };
        let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
        rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
    }
}

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("a model's name cannot be empty") } else { Ok(Self(folded(text.trim()))) }
    }
}

/// A model's name in full and without its provider, each with and without its date or version.
pub(super) struct Name([String; 4]);

impl Name {
    pub(super) fn new(model: &str) -> Self {
        let mut bare = model.rsplit('/').next().unwrap_or(model);
        // Bedrock puts a region and a vendor in front, as in `us.anthropic.`. A dot in a name follows a digit.
        while let Some((_, rest)) = bare.split_once('.').filter(|(lead, _)| !lead.contains(char::is_numeric)) {
            bare = rest;
        }
        let [full, bare] = [model, bare].map(folded);
        Self([undated(&full).to_owned(), undated(&bare).to_owned(), full, bare])
    }
}

fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace('.', "-")
}

fn undated(name: &str) -> &str {
    // `#` stands for a digit.
    const ENDS: [&str; 7] = ["-v#:#", "-v#", "-latest", "-####-##-##", "-########", "-00#", "-preview-##-##"];
    let is_like = |end: &str, shape: &str| {
        end.bytes()
            .zip(shape.bytes())
            .all(|(found, wanted)| if wanted == b'#' { found.is_ascii_digit() } else { found == wanted })
    };
    ENDS.iter().fold(name.split('@').next().unwrap_or(name), |name, shape| {
        let cut = name.len().checked_sub(shape.len()).and_then(|at| name.split_at_checked(at));
        cut.filter(|(_, end)| is_like(end, shape)).map_or(name, |(start, _)| start)
    })
}

/// The path and body of a request with `model` in place of the one that either names, and no other change. `None` if
/// neither names one.
pub fn with_model(path_and_query: &str, body: &[u8], model: &str) -> Option<(String, Vec<u8>)> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');
    let (in_path, in_body) = (place_in_path(path_and_query), Members::of(body).ok()?.range("model"));
    in_path.as_ref().or(in_body.as_ref())?;
    let (mut path, mut body) = (path_and_query.to_owned(), body.to_vec());
    if let Some(range) = in_path {
        path.replace_range(range, &utf8_percent_encode(model, RESERVED).to_string());
    }
    if let Some(range) = in_body {
        body.splice(range, Value::from(model).to_string().into_bytes());
    }
    Some((path, body))
}

fn place_in_path(path_and_query: &str) -> Option<Range<usize>> {
    let path = path_and_query.split('?').next()?.trim_end_matches('/');
    let after = |lead: &str| Some(path.rfind(lead)? + lead.len());
    let (start, end) = if let Some(start) = after("/model/") {
        (start, path.rfind('/')?)
    } else if let Some(start) = after("/deployments/") {
        (start, start + path[start..].find('/')?)
    } else {
        (after("/models/")?, [":", "%3A", "%3a"].iter().filter_map(|colon| path.rfind(colon)).max()?)
    };
    (start < end).then_some(start..end)
}
