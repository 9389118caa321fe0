//! Rules that send simple requests to a cheaper model.

use std::cell::LazyCell;

use serde::Deserialize;

use super::Pattern;
use crate::dialect::{Call, Dialect};
use crate::reroute::{Conversation, Role, Turn};

/// The target of the first rule whose conditions all hold. The body is parsed only if a rule needs it.
///
/// Embeddings are never routed, since vectors from two models cannot be compared.
pub fn route<'a>(rules: &'a [Rule], call: &Call, body: &[u8]) -> Option<&'a Target> {
    if matches!(call.dialect, Dialect::Embeddings | Dialect::TokenCount) {
        return None;
    }
    let asked = LazyCell::new(|| Conversation::parse(call, body).ok().map(|conversation| Asked::of(&conversation)));
    let applies = |Rule(rule): &&Rule| {
        rule.model.as_ref().is_none_or(|pattern| call.model.as_deref().is_some_and(|model| pattern.matches(model)))
            && rule.max_request_bytes.is_none_or(|most| body.len() <= most)
            && (!rule.reads_content() || asked.as_ref().is_some_and(|asked| rule.accepts(asked)))
    };
    rules.iter().find(applies).map(|Rule(rule)| &rule.to)
}

/// One `[[route]]` table.
///
/// | Key | Meaning |
/// |---|---|
/// | `to` | `"local"`, or another model of the same provider |
/// | `model` | A [`Pattern`] for the model that was asked for; needed unless `to` is `"local"` |
/// | `max_request_bytes` | The whole body is no larger |
/// | `max_message_chars` | The user's last message is no longer |
/// | `tools` | Whether the request offers tools |
/// | `keywords` | The user's last message has one of these, as whole words in any letter case |
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Fields")]
pub struct Rule(Fields);

impl Rule {
    /// Where it sends a request.
    pub fn target(&self) -> &Target {
        &self.0.to
    }
}

/// Where a rule sends a request.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum Target {
    /// To the local model. That does not make the conversation private.
    Local,
    /// To this model of the same provider; see [`with_model`](super::with_model).
    Model(String),
}

impl From<String> for Target {
    fn from(name: String) -> Self {
        if name.trim().eq_ignore_ascii_case("local") { Self::Local } else { Self::Model(name.trim().to_owned()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    to: Target,
    model: Option<Pattern>,
    max_request_bytes: Option<usize>,
    max_message_chars: Option<usize>,
    tools: Option<bool>,
    keywords: Option<Vec<String>>,
}

impl TryFrom<Fields> for Rule {
    type Error = &'static str;

    fn try_from(rule: Fields) -> Result<Self, Self::Error> {
        let is_blank = |words: &Vec<String>| words.is_empty() || words.iter().any(|word| word.trim().is_empty());
        match &rule.to {
            Target::Model(name) if name.is_empty() || name.contains('*') => {
                Err("`to` must be \"local\" or one model's name")
            }
            Target::Model(_) if rule.model.is_none() => {
                Err("a route to another model needs `model`, so that it leaves other providers' requests alone")
            }
            _ if rule.keywords.as_ref().is_some_and(is_blank) => {
                Err("`keywords` cannot be empty or hold an empty word")
            }
            _ => Ok(Self(rule)),
        }
    }
}

impl Fields {
    fn reads_content(&self) -> bool {
        self.max_message_chars.is_some() || self.tools.is_some() || self.keywords.is_some()
    }

    fn accepts(&self, asked: &Asked) -> bool {
        let message = asked.message.as_deref();
        let mentions = |words: &Vec<String>| {
            message
                .map(str::to_lowercase)
                .is_some_and(|text| words.iter().any(|word| has_word(&text, &word.to_lowercase())))
        };
        self.max_message_chars.is_none_or(|most| message.is_some_and(|text| text.chars().count() <= most))
            && self.tools.is_none_or(|tools| tools == asked.offers_tools)
            && self.keywords.as_ref().is_none_or(mentions)
    }
}

struct Asked {
    /// Tool results do not count, so that every step of a task goes to the same model.
    message: Option<String>,
    offers_tools: bool,
}

impl Asked {
    fn of(conversation: &Conversation) -> Self {
        let from_user = conversation.turns().iter().rev().filter(|turn| turn.role() == Role::User);
        let message = from_user.map(Turn::text).find(|text| !text.is_empty());
        Self { message, offers_tools: conversation.offers_tools() }
    }
}

/// Only ASCII letters and digits run on into a word, as some scripts put no spaces between words.
fn has_word(text: &str, word: &str) -> bool {
    let runs_on = |next: char| next.is_ascii_alphanumeric();
    text.match_indices(word)
        .any(|(at, _)| !text[..at].ends_with(runs_on) && !text[at + word.len()..].starts_with(runs_on))
}
