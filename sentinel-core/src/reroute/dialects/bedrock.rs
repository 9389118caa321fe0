//! Requests in Bedrock Converse.

use serde_json::{Value, json};

use super::{
    Conversation, Part, Reader, STUB, Turn, attachment, body, force_tool, json_format, list, only, parts, role, string,
    stub_blocks, text, tool, tool_call, tool_result, with,
};

pub(super) const READER: Reader = Reader { history: &["messages"], read, continues: |_, _| false, settings, stubs };

fn read(message: &Value) -> Turn {
    Turn::new(role(message), parts(&message["content"], block))
}

fn block(item: &Value) -> Option<Part> {
    let (kind, value) = item.as_object()?.iter().find(|(_, value)| !value.is_null())?;
    let (format, source) = (string(&value["format"]), &value["source"]);
    Some(match kind.as_str() {
        "text" | "json" => text(value),
        "guardContent" => text(value["text"].get("text")?),
        "citationsContent" | "searchResult" => {
            Part::Text(list(&value["content"]).iter().map(|passage| string(&passage["text"])).collect())
        }
        "toolUse" => tool_call(string(&value["toolUseId"]), string(&value["name"]), &value["input"]),
        "toolResult" => tool_result(&value["toolUseId"], &Value::Null, parts(&value["content"], block)),
        "image" => attachment(&format!("image/{format}"), string(&source["bytes"])),
        "document" if source["text"].is_string() => text(&source["text"]),
        "document" if matches!(format, "txt" | "md" | "csv" | "html") && source["bytes"].is_string() => {
            attachment("text/plain", string(&source["bytes"]))
        }
        "document" | "video" | "audio" => Part::LeftOut,
        _ => return None,
    })
}

fn settings(request: &Value, conversation: &mut Conversation) {
    conversation.system = parts(&request["system"], block);
    let specs = list(&request["toolConfig"]["tools"]).iter().filter_map(|declared| declared.get("toolSpec"));
    conversation.tools = specs.map(|spec| tool(spec, &spec["inputSchema"]["json"])).collect();
    let names =
        [("max_tokens", "maxTokens"), ("temperature", "temperature"), ("top_p", "topP"), ("stop", "stopSequences")];
    for (ours, theirs) in names {
        conversation.set(ours, request["inferenceConfig"][theirs].clone());
    }
    let choice = &request["toolConfig"]["toolChoice"];
    conversation.set("tool_choice", choice.get("any").map(|_| "required").into());
    conversation.set("tool_choice", choice["tool"].get("name").map(force_tool).into());
    let schema = string(&request["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]);
    conversation.set("response_format", body::value(schema).ok().as_ref().map(json_format).into());
}

fn stubs(messages: &[&Value]) -> Vec<Value> {
    let stub = |message: &&Value| {
        let blocks = |kind| list(&message["content"]).iter().filter_map(move |block| block.get(kind));
        let calls = blocks("toolUse")
            .map(|call| json!({"toolUse": with(only(call, &["toolUseId", "name"]), "input", json!({}))}));
        let results = blocks("toolResult")
            .map(|result| json!({"toolResult": {"toolUseId": result["toolUseId"], "content": [{"text": STUB}]}}));
        json!({"role": message["role"], "content": stub_blocks(json!({"text": STUB}), calls, results)})
    };
    messages.iter().map(stub).collect()
}
