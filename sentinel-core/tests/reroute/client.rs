//! A client that keeps a history in any dialect, and a local model that answers it.

use std::ops::Range;

use sentinel_core::dialect::Call;
use sentinel_core::dialect::Dialect::{self, Anthropic, Bedrock, Chat, Gemini, Ollama, Responses};
use sentinel_core::reroute::{Conversation, Translator, Written};
use serde_json::{Value, json};

pub(crate) const DIALECTS: [Dialect; 6] = [Chat, Responses, Anthropic, Gemini, Bedrock, Ollama];
pub(crate) const KEY: [u8; 32] = [7; 32];
pub(crate) const SECRET: &str = "FakePrivateKeyLine77";

pub(crate) fn call(dialect: Dialect, stream: bool) -> Call {
    Call { dialect, stream, model: Some("cloud".into()) }
}

pub(crate) fn parse(dialect: Dialect, body: &str) -> Conversation {
    Conversation::parse(&call(dialect, false), body.as_bytes()).expect("a valid request")
}

pub(crate) fn says(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

pub(crate) fn runs(command: &str) -> Value {
    let function = json!({"name": "exec", "arguments": json!({"command": command, "at": 1.0}).to_string()});
    json!({"role": "assistant", "content": null, "tool_calls": [{"id": "call_0", "function": function}]})
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) dialect: Dialect,
    pub(crate) system: String,
    pub(crate) history: Vec<Value>,
    last_call: Value,
}

impl Client {
    pub(crate) fn new(dialect: Dialect, prompt: &str) -> Self {
        let mut client = Self { dialect, system: "Be brief.".into(), history: Vec::new(), last_call: Value::Null };
        client.user(prompt);
        client
    }

    pub(crate) fn user(&mut self, text: &str) -> &mut Self {
        self.history.push(match self.dialect {
            Gemini => json!({"role": "user", "parts": [{"text": text}]}),
            Bedrock => json!({"role": "user", "content": [{"text": text}]}),
            _ => json!({"role": "user", "content": text}),
        });
        self
    }

    pub(crate) fn result(&mut self, text: &str) -> &mut Self {
        let id = &self.last_call;
        self.history.push(match self.dialect {
            Responses => json!({"type": "function_call_output", "call_id": id, "output": text}),
            Anthropic => {
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]})
            }
            Gemini => {
                json!({"role": "user", "parts": [{"functionResponse": {"name": "exec", "response": {"output": text}}}]})
            }
            Bedrock => {
                json!({"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": text}]}}]})
            }
            Ollama => json!({"role": "tool", "content": text}),
            _ => json!({"role": "tool", "tool_call_id": id, "content": text}),
        });
        self
    }

    /// Takes `message` as the answer. The ids of its tool calls are rewritten, as some clients do.
    pub(crate) fn hear(&mut self, message: &Value) -> Written {
        let mut translator =
            Translator::new(&call(self.dialect, false), "application/json").expect("a dialect with text");
        let mut out = Vec::new();
        translator.push(json!({"choices": [{"message": message}]}).to_string().as_bytes(), &mut out);
        let written = translator.finish(&mut out);
        let reply = String::from_utf8_lossy(&out).replace("callsentinel", "id");
        let reply: Value = serde_json::from_str(&reply).expect("a JSON reply");
        let (message, id) = match self.dialect {
            Responses => (reply["output"][0].clone(), "/call_id"),
            Anthropic => (json!({"role": "assistant", "content": reply["content"]}), "/content/0/id"),
            Gemini => (reply["candidates"][0]["content"].clone(), "/parts/0/functionCall/id"),
            Bedrock => (reply["output"]["message"].clone(), "/content/0/toolUse/toolUseId"),
            Ollama => (reply["message"].clone(), "/tool_calls/0/id"),
            _ => (reply["choices"][0]["message"].clone(), "/tool_calls/0/id"),
        };
        self.last_call = message.pointer(id).cloned().unwrap_or_default();
        self.history.push(message);
        written
    }

    pub(crate) fn body(&self) -> String {
        let (system, history) = (&self.system, &self.history);
        let body = match self.dialect {
            Responses => json!({"instructions": system, "input": history}),
            Anthropic => json!({"system": system, "messages": history}),
            Gemini => json!({"systemInstruction": {"parts": [{"text": system}]}, "contents": history}),
            Bedrock => json!({"system": [{"text": system}], "messages": history}),
            _ => json!({"messages": ([&[json!({"role": "system", "content": system})], &history[..]].concat())}),
        };
        format!("{body:#}")
    }

    pub(crate) fn conversation(&self) -> Conversation {
        parse(self.dialect, &self.body())
    }

    pub(crate) fn spans(&self) -> Vec<Range<usize>> {
        self.body().match_indices(SECRET).map(|(at, _)| at..at + SECRET.len()).collect()
    }
}
