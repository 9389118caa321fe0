//! Writes a reply in a provider's stead: Sentinel's own notices, and what the local model says.

mod anthropic;
mod bedrock;
mod chat;
mod draft;
mod gemini;
mod ollama;
mod responses;

use data_encoding::BASE64;
use serde_json::{Value, json};

pub use self::draft::{Block, ToolCall, is_own_id};
use self::draft::{Draft, Step};
use super::frame::{self, Framing};
use super::{Call, Dialect, Usage};

/// The body of an HTTP response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// Its `content-type`.
    pub content_type: &'static str,
    /// Its bytes.
    pub body: Vec<u8>,
}

/// An assistant message that says `text`, to be sent with status 200: an HTTP error would make the agent bench the
/// provider for every conversation. `None` if a reply to `call` holds no text; see [`error`].
///
/// It takes the dialect's usual form. Prefer [`notice_at`] where the request's path is at hand.
pub fn notice(call: &Call, text: &str) -> Option<Reply> {
    Some(Writer::new(call)?.say(text))
}

/// A [`notice`] in the form that the request's path asks for; see [`Writer::at`].
pub fn notice_at(call: &Call, path_and_query: &str, text: &str) -> Option<Reply> {
    Some(Writer::at(call, path_and_query)?.say(text))
}

/// A [`notice`] as the text messages of a WebSocket.
pub fn notice_messages(call: &Call, text: &str) -> Option<Vec<Vec<u8>>> {
    Some(messages(&Writer::for_websocket(call)?.say(text).body).map(<[u8]>::to_vec).collect())
}

/// The separate messages in the output of [`Writer::for_websocket`].
pub fn messages(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}

/// An error that says `text`, to be sent with status 400, which clients neither retry nor take for a bad key.
pub fn error(call: &Call, text: &str) -> Reply {
    let body = match call.dialect {
        Dialect::Ollama => json!({"error": text}),
        // Embeddings and token counts do not say whose they are. The shapes of OpenAI, Anthropic, Google and AWS do
        // not conflict, so one body has them all.
        _ => json!({
            "type": "error",
            "error": {"type": "invalid_request_error", "message": text, "code": 400, "status": "INVALID_ARGUMENT"},
            "__type": "ValidationException",
            "message": text,
        }),
    };
    Reply { content_type: Framing::Whole.content_type(), body: body.to_string().into_bytes() }
}

/// One step of a reply, in no dialect.
#[derive(Clone, Debug)]
pub enum Event<'a> {
    /// More text.
    Text(&'a str),
    /// A tool call begins. The writer gives it an id.
    ToolCall(Tool),
    /// More of the JSON arguments of the tool call that has just begun.
    Arguments(&'a str),
    /// The reply ends. Later events are ignored.
    End(Reason, Usage),
}

/// The tool that a reply calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tool {
    /// Its name.
    pub name: String,
    /// The Responses namespace that declares it.
    pub namespace: Option<String>,
    /// Whether it is a custom tool of Responses, which takes the text of the argument `input` in place of JSON.
    pub custom: bool,
}

/// Why a reply ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reason {
    /// It is complete, with or without tool calls.
    #[default]
    Done,
    /// It was cut short.
    Length,
}

/// Turns events into a well-formed reply.
#[derive(Debug)]
pub struct Writer {
    stream: fn(&Draft, Step) -> Vec<Named>,
    whole: fn(&Draft) -> Value,
    /// Whether the stream ends in OpenAI's `[DONE]`.
    says_done: bool,
    /// Whether events travel as base64 inside Bedrock's `chunk` events.
    wrapped: bool,
    framing: Framing,
    frames: frame::Writer,
    draft: Draft,
    state: State,
}

/// An event of a stream, and its name if the dialect gives it one.
type Named = (Option<&'static str>, Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    New,
    BetweenBlocks,
    InBlock,
    Ended,
}

impl Writer {
    /// A writer in the usual form of the dialect. `None` if a reply to `call` holds no text.
    pub fn new(call: &Call) -> Option<Self> {
        Self::at(call, "?alt=sse")
    }

    /// A writer that also knows the forms which only the path tells apart: Gemini's stream without `alt=sse`,
    /// Bedrock's `invoke-with-response-stream`, Ollama's `generate` and OpenAI's plain `completions`.
    pub fn at(call: &Call, path_and_query: &str) -> Option<Self> {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        let ends = |end| path.trim_end_matches('/').ends_with(end);
        let wrapped = ends("/invoke-with-response-stream");
        let framing = match call.dialect {
            _ if !call.stream => Framing::Whole,
            _ if wrapped => Framing::AwsEvents,
            Dialect::Bedrock => Framing::AwsEvents,
            Dialect::Ollama => Framing::Lines,
            Dialect::Gemini if !query.split('&').any(|pair| pair.ends_with("alt=sse")) => Framing::JsonArray,
            _ => Framing::Sse,
        };
        let mut writer = Self { wrapped, ..Self::framed(call, framing)? };
        writer.draft.bare_text = ends("/api/generate") || ends("/completions") && !ends("/chat/completions");
        Some(writer)
    }

    /// A writer for Responses over a WebSocket. [`messages`] separates its output.
    pub fn for_websocket(call: &Call) -> Option<Self> {
        Self::framed(call, Framing::Lines)
    }

