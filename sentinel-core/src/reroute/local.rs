//! Words a conversation as the plain chat-completions request that llama.cpp, Ollama and vLLM all accept.

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

use super::conversation::{Part, Tool, ToolResult};
use super::{Conversation, Role, Turn};

const LEFT_OUT: &str = "[An attachment that the local model cannot read was left out.]";

impl Conversation {
    /// The body of a request to the local model's `/chat/completions`.
    pub fn to_local(&self, model: &str) -> Vec<u8> {
        let mut request = json!({"model": model, "messages": self.messages(), "stream": self.stream});
        if self.stream {
            request["stream_options"] = json!({"include_usage": true});
        }
        let (tools, choice) = self.offered_tools();
        for (name, value) in &self.settings {
            // vLLM refuses a setting about tools when there are none.
            if name != "tool_choice" && (name != "parallel_tool_calls" || !tools.is_empty()) {
                request[name] = value.clone();
            }
        }
        if !tools.is_empty() {
            request["tools"] = tools.into_iter().map(function).collect();
            request["tool_choice"] = choice.into();
        }
        request.to_string().into_bytes()
    }

    /// Not every local server can be told which tool to call, so a forced tool is offered alone and a call is required.
    fn offered_tools(&self) -> (Vec<&Tool>, &str) {
        let choice = self.settings.get("tool_choice").unwrap_or(&Value::Null);
        match self.tools.iter().find(|tool| choice["function"]["name"] == tool.called.name) {
            Some(forced) => (vec![forced], "required"),
            None => {
                let mode = choice.as_str().filter(|mode| matches!(*mode, "none" | "required"));
                (self.tools.iter().collect(), mode.unwrap_or("auto"))
            }
        }
    }

    /// Many chat templates take one system message only, at the start.
    fn messages(&self) -> Vec<Value> {
        let (preamble, turns) = self.turns.split_at(self.preamble());
        let system = text(self.system.iter().chain(preamble.iter().flat_map(|turn| &turn.parts)), "\n\n");
        let mut messages = Messages::default();
        if !system.is_empty() {
            messages.list.push(json!({"role": "system", "content": system}));
        }
        for turn in turns {
            if turn.role == Role::Assistant { messages.assistant(turn) } else { messages.user(turn) }
        }
        messages.show_images();
        messages.list
    }
}

fn function(tool: &Tool) -> Value {
    let name = Tool::local_name(tool.called.namespace.as_deref(), &tool.called.name);
    let none = || json!({"type": "object", "properties": {}});
    let parameters = Some(tool.parameters.clone()).filter(Value::is_object).unwrap_or_else(none);
    json!({"type": "function", "function": {"name": name, "description": tool.description, "parameters": parameters}})
}

#[derive(Default)]
struct Messages<'a> {
    list: Vec<Value>,
    /// The ids of calls that have no result yet, by the name of their tool.
    unanswered: HashMap<&'a str, VecDeque<String>>,
    /// Images from tool results. A tool message cannot hold them, so they follow the last one.
    images: Vec<&'a Part>,
    calls: usize,
}

impl<'a> Messages<'a> {
    fn assistant(&mut self, turn: &'a Turn) {
        self.show_images();
        self.unanswered.clear();
        let mut calls = Vec::new();
        for call in turn.calls() {
            self.calls += 1;
            let id = if call.id.is_empty() { format!("call{:05}", self.calls) } else { call.id.clone() };
            let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
            calls.push(json!({"id": id, "type": "function", "function": function}));
            self.unanswered.entry(&call.name).or_default().push_back(id);
        }
        let content = text(&turn.parts, "");
        self.list.extend(turn.verbatim.clone().or_else(|| match calls.is_empty() {
            true => (!content.is_empty()).then(|| json!({"role": "assistant", "content": content})),
            false => Some(json!({"role": "assistant", "content": content, "tool_calls": calls})),
        }));
    }

    fn user(&mut self, turn: &'a Turn) {
        turn.results().for_each(|result| self.result(result));
        let said: Vec<_> = turn.parts.iter().filter(|part| !matches!(part, Part::Call(_) | Part::Result(_))).collect();
        if !said.is_empty() {
            self.show_images();
            self.list.push(turn.verbatim.clone().unwrap_or_else(|| user_message(&said)));
        }
    }

    fn result(&mut self, result: &'a ToolResult) {
        // Ollama's results need not even name their tool.
        let any = || self.unanswered.iter().filter_map(|(name, ids)| Some((ids.front()?, *name))).min();
        let id = if result.id.is_empty() {
            let name = if result.name.is_empty() { any().map_or("", |(_, name)| name) } else { &result.name };
            self.unanswered.get_mut(name).and_then(VecDeque::pop_front).unwrap_or_default()
        } else {
            result.id.clone()
        };
        self.list.push(json!({"role": "tool", "tool_call_id": id, "content": text(&result.content, "\n")}));
        self.images.extend(result.content.iter().filter(|part| matches!(part, Part::Image(_))));
    }

    fn show_images(&mut self) {
        if !self.images.is_empty() {
            self.list.push(user_message(&std::mem::take(&mut self.images)));
        }
    }
}

fn user_message(parts: &[&Part]) -> Value {
    let block = |part: &&Part| match part {
        Part::Image(url) => json!({"type": "image_url", "image_url": {"url": url}}),
        other => json!({"type": "text", "text": text([*other], "")}),
    };
    let content = match parts.iter().any(|part| matches!(part, Part::Image(_))) {
        true => parts.iter().map(block).collect(),
        false => Value::from(text(parts.iter().copied(), "\n")),
    };
    json!({"role": "user", "content": content})
}

fn text<'a>(parts: impl IntoIterator<Item = &'a Part>, between: &str) -> String {
    let texts =
        parts.into_iter().filter_map(|part| part.as_text().or(matches!(part, Part::LeftOut).then_some(LEFT_OUT)));
    texts.collect::<Vec<_>>().join(between)
}
