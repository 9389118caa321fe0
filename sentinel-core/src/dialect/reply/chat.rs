//! Replies in OpenAI's chat completions.

use serde_json::{Value, json};

use super::{Block, Draft, Named, Step, ToolCall, merged};

pub(super) fn whole(draft: &Draft) -> Value {
    let (text, calls) = (draft.text(), draft.tool_calls().filter(|call| call.object().is_some()));
    let calls: Vec<_> = calls.map(tool_call).collect();
    let mut message = json!({"role": "assistant", "content": (calls.is_empty() || !text.is_empty()).then_some(text)});
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    merged(envelope(draft, "chat.completion", "message", message, Some(finish_reason(draft))), usage(draft))
}

pub(super) fn stream(draft: &Draft, step: Step) -> Vec<Named> {
    let chunk = |delta, finish_reason| envelope(draft, "chat.completion.chunk", "delta", delta, finish_reason);
    let of_call = |fields| json!({"tool_calls": [merged(json!({"index": draft.tool_calls().count() - 1}), fields)]});
    let event = match (step, draft.blocks.last()) {
        (Step::Start, _) => chunk(json!({"role": "assistant", "content": ""}), None),
        (Step::Open, Some(Block::ToolCall(call))) => chunk(of_call(tool_call(call)), None),
        (Step::Delta(json), Some(Block::ToolCall(_))) => chunk(of_call(json!({"function": {"arguments": json}})), None),
        (Step::Delta(text), _) => chunk(json!({"content": text}), None),
        // A chunk of usage alone has no choices, and breaks a client that did not ask for it.
        (Step::End, _) => merged(chunk(json!({}), Some(finish_reason(draft))), usage(draft)),
        (Step::Open | Step::Close, _) => return Vec::new(),
    };
    vec![(None, event)]
}

fn envelope(draft: &Draft, object: &str, key: &str, message: Value, finish_reason: Option<&str>) -> Value {
    let (object, said) = match draft.bare_text {
        true => ("text_completion", json!({"text": message["content"].as_str().unwrap_or_default()})),
        false => (object, json!({key: message})),
    };
    let choice = merged(said, json!({"index": 0, "finish_reason": finish_reason}));
    json!({"id": draft.id, "object": object, "created": draft.created, "model": draft.model, "choices": [choice]})
}

fn tool_call(call: &ToolCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.tool.name, "arguments": call.arguments}})
}

fn finish_reason(draft: &Draft) -> &'static str {
    draft.ending("stop", "tool_calls", "length")
}

fn usage(draft: &Draft) -> Value {
    json!({"usage": {
        "prompt_tokens": draft.prompt_tokens(),
        "completion_tokens": draft.usage.output,
        "total_tokens": draft.total_tokens(),
        "prompt_tokens_details": {"cached_tokens": draft.usage.cached_input},
    }})
}
