//! Requests in Anthropic's messages.

use serde_json::{Value, json};

use super::{
    Conversation, Part, Reader, STUB, Turn, attachment, copy, force_tool, json_format, list, only, parts, role, string,
    stub_blocks, text, tool, tool_call, tool_result, with,
};

pub(super) const READER: Reader = Reader { history: &["messages"], read, continues: |_, _| false, settings, stubs };

fn read(message: &Value) -> Turn {
    Turn::new(role(message), parts(&message["content"], block))
}

fn block(item: &Value) -> Option<Part> {
    let source = &item["source"];
    Some(match string(&item["type"]) {
        "text" => text(&item["text"]),
        "tool_use" => tool_call(string(&item["id"]), string(&item["name"]), &item["input"]),
        "tool_result" => tool_result(&item["tool_use_id"], &Value::Null, parts(&item["content"], block)),
        "compaction" => text(&item["content"]),
        "search_result" => joined(&item["content"]),
        "image" | "document" => match string(&source["type"]) {
            "base64" => attachment(string(&source["media_type"]), string(&source["data"])),
            "text" => text(&source["data"]),
            "content" => joined(&source["content"]),
            _ => Part::LeftOut,
        },
        // Thinking, and what the provider's own tools did.
        _ => return None,
    })
}

fn joined(content: &Value) -> Part {
    Part::Text(parts(content, block).iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n"))
}

fn settings(request: &Value, conversation: &mut Conversation) {
    conversation.system = parts(&request["system"], block);
    // The provider's own tools have no schema.
    let tools = list(&request["tools"]).iter();
    conversation.tools = tools.filter_map(|declared| Some(tool(declared, declared.get("input_schema")?))).collect();
    copy(request, &["max_tokens", "temperature", "top_p", "top_k"], conversation);
    conversation.set("stop", request["stop_sequences"].clone());
    let choice = &request["tool_choice"];
    let chosen = match string(&choice["type"]) {
        "any" => "required".into(),
        "tool" => force_tool(&choice["name"]),
        _ => choice["type"].clone(),
    };
    conversation.set("tool_choice", chosen);
    conversation.set("parallel_tool_calls", choice["disable_parallel_tool_use"].as_bool().map(|off| !off).into());
    for format in [&request["output_format"], &request["output_config"]["format"]] {
        conversation.set("response_format", format.get("schema").map(json_format).into());
    }
}

fn stubs(messages: &[&Value]) -> Vec<Value> {
    let stub = |message: &&Value| {
        let blocks = |kind| list(&message["content"]).iter().filter(move |block| block["type"] == kind);
        let calls = blocks("tool_use").map(|call| with(only(call, &["type", "id", "name"]), "input", json!({})));
        let results =
            blocks("tool_result").map(|result| with(only(result, &["type", "tool_use_id"]), "content", STUB.into()));
        json!({"role": message["role"], "content": stub_blocks(json!({"type": "text", "text": STUB}), calls, results)})
    };
    messages.iter().map(stub).collect()
}
