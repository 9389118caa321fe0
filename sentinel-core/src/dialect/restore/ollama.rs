//! Ollama's chat and generate calls.

use super::lane::Reader;
use super::pass::{Form, Pass};
use crate::dialect::json::Json;

pub(super) fn restore(event: Json, pass: &mut Pass) {
    let calls = || event.items_at("message.tool_calls");
    let ends = event.is_true_at("done") || event.get("error").is_some() || calls().next().is_some();
    let texts = [("message.content", r#""message":{"role":"assistant","content":@}"#), ("response", r#""response":@"#)];
    for (path, member) in texts {
        pass.piece([0; 3], Reader::User, event.get(path), ends, || {
            Form::new(None, &format!(r#"{{{}{member},"done":false}}"#, Form::copy(event, &["model", "created_at"])))
        });
    }
    if ends {
        pass.close(&[]);
    }
    for call in calls() {
        pass.complete(Reader::Function, call.get("function.arguments"));
    }
}
