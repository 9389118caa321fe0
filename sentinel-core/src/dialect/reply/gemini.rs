//! Replies in Gemini's `generateContent`, which sends each tool call in one piece.

use serde_json::{Value, json};

use super::{Block, Draft, Named, Step};

pub(super) fn whole(draft: &Draft) -> Value {
    last(draft, draft.blocks.iter().filter_map(part).collect())
}

pub(super) fn stream(draft: &Draft, step: Step) -> Vec<Named> {
    let event = match (step, draft.blocks.last()) {
        (Step::Delta(text), Some(Block::Text(_))) => Some(response(draft, vec![json!({"text": text})])),
        (Step::Close, Some(call @ Block::ToolCall(_))) => part(call).map(|part| response(draft, vec![part])),
        (Step::End, _) => Some(last(draft, Vec::new())),
        _ => None,
    };
    event.into_iter().map(|event| (None, event)).collect()
}

fn part(block: &Block) -> Option<Value> {
    Some(match block {
        Block::Text(text) => json!({"text": text}),
        Block::ToolCall(call) => {
            json!({"functionCall": {"id": call.id, "name": call.tool.name, "args": call.object()?}})
        }
    })
}

fn response(draft: &Draft, parts: Vec<Value>) -> Value {
    let candidate = json!({"content": {"role": "model", "parts": parts}, "index": 0});
    json!({"candidates": [candidate], "modelVersion": draft.model, "responseId": draft.id})
}

fn last(draft: &Draft, parts: Vec<Value>) -> Value {
    // Google's SDKs drop the whole exchange from a chat's history if any chunk has no part.
    let mut response = response(draft, if parts.is_empty() { vec![json!({"text": ""})] } else { parts });
    response["candidates"][0]["finishReason"] = draft.ending("STOP", "STOP", "MAX_TOKENS").into();
    response["usageMetadata"] = json!({
        "promptTokenCount": draft.prompt_tokens(),
        "cachedContentTokenCount": draft.usage.cached_input,
        "candidatesTokenCount": draft.usage.output,
        "totalTokenCount": draft.total_tokens(),
    });
    response
}
