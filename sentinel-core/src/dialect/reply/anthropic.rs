//! Replies in Anthropic's messages.

use serde_json::{Value, json};

use super::{Block, Draft, Named, Step, ToolCall, merged, typed};

pub(super) fn whole(draft: &Draft) -> Value {
    let content = draft.blocks.iter().filter_map(|block| match block {
        Block::Text(text) => Some(json!({"type": "text", "text": text})),
        Block::ToolCall(call) => Some(tool_use(call, call.object()?)),
    });
    merged(message(draft, content.collect()), stop(draft))
}

pub(super) fn stream(draft: &Draft, step: Step) -> Vec<Named> {
    let index = draft.index();
    let open = |block| typed("content_block_start", json!({"index": index, "content_block": block}));
    let delta = |delta| typed("content_block_delta", json!({"index": index, "delta": delta}));
    match (step, draft.blocks.last()) {
        (Step::Start, _) => vec![typed("message_start", json!({"message": message(draft, Vec::new())}))],
        (Step::Open, Some(Block::ToolCall(call))) => vec![open(tool_use(call, json!({})))],
        (Step::Open, _) => vec![open(json!({"type": "text", "text": ""}))],
        (Step::Delta(json), Some(Block::ToolCall(_))) => {
            vec![delta(json!({"type": "input_json_delta", "partial_json": json}))]
        }
        (Step::Delta(text), _) => vec![delta(json!({"type": "text_delta", "text": text}))],
        (Step::Close, _) => vec![typed("content_block_stop", json!({"index": index}))],
        (Step::End, _) => vec![
            typed("message_delta", json!({"delta": stop(draft), "usage": usage(draft)})),
            typed("message_stop", json!({})),
        ],
    }
}

fn message(draft: &Draft, content: Vec<Value>) -> Value {
    json!({
        "id": draft.id, "type": "message", "role": "assistant", "model": draft.model, "content": content,
        "stop_reason": null, "stop_sequence": null, "usage": usage(draft),
    })
}

fn tool_use(call: &ToolCall, input: Value) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.tool.name, "input": input})
}

fn stop(draft: &Draft) -> Value {
    json!({"stop_reason": draft.ending("end_turn", "tool_use", "max_tokens"), "stop_sequence": null})
}

fn usage(Draft { usage, .. }: &Draft) -> Value {
    json!({
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cached_input,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
    })
}
