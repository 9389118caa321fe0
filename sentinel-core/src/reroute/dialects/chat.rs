//! Requests in OpenAI's chat completions.

use serde_json::{Value, json};

use super::{
    Conversation, Part, Reader, STUB, Turn, body, copy, linked, list, only, parts, role, string, text, tool, tool_call,
    tool_result, with,
};

pub(super) const READER: Reader =
    Reader { history: &["messages", "prompt"], read, continues: |_, _| false, settings, stubs };

fn read(message: &Value) -> Turn {
    let mut content = parts(&message["content"], block);
    if matches!(string(&message["role"]), "tool" | "function") {
        content = vec![tool_result(&message["tool_call_id"], &message["name"], content)];
    }
    content.extend(list(&message["tool_calls"]).iter().map(call));
    content
        .extend(message.get("function_call").filter(|old| old.is_object()).map(|old| call(&json!({"function": old}))));
    Turn { verbatim: verbatim(message), ..Turn::new(role(message), content) }
}

fn block(block: &Value) -> Option<Part> {
    Some(match string(&block["type"]) {
        kind @ ("text" | "refusal") => text(&block[kind]),
        "image_url" => linked(block["image_url"].get("url").unwrap_or(&block["image_url"])),
        "file" => linked(&block["file"]["file_data"]),
        "thinking" | "reasoning" => return None,
        _ => Part::LeftOut,
    })
}

pub(super) fn call(call: &Value) -> Part {
    let (id, function) = (string(&call["id"]), &call["function"]);
    match call.get("custom") {
        Some(custom) => tool_call(id, string(&custom["name"]), &only(custom, &["input"])),
        None => tool_call(id, string(&function["name"]), &function["arguments"]),
    }
}

/// The message without cloud-only fields, if it is plain text and well-formed function calls.
fn verbatim(message: &Value) -> Option<Value> {
    let calls = list(&message["tool_calls"]);
    let is_plain = |call: &Value| {
        call["id"].is_string() && body::value(string(&call["function"]["arguments"])).is_ok_and(|json| json.is_object())
    };
    let has_plain_content = message["content"].is_string() || message["content"].is_null() && !calls.is_empty();
    let is_current = matches!(string(&message["role"]), "user" | "assistant") && message["function_call"].is_null();
    (has_plain_content && is_current && calls.iter().all(is_plain)).then(|| {
        let plain = only(message, &["role", "content", "name", "reasoning_content"]);
        let calls: Vec<_> = calls.iter().map(|call| only(call, &["id", "type", "function"])).collect();
        if calls.is_empty() { plain } else { with(plain, "tool_calls", calls.into()) }
    })
}

fn settings(request: &Value, conversation: &mut Conversation) {
    declare_functions(request, conversation);
    let sampling = ["temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty"];
    copy(request, &sampling, conversation);
    copy(request, &["max_tokens", "response_format", "tool_choice", "parallel_tool_calls"], conversation);
    conversation.set("max_tokens", request["max_completion_tokens"].clone());
}

pub(super) fn declare_functions(request: &Value, conversation: &mut Conversation) {
    let functions = list(&request["tools"]).iter().filter_map(|declared| declared.get("function"));
    conversation.tools.extend(functions.map(|function| tool(function, &function["parameters"])));
}

fn stubs(messages: &[&Value]) -> Vec<Value> {
    messages.iter().map(|message| stub(message, &"{}".into())).collect()
}

pub(super) fn stub(message: &Value, no_arguments: &Value) -> Value {
    let emptied = |function| with(only(function, &["name"]), "arguments", no_arguments.clone());
    let mut stub = with(only(message, &["role", "tool_call_id", "tool_name"]), "content", STUB.into());
    let calls = list(&message["tool_calls"]).iter().map(|call| match call.get("custom") {
        Some(custom) => with(only(call, &["id", "type"]), "custom", json!({"name": custom["name"], "input": ""})),
        None => with(only(call, &["id", "type"]), "function", emptied(&call["function"])),
    });
    if calls.len() > 0 {
        stub["tool_calls"] = calls.collect();
    }
    if message["function_call"].is_object() {
        stub["function_call"] = emptied(&message["function_call"]);
    }
    if message["role"] == "function" {
        stub["name"] = message["name"].clone();
    }
    stub
}
