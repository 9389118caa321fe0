//! Anthropic messages.

use super::lane::Reader;
use super::pass::{Form, Pass};
use crate::dialect::json::Json;

pub(super) fn restore(event: Json, pass: &mut Pass) {
    let index = event.number_at("index").unwrap_or_default();
    let key = [index, 0, 0];
    let form = |delta: &str| {
        let json = format!(r#"{{"type":"content_block_delta","index":{index},"delta":{{{delta}:@}}}}"#);
        Form::new(Some("content_block_delta"), &json)
    };
    let text_form = || form(r#""type":"text_delta","text""#);
    match event.word_at("type") {
        b"content_block_start" => match event.word_at("content_block.type") {
            b"text" => drop(pass.piece(key, Reader::User, event.get("content_block.text"), false, text_form)),
            b"tool_use" => drop(pass.complete(Reader::Function, event.get("content_block.input"))),
            _ => drop(pass.progress.hosted.insert(key)),
        },
        b"content_block_delta" => {
            pass.piece(key, Reader::User, event.get("delta.text"), false, text_form);
            let json = event.get("delta.partial_json").filter(|_| !pass.progress.hosted.contains(&key));
            pass.piece(key, Reader::Function, json, false, || form(r#""type":"input_json_delta","partial_json""#));
        }
        b"content_block_stop" => {
            pass.progress.hosted.remove(&key);
            pass.close(&key);
        }
        b"message_delta" | b"message_stop" | b"error" => pass.close(&[]),
        _ => {
            for block in event.get("message").unwrap_or(event).items_at("content") {
                match block.word_at("type") {
                    b"text" => pass.complete(Reader::User, block.get("text")),
                    b"tool_use" => pass.complete(Reader::Function, block.get("input")),
                    _ => None,
                };
            }
        }
    }
}
