//! Turns the local model's chat completion into a reply in the caller's dialect, as it arrives.

use std::collections::HashMap;
use std::fmt;

use serde_json::Value;

use super::conversation::{Part, Tool};
use super::dialects::tool_call;
use super::{Conversation, Mark, NOTICE, Role, Turn, body};
use crate::dialect::frame::{Framing, MAX_EVENT, Splitter};
use crate::dialect::reply::{self, Block, Event, Reason, Writer};
use crate::dialect::{Call, Dialect, Usage};

/// How much of the local server's own error message is shown, in characters.
const ERROR_LENGTH: usize = 300;

/// Translates one reply. Whatever the local server sends, the caller gets a well-formed reply.
pub struct Translator {
    splitter: Splitter,
    received: usize,
    writer: Writer,
    /// The caller's tools, by the names that the local model knows.
    tools: HashMap<String, reply::Tool>,
    calls: Vec<Incoming>,
    /// The place in `calls` of the call that the local server last gave each index.
    by_index: HashMap<u64, usize>,
    /// How many of `calls` have been passed on. Only the last of them can still grow.
    sent: usize,
    /// Text that came in the middle of a tool call. While this is set, new calls wait too.
    waiting: Option<String>,
    usage: Usage,
    reason: Option<Reason>,
    fault: Option<String>,
}

#[derive(Default)]
struct Incoming {
    id: String,
    name: String,
    arguments: String,
}

/// What the local model wrote. It is private, and cannot be printed.
#[derive(Clone)]
pub struct Written {
    /// The id that the caller was given for the reply.
    pub id: String,
    /// Its text, without any notice from Sentinel.
    pub text: String,
    /// The JSON arguments of each tool call.
    pub tool_arguments: Vec<String>,
    /// What the local server says that it used.
    pub usage: Usage,
    /// Whether the reply ended in a notice that the local model failed.
    pub failed: bool,
    pub(super) turn: Turn,
}

impl Written {
    /// The [`Turn::mark`] that the reply has when it comes back as history.
    pub fn mark(&self, key: &[u8; 32]) -> Mark {
        self.turn.mark(key)
    }
}

impl fmt::Debug for Written {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Written").field("usage", &self.usage).field("failed", &self.failed).finish_non_exhaustive()
    }
}

impl Translator {
    /// A translator into the usual form of the dialect, for plain function tools. `None` if a reply to `call` holds no
    /// text. Prefer [`Translator::answering`].
    pub fn new(call: &Call, local_content_type: &str) -> Option<Self> {
        let conversation = Conversation { stream: call.stream, ..Conversation::default() };
        Some(Self::answering(&conversation, Writer::new(call)?, local_content_type))
    }

    /// A translator that answers through `writer`, and knows the custom and namespaced tools of `conversation`.
    pub fn answering(conversation: &Conversation, writer: Writer, local_content_type: &str) -> Self {
        let local = Call { dialect: Dialect::Chat, stream: conversation.stream, model: None };
        let tools = conversation.tools.iter().map(|tool| tool.called.clone());
        Self {
            splitter: Splitter::new(Framing::of(local_content_type, &local)),
            received: 0,
            writer,
            tools: tools.map(|tool| (Tool::local_name(tool.namespace.as_deref(), &tool.name), tool)).collect(),
            calls: Vec::new(),
            by_index: HashMap::new(),
            sent: 0,
            waiting: None,
            usage: Usage::default(),
            reason: None,
            fault: None,
        }
    }

