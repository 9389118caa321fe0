//! Replies in Ollama's own calls, which send each tool call in one piece.

use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use serde_json::{Value, json};

use super::{Block, Draft, Named, Step, ToolCall, merged};

pub(super) fn whole(draft: &Draft) -> Value {
    merged(response(draft, &draft.text(), draft.tool_calls().filter_map(tool_call).collect()), done(draft))
}

pub(super) fn stream(draft: &Draft, step: Step) -> Vec<Named> {
    let event = match (step, draft.blocks.last()) {
        (Step::Delta(text), Some(Block::Text(_))) => Some(response(draft, text, Vec::new())),
        (Step::Close, Some(Block::ToolCall(call))) => tool_call(call).map(|call| response(draft, "", vec![call])),
        (Step::End, _) => Some(merged(response(draft, "", Vec::new()), done(draft))),
        _ => None,
    };
    event.into_iter().map(|event| (None, event)).collect()
}

fn response(draft: &Draft, text: &str, calls: Vec<Value>) -> Value {
    let created = DateTime::from_secs(draft.created.cast_signed()).fmt(Format::DateTime).ok();
    let said = match (draft.bare_text, calls.is_empty()) {
        (true, _) => json!({"response": text}),
        (false, true) => json!({"message": {"role": "assistant", "content": text}}),
        (false, false) => json!({"message": {"role": "assistant", "content": text, "tool_calls": calls}}),
    };
    merged(json!({"model": draft.model, "created_at": created, "done": false}), said)
}

fn tool_call(call: &ToolCall) -> Option<Value> {
    Some(json!({"id": call.id, "function": {"name": call.tool.name, "arguments": call.object()?}}))
}

fn done(draft: &Draft) -> Value {
    json!({
        "done": true,
        "done_reason": draft.ending("stop", "stop", "length"),
        "prompt_eval_count": draft.prompt_tokens(),
        "eval_count": draft.usage.output,
    })
}
