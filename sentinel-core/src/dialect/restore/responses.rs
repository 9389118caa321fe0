//! OpenAI Responses. It repeats each text whole after its deltas, and a text gives the same result either way.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::json;

use super::lane::Reader;
use super::pass::Pass;
use super::stop;
use crate::dialect::json::Json;
use crate::dialect::place::Role;

/// The texts that come in deltas: their events' name, the key of the whole text, and who reads it.
const TEXTS: [(&str, &str, Reader); 5] = [
    ("output_text", "text", Reader::User),
    ("refusal", "refusal", Reader::User),
    ("function_call_arguments", "arguments", Reader::Function),
    ("custom_tool_call_input", "input", Reader::Tool(Role::Content)),
    ("shell_call_command", "command", Reader::Tool(Role::Script)),
];

pub(super) fn restore(event: Json, pass: &mut Pass) {
    // One WebSocket can carry several replies at once.
    let stream = BuildHasherDefault::<DefaultHasher>::new().hash_one(event.word_at("stream_id"));
    let item = event.number_at("output_index").unwrap_or_default();
    let part = event.number_at("content_index").or_else(|| event.number_at("command_index")).unwrap_or_default();
    let (key, item_key) = ([stream, item, part], [stream, item, 0]);
    let name = event.word_at("type");
    let kind = name.strip_prefix(b"response.").unwrap_or(name);

    for (text, whole, reader) in TEXTS {
        match kind.strip_prefix(text.as_bytes()) {
            Some(_) if pass.progress.hosted.contains(&item_key) => {}
            Some(b".delta") => {
                let delta = event.get("delta");
                pass.piece(key, reader, delta, false, pass.same_form(name, delta));
            }
            Some(b".done") => {
                pass.close(&key);
                pass.complete(reader, event.get(whole));
            }
            _ => {}
        }
    }
    match kind {
        b"output_item.added" if event.get("item").is_some_and(is_hosted) => drop(pass.progress.hosted.insert(item_key)),
        b"output_item.added" => drop(pass.progress.hosted.remove(&item_key)),
        b"content_part.done" => pass.close(&key),
        b"output_item.done" => pass.close(&[stream, item]),
        b"completed" | b"done" | b"incomplete" | b"failed" | b"error" => pass.close(&[stream]),
        _ => {}
    }
    if let Some(part) = event.get("part") {
        restore_part(part, pass);
    }
    // The output of a compaction goes back to the provider as it is.
    if event.word_at("object") != b"response.compaction" {
        for item in event.get("response").unwrap_or(event).items_at("output").chain(event.get("item")) {
            restore_item(item, pass);
        }
    }
}

fn restore_item(item: Json, pass: &mut Pass) {
    match item.word_at("type") {
        _ if is_hosted(item) => {}
        b"message" => item.items_at("content").for_each(|part| restore_part(part, pass)),
        b"function_call" => drop(pass.complete(Reader::Function, item.get("arguments"))),
        b"custom_tool_call" => drop(pass.complete(Reader::Tool(Role::Content), item.get("input"))),
        b"shell_call" => restore_typed(item.get("action"), pass, |why| json!({ "commands": [stop::command(why)] })),
        b"local_shell_call" => restore_typed(
            item.get("action"),
            pass,
            |why| json!({ "type": "exec", "command": ["sh", "-c", stop::command(why)], "env": {} }),
        ),
        b"apply_patch_call" => {
            restore_typed(item.get("operation"), pass, |why| json!({ "type": "update_file", "path": why, "diff": "" }));
        }
        b"computer_call" => {
            restore_typed(item.get("action"), pass, |_| json!({ "type": "screenshot" }));
            restore_typed(item.get("actions"), pass, |_| json!([{ "type": "screenshot" }]));
        }
        _ => {}
    }
}

/// The provider checks these arguments when they come back as history, so a stopped call must keep their type.
fn restore_typed(arguments: Option<Json>, pass: &mut Pass, harmless: fn(&str) -> serde_json::Value) {
    if let Some((reason, arguments)) = pass.complete(Reader::Function, arguments).zip(arguments) {
        pass.replace(arguments, harmless(&reason).to_string());
    }
}

fn restore_part(part: Json, pass: &mut Pass) {
    match part.word_at("type") {
        b"output_text" => pass.complete(Reader::User, part.get("text")),
        b"refusal" => pass.complete(Reader::User, part.get("refusal")),
        _ => None,
    };
}

fn is_hosted(item: Json) -> bool {
    item.word_at("type") == b"shell_call" && !matches!(item.word_at("environment.type"), b"" | b"local")
}