    /// The `content-type` for the caller.
    pub fn content_type(&self) -> &'static str {
        self.writer.content_type()
    }

    /// Takes the next bytes of the local server's body, be it a reply or an error.
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) {
        self.received += chunk.len();
        if self.received > MAX_EVENT {
            self.fault.get_or_insert_with(|| format!("its reply is larger than {} MiB", MAX_EVENT >> 20));
        }
        if !self.is_broken() {
            self.splitter.push(chunk);
            self.drain(out);
        }
    }

    /// Whether the body has turned out to be an error or malformed, so that [`finish`](Self::finish) need not wait.
    pub fn is_broken(&self) -> bool {
        self.fault.is_some()
    }

    /// Ends the reply at the end of the local server's body.
    pub fn finish(mut self, out: &mut Vec<u8>) -> Written {
        self.splitter.finish();
        self.drain(out);
        let is_empty = self.writer.blocks().is_empty() && self.waiting.is_none();
        match (self.fault.take(), self.reason) {
            (Some(fault), _) => self.fail(&fault, out),
            (None, None) => self.fail("its reply broke off", out),
            (None, Some(_)) if is_empty => self.fail("its reply was empty", out),
            (None, Some(_)) => self.end(None, out),
        }
    }

    /// Ends the reply with a notice that gives `reason`, such as "nothing listens at its address". It also serves
    /// before any byte has come. A tool call that is cut short ends the reply as a token limit would.
    pub fn fail(self, reason: &str, out: &mut Vec<u8>) -> Written {
        let reason = reason.trim_end_matches('.');
        self.end(Some(format!("{NOTICE} The local model failed: {reason}. Nothing was sent to the cloud.")), out)
    }

    fn drain(&mut self, out: &mut Vec<u8>) {
        self.writer.start(out);
        while !self.is_broken() {
            let data = match self.splitter.next_event() {
                Ok(Some(event)) => String::from_utf8_lossy(&event.data()).into_owned(),
                Ok(None) => break,
                Err(error) => return self.fault = Some(error.to_string()),
            };
            match data.trim() {
                "" => {}
                "[DONE]" => self.reason = self.reason.or(Some(Reason::Done)),
                json => self.fault = self.read(&body::value(json).unwrap_or_default(), out).err(),
            }
        }
    }

    fn read(&mut self, event: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        let error = if event["object"] == "error" { event } else { &event["error"] };
        if !error.is_null() {
            let message = error["message"].as_str().or(error.as_str()).unwrap_or("it reported an error");
            return Err(message.chars().take(ERROR_LENGTH).collect());
        }
        if !event["choices"].is_array() && !event["usage"].is_object() {
            return Err("its reply is not a chat completion".into());
        }
        self.count(event);
        let choice = &event["choices"][0];
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        for text in [&message["content"], &message["refusal"]].into_iter().filter_map(Value::as_str) {
            self.text(text, out);
        }
        for piece in message["tool_calls"].as_array().into_iter().flatten() {
            self.call(piece, choice.get("delta").is_none(), out);
        }
        match choice["finish_reason"].as_str() {
            Some("length") => self.reason = Some(Reason::Length),
            Some("") | None if choice.get("message").is_none() => {}
            _ => self.reason = Some(Reason::Done),
        }
        Ok(())
    }

    fn count(&mut self, event: &Value) {
        let usage = &event["usage"];
        if let Some(model) = event["model"].as_str() {
            self.usage.model = Some(model.to_owned());
        }
        if let Some(prompt) = usage["prompt_tokens"].as_u64() {
            self.usage.cached_input = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0).min(prompt);
            self.usage.input = prompt - self.usage.cached_input;
            self.usage.output = usage["completion_tokens"].as_u64().unwrap_or(0);
        }
    }

    fn text(&mut self, text: &str, out: &mut Vec<u8>) {
        if !text.is_empty() {
            match self.must_wait() {
                Some(waiting) => waiting.push_str(text),
                None => self.writer.write(Event::Text(text), out),
            }
        }
    }

    fn call(&mut self, piece: &Value, is_whole: bool, out: &mut Vec<u8>) {
        let (index, id) = (piece["index"].as_u64().unwrap_or(0), piece["id"].as_str().unwrap_or_default());
        // Some servers give every call the index 0, and tell them apart by id alone.
        let known = self.by_index.get(&index).filter(|&&at| !is_whole && (id.is_empty() || self.calls[at].id == id));
        let at = known.copied().unwrap_or(self.calls.len());
        if at == self.calls.len() {
            self.calls.push(Incoming { id: id.to_owned(), ..Incoming::default() });
            self.by_index.insert(index, at);
        }
        let arguments = match &piece["function"]["arguments"] {
            object @ Value::Object(_) => object.to_string(),
            text => text.as_str().unwrap_or_default().to_owned(),
        };
        let call = &mut self.calls[at];
        call.arguments.push_str(&arguments);
        if call.name.is_empty() {
            call.name = piece["function"]["name"].as_str().unwrap_or_default().to_owned();
        }
        if at + 1 == self.sent {
            self.writer.write(Event::Arguments(&arguments), out);
        } else if at == self.sent && !call.name.is_empty() && self.must_wait().is_none() {
            self.send_call(out);
        }
    }

    /// Chat completions may interleave tool calls with each other and with text. Other dialects cannot, so once that
    /// happens, all but the call in progress waits for the end.
    fn must_wait(&mut self) -> Option<&mut String> {
        let in_call = |block: &Block| matches!(block, Block::ToolCall(call) if call.object().is_none());
        if self.waiting.is_none() && self.writer.blocks().last().is_some_and(in_call) {
            self.waiting = Some(String::new());
        }
        self.waiting.as_mut()
    }

    fn send_call(&mut self, out: &mut Vec<u8>) {
        let call = &self.calls[self.sent];
        self.sent += 1;
        if !call.name.is_empty() {
            let plain = || reply::Tool { name: call.name.clone(), ..reply::Tool::default() };
            self.writer.write(Event::ToolCall(self.tools.get(&call.name).cloned().unwrap_or_else(plain)), out);
            self.writer.write(Event::Arguments(&call.arguments), out);
        }
    }

    fn end(mut self, mut notice: Option<String>, out: &mut Vec<u8>) -> Written {
        let failed = notice.is_some();
        if failed || self.reason == Some(Reason::Length) {
            // Without this, a call that was cut before its first argument would pass for one that takes none.
            if matches!(self.writer.blocks().last(), Some(Block::ToolCall(call)) if call.arguments.is_empty()) {
                self.writer.write(Event::Arguments("{"), out);
            }
        } else {
            (self.sent..self.calls.len()).for_each(|_| self.send_call(out));
        }
        self.writer.write(Event::Text(&self.waiting.take().unwrap_or_default()), out);
        let text = self.turn().text();
        // Dialects that cannot show a broken call leave it out, and the user should learn why nothing ran.
        if self.writer.blocks().iter().any(is_broken_call) {
            notice.get_or_insert_with(|| format!("{NOTICE} The local model's tool call was cut short or malformed."));
        }
        if let Some(notice) = notice {
            self.writer.write(Event::Text(&format!("{}{notice}", if text.is_empty() { "" } else { "\n\n" })), out);
        }
        self.writer.write(Event::End(self.reason.unwrap_or_default(), self.usage.clone()), out);
        let (id, turn) = (self.writer.id().to_owned(), self.turn());
        let tool_arguments = self.calls.into_iter().map(|call| call.arguments).collect();
        Written { id, text, tool_arguments, usage: self.usage, failed, turn }
    }

    /// The reply as the caller will send it back.
    fn turn(&self) -> Turn {
        let parts = self.writer.blocks().iter().filter_map(|block| match block {
            Block::Text(text) => Some(Part::Text(text.clone())),
            Block::ToolCall(call) => {
                let name = Tool::local_name(call.tool.namespace.as_deref(), &call.tool.name);
                Some(tool_call(&call.id, &name, &call.object()?))
            }
        });
        Turn::new(Role::Assistant, parts.collect())
    }
}

fn is_broken_call(block: &Block) -> bool {
    matches!(block, Block::ToolCall(call) if !call.arguments.trim().is_empty() && call.object().is_none())
}
