//! A reply while it is being written.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use serde_json::Value;

use super::{Reason, Tool};
use crate::dialect::Usage;

const ID_STEM: &str = "sentinel";

/// Whether Sentinel gave out this id of a reply or a tool call. No provider knows it.
pub fn is_own_id(id: &str) -> bool {
    id.contains(ID_STEM)
}

/// A run of text, or one tool call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Block {
    /// Text for the user.
    Text(String),
    /// A tool call.
    ToolCall(ToolCall),
}

/// A tool call in a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    /// Unique, and only of letters and digits, which every provider accepts and no client rewrites.
    pub id: String,
    /// What is called.
    pub tool: Tool,
    /// JSON text.
    pub arguments: String,
}

impl ToolCall {
    /// The arguments, unless they are cut short or malformed.
    pub fn object(&self) -> Option<Value> {
        serde_json::from_str(&self.arguments).ok().filter(Value::is_object)
    }
}

/// What has just happened to a [`Draft`]. The three in the middle concern its last block.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step<'a> {
    Start,
    Open,
    Delta(&'a str),
    Close,
    End,
}

#[derive(Debug)]
pub(super) struct Draft {
    pub(super) id: String,
    /// The part of every id that is this reply's alone.
    pub(super) unique: String,
    pub(super) model: String,
    pub(super) created: u64,
    /// Whether the caller sent a prompt in place of messages, and expects text in place of a message.
    pub(super) bare_text: bool,
    pub(super) blocks: Vec<Block>,
    /// How many events have been sent.
    pub(super) events: usize,
    pub(super) reason: Reason,
    pub(super) usage: Usage,
}

impl Draft {
    pub(super) fn new(id_prefix: &str, model: &str) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let unique = format!("{ID_STEM}{:016x}", RandomState::new().hash_one(now));
        Self {
            id: format!("{id_prefix}{unique}"),
            unique,
            model: model.to_owned(),
            created: now.as_secs(),
            bare_text: false,
            blocks: Vec::new(),
            events: 0,
            reason: Reason::Done,
            usage: Usage::default(),
        }
    }

    pub(super) fn tool_call(&self, tool: Tool) -> Block {
        let id = format!("call{}{}", self.unique, self.blocks.len());
        Block::ToolCall(ToolCall { id, tool, arguments: String::new() })
    }

    /// The place of the last block.
    pub(super) fn index(&self) -> usize {
        self.blocks.len().saturating_sub(1)
    }

    pub(super) fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text(text) => Some(text.as_str()),
            Block::ToolCall(_) => None,
        });
        texts.collect()
    }

    pub(super) fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(|block| match block {
            Block::ToolCall(call) => Some(call),
            Block::Text(_) => None,
        })
    }

    /// The dialect's word for why the reply ended.
    pub(super) fn ending(&self, done: &'static str, calls_tools: &'static str, length: &'static str) -> &'static str {
        match self.reason {
            Reason::Length => length,
            Reason::Done if self.tool_calls().next().is_some() => calls_tools,
            Reason::Done => done,
        }
    }

    /// All input tokens, cached or not.
    pub(super) fn prompt_tokens(&self) -> u64 {
        self.usage.input.saturating_add(self.usage.cached_input).saturating_add(self.usage.cache_write)
    }

    pub(super) fn total_tokens(&self) -> u64 {
        self.prompt_tokens().saturating_add(self.usage.output)
    }
}
