//! Requests in Ollama's own calls.

use serde_json::{Value, json};

use super::{
    Conversation, Part, Reader, Turn, attachment, chat, copy, json_format, list, parts, role, string, tool_result,
};

pub(super) const READER: Reader =
    Reader { history: &["messages", "prompt"], read, continues: |_, _| false, settings, stubs };

fn read(message: &Value) -> Turn {
    let mut content = parts(&message["content"], |_| None);
    content.extend(images(message));
    if message["role"] == "tool" {
        content = vec![tool_result(&message["tool_call_id"], &message["tool_name"], content)];
    }
    content.extend(list(&message["tool_calls"]).iter().map(chat::call));
    Turn::new(role(message), content)
}

/// Ollama names no media type. Local servers go by the bytes, and only want one that they know.
fn images(holder: &Value) -> impl Iterator<Item = Part> {
    list(&holder["images"]).iter().map(|image| attachment("image/png", string(image)))
}

fn settings(request: &Value, conversation: &mut Conversation) {
    conversation.system = parts(&request["system"], |_| None);
    if let Some(prompt) = conversation.turns.last_mut() {
        prompt.parts.extend(images(request));
    }
    chat::declare_functions(request, conversation);
    let options = &request["options"];
    let sampling = ["temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty"];
    copy(options, &sampling, conversation);
    // A negative number means no limit.
    conversation.set("max_tokens", options["num_predict"].as_u64().into());
    match &request["format"] {
        schema @ Value::Object(_) => conversation.set("response_format", json_format(schema)),
        format if format == "json" => conversation.set("response_format", json_format(&Value::Null)),
        _ => {}
    }
}

fn stubs(messages: &[&Value]) -> Vec<Value> {
    messages.iter().map(|message| chat::stub(message, &json!({}))).collect()
}
