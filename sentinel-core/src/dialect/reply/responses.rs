//! Replies in OpenAI's Responses.

use serde_json::{Value, json};

use super::{Block, Draft, Named, Reason, Step, ToolCall, merged, typed};

pub(super) fn whole(draft: &Draft) -> Value {
    let output = draft.blocks.iter().enumerate().filter(|(_, block)| is_complete(block));
    merged(
        response(draft),
        json!({
            "status": draft.ending("completed", "completed", "incomplete"),
            "incomplete_details": (draft.reason == Reason::Length).then(|| json!({"reason": "max_output_tokens"})),
            "output": output.map(|(index, block)| item(draft, index, block, "completed")).collect::<Value>(),
            "usage": {
                "input_tokens": draft.prompt_tokens(),
                "input_tokens_details":
                    {"cached_tokens": draft.usage.cached_input, "cache_write_tokens": draft.usage.cache_write},
                "output_tokens": draft.usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": draft.total_tokens(),
            },
        }),
    )
}

pub(super) fn stream(draft: &Draft, step: Step) -> Vec<Named> {
    let events = match (step, draft.blocks.last()) {
        (Step::Start, _) => {
            ["response.created", "response.in_progress"].map(|name| (name, json!({"response": response(draft)}))).into()
        }
        (Step::End, _) => {
            let name = draft.ending("response.completed", "response.completed", "response.incomplete");
            vec![(name, json!({"response": whole(draft)}))]
        }
        (_, Some(block)) => item_events(draft, block, step),
        (_, None) => Vec::new(),
    };
    let numbered = events.into_iter().zip(draft.events..);
    numbered.map(|((name, fields), number)| typed(name, merged(fields, json!({"sequence_number": number})))).collect()
}

fn item_events(draft: &Draft, block: &Block, step: Step) -> Vec<(&'static str, Value)> {
    let index = draft.index();
    let of_item = |name, status| (name, json!({"output_index": index, "item": item(draft, index, block, status)}));
    let in_item =
        |name, fields| (name, merged(json!({"item_id": id(draft, index, block), "output_index": index}), fields));
    let in_part = |name, fields| in_item(name, merged(json!({"content_index": 0}), fields));
    let added = || of_item("response.output_item.added", "in_progress");
    let done = || of_item("response.output_item.done", if is_complete(block) { "completed" } else { "incomplete" });
    match (step, block) {
        (Step::Open, Block::Text(_)) => {
            vec![added(), in_part("response.content_part.added", json!({"part": part("")}))]
        }
        (Step::Open, Block::ToolCall(_)) => vec![added()],
        (Step::Delta(text), Block::Text(_)) => {
            vec![in_part("response.output_text.delta", json!({"delta": text, "logprobs": []}))]
        }
        (Step::Delta(json), Block::ToolCall(call)) if !call.tool.custom => {
            vec![in_item("response.function_call_arguments.delta", json!({"delta": json}))]
        }
        (Step::Close, Block::Text(text)) => vec![
            in_part("response.output_text.done", json!({"text": text, "logprobs": []})),
            in_part("response.content_part.done", json!({"part": part(text)})),
            done(),
        ],
        (Step::Close, Block::ToolCall(call)) if call.tool.custom => vec![
            in_item("response.custom_tool_call_input.delta", json!({"delta": custom_input(call)})),
            in_item("response.custom_tool_call_input.done", json!({"input": custom_input(call)})),
            done(),
        ],
        (Step::Close, Block::ToolCall(call)) => {
            let fields = json!({"name": call.tool.name, "arguments": call.arguments});
            vec![in_item("response.function_call_arguments.done", fields), done()]
        }
        _ => Vec::new(),
    }
}

fn response(draft: &Draft) -> Value {
    json!({
        "id": draft.id, "object": "response", "created_at": draft.created, "model": draft.model,
        "status": "in_progress", "error": null, "incomplete_details": null, "output": [],
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "usage": null,
    })
}

fn item(draft: &Draft, index: usize, block: &Block, status: &str) -> Value {
    let fields = match block {
        Block::Text(text) => {
            let content: Vec<_> = (!text.is_empty()).then(|| part(text)).into_iter().collect();
            json!({"type": "message", "role": "assistant", "content": content})
        }
        Block::ToolCall(call) => {
            let mut fields = match call.tool.custom {
                true => json!({"type": "custom_tool_call", "input": custom_input(call)}),
                false => json!({"type": "function_call", "arguments": call.arguments}),
            };
            if let Some(namespace) = &call.tool.namespace {
                fields["namespace"] = namespace.as_str().into();
            }
            merged(fields, json!({"call_id": call.id, "name": call.tool.name}))
        }
    };
    merged(json!({"id": id(draft, index, block), "status": status}), fields)
}

fn id(draft: &Draft, index: usize, block: &Block) -> String {
    let kind = match block {
        Block::Text(_) => "msg",
        Block::ToolCall(call) if call.tool.custom => "ctc",
        Block::ToolCall(_) => "fc",
    };
    format!("{kind}_{}{index}", draft.unique)
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn custom_input(call: &ToolCall) -> Value {
    call.object().and_then(|arguments| arguments["input"].as_str().map(Value::from)).unwrap_or_else(|| "".into())
}

fn is_complete(block: &Block) -> bool {
    !matches!(block, Block::ToolCall(call) if call.object().is_none())
}
