//! A request to a model, in no dialect.

use std::fmt;
use std::ops::Range;

use serde_json::{Map, Value};

use super::body::Members;
use super::dialects::Reader;
use super::{ConversationId, Error, Mark, Written};
use crate::dialect::{Call, reply};

/// What a request says. It holds the real text, so it cannot be printed or serialised.
#[derive(Clone, Default)]
pub struct Conversation {
    pub(super) stream: bool,
    pub(super) system: Vec<Part>,
    pub(super) turns: Vec<Turn>,
    /// The tools that the client runs.
    pub(super) tools: Vec<Tool>,
    pub(super) offers_tools: bool,
    /// Sampling, tool choice and output format, under their names in chat completions.
    pub(super) settings: Map<String, Value>,
    pub(super) previous_response_id: Option<String>,
    /// Whether the history behind `previous_response_id` has been put in front.
    pub(super) prepended: bool,
    /// The request as it came, which the spans of findings point into.
    pub(super) body: std::sync::Arc<[u8]>,
}

impl Conversation {
    /// Reads the body of `call`. Unknown fields and blocks are no error.
    pub fn parse(call: &Call, body: &[u8]) -> Result<Self, Error> {
        let (reader, members) = (Reader::of(call.dialect)?, Members::of(body)?);
        let mut conversation = Self { stream: call.stream, body: body.into(), ..Self::default() };
        let messages = members.messages(reader)?;
        for (index, message) in messages.iter().enumerate() {
            let turn = Turn { range: Some(message.range.clone()), ..reader.turn(&message.value) };
            match conversation.turns.last_mut() {
                Some(last)
                    if (last.role, turn.role) == (Role::Assistant, Role::Assistant)
                        && (reader.continues)(&messages[index - 1].value, &message.value) =>
                {
                    last.parts.extend(turn.parts);
                    last.range = last.range.take().map(|range| range.start..message.range.end);
                }
                _ => conversation.turns.push(turn),
            }
        }
        let rest = members.rest(reader)?;
        conversation.offers_tools = [&rest["tools"], &rest["toolConfig"]["tools"], &rest["functions"]]
            .iter()
            .any(|tools| tools.get(0).is_some());
        (reader.settings)(&rest, &mut conversation);
        Ok(conversation)
    }

    /// Its turns, in order. A reply is one turn, even where the dialect spreads it over several items.
    pub fn turns(&self) -> &[Turn] {
        &self.turns
    }

    /// Its name in records, which comes from its first user turn.
    pub fn id(&self, key: &[u8; 32]) -> ConversationId {
        ConversationId::of(key, self.opening())
    }

    /// Whether it offers the model any tool, the provider's own included.
    pub fn offers_tools(&self) -> bool {
        self.offers_tools
    }

    /// The reply that a Responses request carries on from, whose history is not in the request.
    pub fn previous_response_id(&self) -> Option<&str> {
        self.previous_response_id.as_deref()
    }

    /// Puts the history behind [`previous_response_id`](Self::previous_response_id) in front. As with the provider,
    /// the earlier instructions and tools do not carry over.
    pub fn prepend(&mut self, earlier: &Self) {
        self.turns.splice(..0, earlier.turns.iter().map(|turn| Turn { range: None, ..turn.clone() }));
        self.prepended = true;
    }

    /// Adds the local model's reply, so that the whole can be remembered under [`Written::id`].
    pub fn append(&mut self, reply: &Written) {
        self.turns.push(reply.turn.clone());
        self.body = [].into();
    }

    pub(super) fn opening(&self) -> Option<&Turn> {
        self.turns.iter().find(|turn| turn.role == Role::User)
    }

    /// How many turns at the start are the system prompt.
    pub(super) fn preamble(&self) -> usize {
        self.turns.iter().take_while(|turn| turn.role == Role::System).count()
    }

    pub(super) fn set(&mut self, name: &str, value: Value) {
        if !value.is_null() {
            self.settings.insert(name.to_owned(), value);
        }
    }
}

impl fmt::Debug for Conversation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(&self.turns).finish()
    }
}

/// Who speaks in a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The agent's own instructions.
    System,
    /// The user, or a tool.
    User,
    /// The model.
    Assistant,
}

/// One message, or one reply.
#[derive(Clone)]
pub struct Turn {
    pub(super) role: Role,
    pub(super) parts: Vec<Part>,
    pub(super) range: Option<Range<usize>>,
    /// The message as it came, if the local model can take it so.
    pub(super) verbatim: Option<Value>,
}

impl Turn {
    pub(super) fn new(role: Role, parts: Vec<Part>) -> Self {
        Self { role, parts, range: None, verbatim: None }
    }

    /// Who speaks.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Where it stands in the body. `None` for remembered history.
    pub fn range(&self) -> Option<Range<usize>> {
        self.range.clone()
    }

    /// A name for its text, tool calls and tool results. Ids, cache hints, thinking, images, white space, the order
    /// of arguments and the cut into parts do not count, as clients change those from one request to the next.
    pub fn mark(&self, key: &[u8; 32]) -> Mark {
        Mark::of_turn(key, self, true)
    }

    /// Its text, without that of tool results.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect()
    }

    /// The text of its tool results.
    pub fn output(&self) -> String {
        self.results()
            .flat_map(|result| &result.content)
            .filter_map(Part::as_text)
            .flat_map(|text| [text, "\n"])
            .collect()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
    }

    pub(super) fn results(&self) -> impl Iterator<Item = &ToolResult> {
        self.parts.iter().filter_map(|part| if let Part::Result(result) = part { Some(result) } else { None })
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} at {:?}", self.role, self.range)
    }
}

#[derive(Clone)]
pub(super) enum Part {
    Text(String),
    /// A `data:` URL.
    Image(String),
    /// An attachment that the local model cannot take.
    LeftOut,
    Call(ToolCall),
    Result(ToolResult),
}

impl Part {
    pub(super) fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// Gemini and Ollama may leave `id` empty, here and in the result.
#[derive(Clone)]
pub(super) struct ToolCall {
    pub(super) id: String,
    pub(super) name: String,
    /// Always an object: local servers reject a history with any other arguments.
    pub(super) arguments: Value,
}

#[derive(Clone)]
pub(super) struct ToolResult {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) content: Vec<Part>,
}

#[derive(Clone)]
pub(super) struct Tool {
    pub(super) called: reply::Tool,
    pub(super) description: String,
    /// A JSON schema, or null.
    pub(super) parameters: Value,
}

impl Tool {
    /// Its name for the local model, which knows no namespaces.
    pub(super) fn local_name(namespace: Option<&str>, name: &str) -> String {
        namespace.map_or_else(|| name.to_owned(), |namespace| format!("{namespace}__{name}"))
    }
}
