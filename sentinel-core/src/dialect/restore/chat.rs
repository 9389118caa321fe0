//! OpenAI chat completions, and the older text completions.

use super::lane::Reader;
use super::pass::{Form, Pass};
use crate::dialect::json::Json;
use crate::dialect::place::Role;

const TEXT: u64 = 0;
const CALL: u64 = 1;
const OLD_CALL: u64 = 2;

pub(super) fn restore(event: Json, pass: &mut Pass) {
    for (choice, position) in event.items_at("choices").zip(0..) {
        if let Some(message) = choice.get("message") {
            restore_message(message, pass);
        }
        let index = choice.number_at("index").unwrap_or(position);
        let ends = !choice.word_at("finish_reason").is_empty();
        let form = |member: &str| {
            let head = Form::copy(event, &["id", "object", "created", "model"]);
            Form::new(None, &format!(r#"{{{head}"choices":[{{"index":{index},{member},"finish_reason":null}}]}}"#))
        };
        let calls = || choice.items_at("delta.tool_calls");
        let old_call = choice.get("delta.function_call.arguments");

        let text_ends = ends || calls().next().is_some() || old_call.is_some();
        let texts = [
            ("delta.content", r#""delta":{"content":@}"#),
            ("delta.refusal", r#""delta":{"refusal":@}"#),
            ("text", r#""text":@"#),
        ];
        for ((path, member), part) in texts.into_iter().zip(0..) {
            pass.piece([index, TEXT, part], Reader::User, choice.get(path), text_ends, || form(member));
        }
        if text_ends {
            pass.close(&[index, TEXT]);
        }

        for (call, position) in calls().zip(0..) {
            let number = call.number_at("index").unwrap_or(position);
            let (key, id) = ([index, CALL, number], call.word_at("id"));
            // Some servers give every call the same index.
            let named = !id.is_empty() && !call.word_at("function.name").is_empty();
            if named && pass.progress.names.insert(key, vec![id.to_vec()]).is_some_and(|earlier| earlier != [id]) {
                pass.close(&key);
            }
            let call_form = |member| form(&format!(r#""delta":{{"tool_calls":[{{"index":{number},{member}}}]}}"#));
            let (arguments, input) = (call.get("function.arguments"), call.get("custom.input"));
            pass.piece(key, Reader::Function, arguments, ends, || call_form(r#""function":{"arguments":@}"#));
            pass.piece(key, Reader::Tool(Role::Content), input, ends, || call_form(r#""custom":{"input":@}"#));
        }
        let old_form = || form(r#""delta":{"function_call":{"arguments":@}}"#);
        pass.piece([index, OLD_CALL, 0], Reader::Function, old_call, ends, old_form);
        if ends {
            pass.close(&[index]);
        }
    }
}

fn restore_message(message: Json, pass: &mut Pass) {
    let parts = message.items_at("content").filter(|part| part.word_at("type") == b"text");
    for text in parts.map(|part| part.get("text")).chain([message.get("content"), message.get("refusal")]) {
        pass.complete(Reader::User, text);
    }
    for call in message.items_at("tool_calls") {
        pass.complete(Reader::Function, call.get("function.arguments"));
        pass.complete(Reader::Tool(Role::Content), call.get("custom.input"));
    }
    pass.complete(Reader::Function, message.get("function_call.arguments"));
}
