//! Replies in Bedrock Converse.

use serde_json::{Value, json};

use super::{Block, Draft, Named, Step, merged};

pub(super) fn whole(draft: &Draft) -> Value {
    let content = draft.blocks.iter().filter_map(|block| match block {
        Block::Text(text) => Some(json!({"text": text})),
        Block::ToolCall(call) => {
            Some(json!({"toolUse": {"toolUseId": call.id, "name": call.tool.name, "input": call.object()?}}))
        }
    });
    let output = json!({"output": {"message": {"role": "assistant", "content": content.collect::<Value>()}}});
    merged(merged(output, stop(draft)), metadata(draft))
}

pub(super) fn stream(draft: &Draft, step: Step) -> Vec<Named> {
    let of_block = |name, fields| vec![(Some(name), merged(json!({"contentBlockIndex": draft.index()}), fields))];
    match (step, draft.blocks.last()) {
        (Step::Start, _) => vec![(Some("messageStart"), json!({"role": "assistant"}))],
        (Step::Open, Some(Block::ToolCall(call))) => {
            of_block("contentBlockStart", json!({"start": {"toolUse": {"toolUseId": call.id, "name": call.tool.name}}}))
        }
        (Step::Open, _) => Vec::new(),
        (Step::Delta(json), Some(Block::ToolCall(_))) => {
            of_block("contentBlockDelta", json!({"delta": {"toolUse": {"input": json}}}))
        }
        (Step::Delta(text), _) => of_block("contentBlockDelta", json!({"delta": {"text": text}})),
        (Step::Close, _) => of_block("contentBlockStop", json!({})),
        (Step::End, _) => vec![(Some("messageStop"), stop(draft)), (Some("metadata"), metadata(draft))],
    }
}

fn stop(draft: &Draft) -> Value {
    json!({"stopReason": draft.ending("end_turn", "tool_use", "max_tokens")})
}

fn metadata(draft: &Draft) -> Value {
    json!({
        "usage": {
            "inputTokens": draft.usage.input,
            "cacheReadInputTokens": draft.usage.cached_input,
            "cacheWriteInputTokens": draft.usage.cache_write,
            "outputTokens": draft.usage.output,
            "totalTokens": draft.total_tokens(),
        },
        "metrics": {"latencyMs": 0},
    })
}
