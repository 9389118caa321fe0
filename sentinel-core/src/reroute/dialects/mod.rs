//! How each dialect words a conversation, and a stub for a part of one.

mod anthropic;
mod bedrock;
mod chat;
mod gemini;
mod ollama;
mod responses;

use data_encoding::BASE64_NOPAD;
use serde_json::{Value, json};

use super::conversation::{Part, Tool, ToolCall, ToolResult};
use super::{Conversation, Error, Role, STUB, Turn, body};
use crate::dialect::{Dialect, reply};

pub(super) struct Reader {
    /// The names that the messages may stand under.
    pub(super) history: &'static [&'static str],
    read: fn(&Value) -> Turn,
    /// Whether the second of two adjacent items from the model belongs to the same reply.
    pub(super) continues: fn(&Value, &Value) -> bool,
    /// Reads all the rest of a request.
    pub(super) settings: fn(&Value, &mut Conversation),
    /// Gives one stub or more for adjacent messages. It builds them anew, so that no unknown field gets through.
    stubs: fn(&[&Value]) -> Vec<Value>,
}

impl Reader {
    pub(super) fn of(dialect: Dialect) -> Result<&'static Self, Error> {
        match dialect {
            Dialect::Chat => Ok(&chat::READER),
            Dialect::Responses => Ok(&responses::READER),
            Dialect::Anthropic => Ok(&anthropic::READER),
            Dialect::Gemini => Ok(&gemini::READER),
            Dialect::Bedrock => Ok(&bedrock::READER),
            Dialect::Ollama => Ok(&ollama::READER),
            Dialect::Embeddings | Dialect::TokenCount => Err(Error::NoConversation),
        }
    }

    pub(super) fn turn(&self, message: &Value) -> Turn {
        if message.is_string() { Turn::new(Role::User, vec![text(message)]) } else { (self.read)(message) }
    }

    pub(super) fn stubs(&self, messages: &[&Value]) -> Vec<Value> {
        if messages.iter().all(|message| message.is_string()) { vec![STUB.into()] } else { (self.stubs)(messages) }
    }
}

/// The items of a list, where one item may stand for a list of it.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn role(message: &Value) -> Role {
    match string(&message["role"]) {
        "system" | "developer" => Role::System,
        "assistant" | "model" => Role::Assistant,
        _ => Role::User,
    }
}

/// A string as it is, and anything else as JSON.
fn text(value: &Value) -> Part {
    Part::Text(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// The parts of `content`, which is a string or a list of blocks.
fn parts(content: &Value, block: fn(&Value) -> Option<Part>) -> Vec<Part> {
    list(content).iter().filter_map(|item| if item.is_string() { Some(text(item)) } else { block(item) }).collect()
}

/// `arguments` is an object, or the JSON text of one.
pub(super) fn tool_call(id: &str, name: &str, arguments: &Value) -> Part {
    let arguments = arguments.as_str().map_or_else(|| Some(arguments.clone()), |json| body::value(json).ok());
    let arguments = arguments.filter(Value::is_object).unwrap_or_else(|| json!({}));
    Part::Call(ToolCall { id: id.to_owned(), name: name.to_owned(), arguments })
}

fn tool_result(id: &Value, name: &Value, content: Vec<Part>) -> Part {
    Part::Result(ToolResult { id: string(id).to_owned(), name: string(name).to_owned(), content })
}

fn attachment(media_type: &str, base64: &str) -> Part {
    // Google's SDKs use the URL-safe alphabet.
    let base64 = base64.replace('-', "+").replace('_', "/");
    if media_type.starts_with("image/") && !base64.is_empty() {
        return Part::Image(format!("data:{media_type};base64,{base64}"));
    }
    let is_text = media_type.starts_with("text/") || media_type.starts_with("application/json");
    let bytes = is_text.then(|| BASE64_NOPAD.decode(base64.trim_end_matches('=').as_bytes()).ok()).flatten();
    bytes.map_or(Part::LeftOut, |bytes| Part::Text(String::from_utf8_lossy(&bytes).into_owned()))
}

/// Only a `data:` URL passes. The local server would fetch any other, and nothing inspects what it sends.
fn linked(url: &Value) -> Part {
    let data = string(url).strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    data.map_or(Part::LeftOut, |(media_type, base64)| attachment(media_type, base64))
}

/// A tool from the object that holds its `name` and `description`.
fn tool(declared: &Value, parameters: &Value) -> Tool {
    Tool {
        called: reply::Tool { name: string(&declared["name"]).to_owned(), ..reply::Tool::default() },
        description: string(&declared["description"]).to_owned(),
        parameters: parameters.clone(),
    }
}

fn force_tool(name: &Value) -> Value {
    json!({"type": "function", "function": {"name": name}})
}

/// The `response_format` that asks for `schema`, or for any JSON if that is null.
fn json_format(schema: &Value) -> Value {
    match schema {
        Value::Null => json!({"type": "json_object"}),
        schema => json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}),
    }
}

/// Copies settings that have the same name in chat completions.
fn copy(from: &Value, names: &[&str], conversation: &mut Conversation) {
    names.iter().for_each(|name| conversation.set(name, from[name].clone()));
}

/// Those members of `object` that are among `names`.
fn only(object: &Value, names: &[&str]) -> Value {
    let members = object.as_object().into_iter().flatten();
    members.filter(|(name, _)| names.contains(&name.as_str())).map(|(name, value)| (name, value.clone())).collect()
}

fn with(mut object: Value, name: &str, value: Value) -> Value {
    object[name] = value;
    object
}

/// The blocks of a stub: `text` and then `calls`, or `results` alone, as providers want those first in their turn.
fn stub_blocks(text: Value, calls: impl Iterator<Item = Value>, results: impl Iterator<Item = Value>) -> Value {
    let results: Vec<_> = results.collect();
    if results.is_empty() { std::iter::once(text).chain(calls).collect() } else { results.into() }
}
