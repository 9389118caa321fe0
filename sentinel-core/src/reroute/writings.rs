//! Picks out of a private reply the text to look for later, in a memory file, a summary or an embedding request.
//!
//! Whatever is picked sends any conversation that shows it to the local model, so text that was public before, plain
//! commands and stock lines of code are left out.

use serde_json::Value as Json;

use super::{Conversation, Role};
use crate::inspect::spans;
use crate::secret::{Secret, SecretId, Shape, Tier, Value};
use crate::taint::{Matcher, Setting};

/// Fewer words than this are a stock phrase, a path or a name.
const FEWEST_WORDS: usize = 5;
/// Text that is not prose counts only from this many bytes on.
const SHORTEST_OTHER: usize = 80;

/// The private prose in a reply. The turns of `conversation` that end before byte `private_from` are public.
pub fn writings(
    conversation: &Conversation,
    private_from: usize,
    text: &str,
    tool_arguments: &[String],
) -> Vec<Secret> {
    let mut texts = vec![text.to_owned()];
    for arguments in tool_arguments.iter().filter_map(|arguments| serde_json::from_str(arguments).ok()) {
        written_by_call("", arguments, &mut texts);
    }
    texts.retain(|text| is_prose(text) || text.len() >= SHORTEST_OTHER);
    if texts.is_empty() {
        return Vec::new();
    }
    let is_public = |turn: &&super::Turn| {
        turn.role() == Role::System || turn.range().is_some_and(|range| range.end <= private_from)
    };
    let mut public = Matcher::default();
    public.add(
        SecretId(0),
        &prose(&conversation.turns().iter().filter(is_public).map(|turn| turn.text() + "\n").collect::<String>()),
    );

    let mut secrets = Vec::new();
    for text in &texts {
        let quoted = spans(&public.find(text.as_bytes(), Setting::Text));
        let starts = [0].into_iter().chain(quoted.iter().map(|(span, _)| span.end));
        let ends = quoted.iter().map(|(span, _)| span.start).chain([text.len()]);
        let own = starts.zip(ends).filter_map(|(start, end)| text.get(start..end));
        secrets.extend(
            own.filter(|own| is_prose(own) || own.len() >= SHORTEST_OTHER).map(|own| prose(&without_code_lines(own))),
        );
    }
    secrets
}

fn written_by_call(name: &str, value: Json, texts: &mut Vec<String>) {
    match value {
        Json::Object(members) => members.into_iter().for_each(|(name, value)| written_by_call(&name, value, texts)),
        Json::Array(items) => items.into_iter().for_each(|item| written_by_call(name, item, texts)),
        // A command leaves something behind only if it writes, and then it is the quoted text or the heredoc.
        Json::String(command) if matches!(name, "command" | "cmd" | "script") => {
            let written = Some(command).filter(|command| command.contains('>') || command.contains("tee "));
            let quoted = written.iter().flat_map(|command| command.split(['"', '\'']));
            texts.extend(quoted.filter(|part| is_prose(part)).map(String::from));
            texts.extend(written.filter(|command| command.contains('\n')));
        }
        // The text that an edit replaces was there before.
        Json::String(text) if !name.to_ascii_lowercase().starts_with("old") && !name.ends_with("path") => {
            texts.push(text)
        }
        _ => {}
    }
}

/// A line is found by itself, which suits a note and not `import os`. So lines of code are run together.
fn without_code_lines(text: &str) -> String {
    text.trim()
        .split_inclusive('\n')
        .map(|line| if is_prose(line) { format!("\n{line}") } else { line.replace('\n', " ") })
        .collect::<String>()
        .trim()
        .to_owned()
}

fn is_prose(text: &str) -> bool {
    let words = text.split_whitespace().filter(|word| {
        word.trim_matches(|letter: char| letter.is_ascii_punctuation()).chars().all(char::is_alphanumeric)
    });
    let (plain, all) =
        (words.filter(|word| word.chars().any(char::is_alphanumeric)).count(), text.split_whitespace().count());
    // Some scripts put no spaces between words.
    plain >= FEWEST_WORDS && plain * 3 >= all * 2
        || text.chars().filter(|letter| !letter.is_ascii()).count() >= 2 * FEWEST_WORDS
}

fn prose(text: &str) -> Secret {
    Secret {
        value: Value::new(text),
        name: "the local model's reply".into(),
        tier: Tier::S3,
        shape: Shape::Prose,
        services: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::dialect::{Call, Dialect};

    const RULE: &str = "Always run the whole test suite before you commit, and never push straight to the main branch.";

    fn picked(text: &str, arguments: Json) -> Vec<String> {
        let body =
            json!({"messages": [{"role": "system", "content": RULE}, {"role": "user", "content": "hi"}]}).to_string();
        let conversation =
            Conversation::parse(&Call { dialect: Dialect::Chat, stream: false, model: None }, body.as_bytes());
        let secrets = writings(&conversation.unwrap(), 0, text, &[arguments.to_string()]);
        secrets.iter().map(|secret| String::from_utf8_lossy(secret.value.expose()).into_owned()).collect()
    }

    #[test]
    fn notes_are_private() {
        let note = "The biopsy on Tuesday came back benign";
        assert_eq!(picked(note, json!({})), [note]);
        assert_eq!(picked("", json!({"path": "memory/today.md", "content": note})), [note]);
        assert_eq!(picked("", json!({"command": format!("echo '{note}' >> MEMORY.md")})), [note]);
    }

    #[test]
    fn stock_text_and_quotes_of_public_text_are_not() {
        assert_eq!(picked("Done.", json!({"command": "npm run test -- --watchAll=false --coverage"})), [""; 0]);
        assert_eq!(picked(RULE, json!({"oldText": "this sentence was in the file before"})), [""; 0]);
    }
}
