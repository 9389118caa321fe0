//! Requests in OpenAI's Responses.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Conversation, Part, Reader, Role, STUB, Tool, Turn, copy, force_tool, json_format, linked, list, only, parts, role,
    string, text, tool, tool_call, tool_result, with,
};

pub(super) const READER: Reader = Reader {
    history: &["input"],
    read,
    continues: |earlier, later| kind(earlier) != "message" || kind(later) != "message",
    settings,
    stubs,
};

/// A picture of one pixel, for the result of a computer call, which must be a screenshot.
const BLANK: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

fn kind(item: &Value) -> &str {
    item["type"].as_str().unwrap_or("message")
}

fn is_result(item: &Value) -> bool {
    kind(item).ends_with("_output")
}

/// Whether the item calls a tool that the client runs. The provider's own tools have no `call_id`.
fn is_call(item: &Value) -> bool {
    item["call_id"].is_string() && !is_result(item)
}

fn tool_name(call: &Value) -> &str {
    call["name"].as_str().unwrap_or_else(|| kind(call).trim_end_matches("_call"))
}

fn read(item: &Value) -> Turn {
    if kind(item) == "message" {
        Turn::new(role(item), parts(&item["content"], block))
    } else if is_result(item) {
        let id = item.get("call_id").unwrap_or(&item["id"]);
        Turn::new(Role::User, vec![tool_result(id, &Value::Null, parts(&item["output"], block))])
    } else if is_call(item) {
        let own = || only(item, &["input", "action", "operation"]);
        let arguments = item.get("arguments").cloned().unwrap_or_else(own);
        let name = Tool::local_name(item["namespace"].as_str(), tool_name(item));
        Turn::new(Role::Assistant, vec![tool_call(string(&item["call_id"]), &name, &arguments)])
    } else {
        // Reasoning and the work of the provider's tools belong to a reply. Other items say nothing that we can read.
        let in_reply = kind(item) == "reasoning" || kind(item).ends_with("_call");
        Turn::new(if in_reply { Role::Assistant } else { Role::System }, Vec::new())
    }
}

fn block(block: &Value) -> Option<Part> {
    Some(match string(&block["type"]) {
        "input_text" | "output_text" | "text" => text(&block["text"]),
        "refusal" => text(&block["refusal"]),
        "input_image" | "computer_screenshot" => linked(&block["image_url"]),
        "input_file" => linked(&block["file_data"]),
        "" => text(block),
        _ => Part::LeftOut,
    })
}

fn settings(request: &Value, conversation: &mut Conversation) {
    conversation.system = parts(&request["instructions"], block);
    conversation.previous_response_id = request["previous_response_id"].as_str().map(str::to_owned);
    for declared in list(&request["tools"]) {
        let members =
            list(&declared["tools"]).iter().filter_map(|member| client_tool(member, declared["name"].as_str()));
        conversation.tools.extend(client_tool(declared, None).into_iter().chain(members));
    }
    copy(request, &["temperature", "top_p", "tool_choice", "parallel_tool_calls"], conversation);
    conversation.set("max_tokens", request["max_output_tokens"].clone());
    conversation.set("tool_choice", request["tool_choice"].get("name").map(force_tool).into());
    conversation.set("tool_choice", request["tool_choice"]["mode"].clone());
    let format = &request["text"]["format"];
    if string(&format["type"]).starts_with("json") {
        conversation.set("response_format", json_format(&format["schema"]));
    }
}

fn client_tool(declared: &Value, namespace: Option<&str>) -> Option<Tool> {
    let mut tool = match kind(declared) {
        "function" => tool(declared, &declared["parameters"]),
        "custom" => {
            let grammar = declared["format"]["definition"].as_str().map(|rules| format!(", in this grammar:\n{rules}"));
            let input =
                json!({"type": "string", "description": format!("The tool's input{}", grammar.unwrap_or_default())});
            tool(declared, &json!({"type": "object", "properties": {"input": input}, "required": ["input"]}))
        }
        _ => return None,
    };
    tool.called.custom = kind(declared) == "custom";
    tool.called.namespace = namespace.map(str::to_owned);
    Some(tool)
}

/// Items lose their `id`: the provider does not know ours, and ties its own to reasoning items that are dropped here.
fn stubs(items: &[&Value]) -> Vec<Value> {
    let mut as_functions = HashSet::new();
    let mut stub = |item: &Value| {
        let named = only(item, &["type", "call_id", "name", "namespace"]);
        let id = string(&item["call_id"]);
        Some(match kind(item) {
            "message" => with(only(item, &["type", "role"]), "content", STUB.into()),
            "custom_tool_call" => with(named, "input", "".into()),
            _ if is_call(item) => {
                // The calls of built-in tools have no empty form.
                as_functions.insert(id.to_owned());
                let function = with(with(named, "type", "function_call".into()), "name", tool_name(item).into());
                with(function, "arguments", "{}".into())
            }
            _ if !is_result(item) => return None,
            _ if as_functions.contains(id) => json!({"type": "function_call_output", "call_id": id, "output": STUB}),
            "shell_call_output" => with(
                named,
                "output",
                json!([{"stdout": STUB, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]),
            ),
            "computer_call_output" => with(named, "output", json!({"type": "computer_screenshot", "image_url": BLANK})),
            "local_shell_call_output" => with(only(item, &["type", "id", "call_id"]), "output", STUB.into()),
            _ => with(only(item, &["type", "call_id", "status"]), "output", STUB.into()),
        })
    };
    let stubs: Vec<_> = items.iter().filter_map(|item| stub(item)).collect();
    if stubs.is_empty() { vec![json!({"role": "assistant", "content": STUB})] } else { stubs }
}
