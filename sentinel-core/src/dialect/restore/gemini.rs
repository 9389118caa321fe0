//! Gemini's `generateContent`.

use serde_json::json;

use super::lane::Reader;
use super::pass::{Form, Pass};
use crate::dialect::json::Json;
use crate::dialect::place::Role;

const TEXT: u64 = 0;
const ARGUMENT: u64 = 1;

pub(super) fn restore(event: Json, pass: &mut Pass) {
    // Code Assist wraps each event.
    let wrapped = event.get("response");
    for (candidate, position) in wrapped.unwrap_or(event).items_at("candidates").zip(0..) {
        let index = candidate.number_at("index").unwrap_or(position);
        let form = |part: &str| {
            let json =
                format!(r#"{{"candidates":[{{"content":{{"role":"model","parts":[{part}]}},"index":{index}}}]}}"#);
            Form::new(None, &if wrapped.is_some() { format!(r#"{{"response":{json}}}"#) } else { json })
        };
        let ends = candidate.get("finishReason").is_some();
        let mut parts = candidate.items_at("content.parts").peekable();
        while let Some(part) = parts.next() {
            if text(part).is_some() {
                let last = parts.peek().map_or(ends, |&next| text(next).is_none());
                pass.piece([index, TEXT, 0], Reader::User, text(part), last, || form(r#"{"text":@}"#));
                continue;
            }
            pass.close(&[index, TEXT]);
            if let Some(call) = part.get("functionCall") {
                pass.complete(Reader::Function, call.get("args"));
                restore_partial_arguments(call, index, &form, pass);
            }
        }
        if ends {
            pass.close(&[index]);
        }
    }
}

fn text(part: Json) -> Option<Json> {
    part.get("text").filter(|_| !part.is_true_at("thought"))
}

/// Vertex can stream a call's arguments one after another, each under its JSON path.
fn restore_partial_arguments(call: Json, index: u64, form: &dyn Fn(&str) -> Form, pass: &mut Pass) {
    let (key, stop_key) = ([index, ARGUMENT, 0], [index, ARGUMENT, 1]);
    let goes_on = call.is_true_at("willContinue");
    let mut reason = None;
    for argument in call.items_at("partialArgs") {
        if pass.progress.names.contains_key(&stop_key) {
            break;
        }
        let path = argument.word_at("jsonPath");
        let mut names = path.split(|byte| b"$.[]'".contains(byte)).filter(|name| !name.is_empty());
        let role = names.clone().next_back().map_or(Role::Content, Role::of_argument);
        let (top, seen) = (names.next().unwrap_or_default(), pass.progress.names.entry(key).or_default());
        if seen.last().is_none_or(|last| last != top) {
            seen.push(top.to_vec());
        }
        let last = !goes_on || !argument.is_true_at("willContinue");
        let reader = Reader::Tool(if role == Role::Script { role } else { Role::Content });
        let piece_form = || {
            let path = Form::copy(argument, &["jsonPath"]);
            form(&format!(r#"{{"functionCall":{{"partialArgs":[{{{path}"stringValue":@}}],"willContinue":true}}}}"#))
        };
        reason = pass.piece(key, reader, argument.get("stringValue"), last, piece_form);
        if reason.is_some() {
            pass.progress.names.insert(stop_key, Vec::new());
        } else if last {
            pass.close(&key);
        }
    }
    if let Some(arguments) = call.get("partialArgs").filter(|_| pass.progress.names.contains_key(&stop_key)) {
        // As with JSON arguments, each one is given again with the wrong type, and the rest is dropped.
        let seen = pass.progress.names.remove(&key).unwrap_or_default();
        let path = |name: &[u8]| format!("$.{}", String::from_utf8_lossy(name));
        let wrong = seen.iter().map(|name| json!({ "jsonPath": path(name), "boolValue": false }));
        let error = reason.map(|reason| json!({ "jsonPath": "$.error", "stringValue": reason }));
        pass.replace(arguments, wrong.chain(error).collect::<serde_json::Value>().to_string());
    }
    if !goes_on {
        pass.close(&key);
        pass.progress.names.remove(&key);
        pass.progress.names.remove(&stop_key);
    }
}