    fn framed(call: &Call, framing: Framing) -> Option<Self> {
        type Shape = (&'static str, fn(&Draft, Step) -> Vec<Named>, fn(&Draft) -> Value);
        let (id_prefix, stream, whole): Shape = match call.dialect {
            Dialect::Chat => ("chatcmpl-", chat::stream, chat::whole),
            Dialect::Responses => ("resp_", responses::stream, responses::whole),
            Dialect::Anthropic => ("msg_", anthropic::stream, anthropic::whole),
            Dialect::Gemini => ("", gemini::stream, gemini::whole),
            Dialect::Bedrock => ("", bedrock::stream, bedrock::whole),
            Dialect::Ollama => ("", ollama::stream, ollama::whole),
            Dialect::Embeddings | Dialect::TokenCount => return None,
        };
        Some(Self {
            stream,
            whole,
            says_done: call.dialect == Dialect::Chat && framing == Framing::Sse,
            wrapped: false,
            framing,
            frames: frame::Writer::new(framing),
            draft: Draft::new(id_prefix, call.model.as_deref().unwrap_or("sentinel")),
            state: State::New,
        })
    }

    /// The `content-type` of the reply.
    pub fn content_type(&self) -> &'static str {
        self.framing.content_type()
    }

    /// The id of the reply, which a Responses client may send back as `previous_response_id`.
    pub fn id(&self) -> &str {
        &self.draft.id
    }

    /// What the reply holds so far.
    pub fn blocks(&self) -> &[Block] {
        &self.draft.blocks
    }

    /// Opens the stream, so that the caller hears something before the first event. Optional.
    pub fn start(&mut self, out: &mut Vec<u8>) {
        if self.state == State::New {
            self.state = State::BetweenBlocks;
            self.step(Step::Start, out);
        }
    }

    /// Appends to `out` all that the dialect allows to be sent once `event` is known.
    pub fn write(&mut self, event: Event, out: &mut Vec<u8>) {
        self.start(out);
        match event {
            _ if self.state == State::Ended => {}
            Event::Text("") | Event::Arguments("") => {}
            Event::Text(text) => {
                if !matches!(self.draft.blocks.last(), Some(Block::Text(_))) {
                    self.open(Block::Text(String::new()), out);
                }
                self.append(text, out);
            }
            Event::ToolCall(tool) => self.open(self.draft.tool_call(tool), out),
            Event::Arguments(json) if matches!(self.draft.blocks.last(), Some(Block::ToolCall(_))) => {
                self.append(json, out);
            }
            Event::Arguments(_) => {}
            Event::End(reason, usage) => self.end(reason, usage, out),
        }
    }

    fn say(mut self, text: &str) -> Reply {
        let mut body = Vec::new();
        self.write(Event::Text(text), &mut body);
        self.write(Event::End(Reason::Done, Usage::default()), &mut body);
        Reply { content_type: self.content_type(), body }
    }

    fn open(&mut self, block: Block, out: &mut Vec<u8>) {
        self.close(out);
        self.draft.blocks.push(block);
        self.state = State::InBlock;
        self.step(Step::Open, out);
    }

    fn append(&mut self, delta: &str, out: &mut Vec<u8>) {
        if let Some(Block::Text(content) | Block::ToolCall(ToolCall { arguments: content, .. })) =
            self.draft.blocks.last_mut()
        {
            content.push_str(delta);
        }
        self.step(Step::Delta(delta), out);
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        if self.state != State::InBlock {
            return;
        }
        if matches!(self.draft.blocks.last(), Some(Block::ToolCall(call)) if call.arguments.trim().is_empty()) {
            self.append("{}", out);
        }
        self.step(Step::Close, out);
        self.state = State::BetweenBlocks;
    }

    fn end(&mut self, reason: Reason, usage: Usage, out: &mut Vec<u8>) {
        self.close(out);
        // A provider that cuts a tool call short says so by this reason, and clients then know not to run it.
        let cut = self.draft.tool_calls().any(|call| call.object().is_none());
        self.draft.reason = if cut { Reason::Length } else { reason };
        self.draft.usage = usage;
        self.step(Step::End, out);
        if self.framing == Framing::Whole {
            self.frames.event(None, (self.whole)(&self.draft).to_string().as_bytes(), out);
        }
        if self.says_done {
            self.frames.event(None, b"[DONE]", out);
        }
        self.frames.finish(out);
        self.state = State::Ended;
    }

    fn step(&mut self, step: Step, out: &mut Vec<u8>) {
        if self.framing == Framing::Whole {
            return;
        }
        for (mut name, mut event) in (self.stream)(&self.draft, step) {
            if self.wrapped {
                // Amazon's own models wrap Converse's events, with the name as the only key.
                if let Some(name) = name.take().filter(|_| event.get("type").is_none()) {
                    event = json!({name: event});
                }
                event = json!({"bytes": BASE64.encode(event.to_string().as_bytes())});
            }
            self.frames.event(name, event.to_string().as_bytes(), out);
            self.draft.events += 1;
        }
    }
}

/// An event that repeats its name as its `type`, as those of Anthropic and Responses do.
fn typed(name: &'static str, fields: Value) -> Named {
    (Some(name), merged(json!({"type": name}), fields))
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
