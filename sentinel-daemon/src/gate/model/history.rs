//! Responses clients may send only what is new and name the reply before it. The local model has not seen that reply,
//! nor the provider one of the local model's, so the exchanges are remembered and spelled out when needed.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use hyper::StatusCode;
use sentinel_core::dialect::Dialect;
use sentinel_core::dialect::reply::is_own_id;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Ask;
use crate::gate::verdict::Refusal;

/// Marks the refusal that asks a client for its whole history.
pub(super) const FORGOTTEN: StatusCode = StatusCode::GONE;
const MEMORY_LIMIT: usize = 32 << 20;
const PREVIOUS: &str = "previous_response_id";

/// Requests and the output that answered them, by the id of the reply.
#[derive(Default)]
pub(super) struct History {
    exchanges: HashMap<String, (Bytes, Bytes)>,
    order: VecDeque<String>,
    size: usize,
}

#[derive(Deserialize)]
struct Finished {
    id: String,
    output: Box<serde_json::value::RawValue>,
}

/// Spells out the history behind one of the local model's replies.
pub(super) fn recall_own(ask: &mut Ask) -> Result<(), Refusal> {
    if previous(ask).is_some_and(|id| is_own_id(&id)) && !recall(ask) {
        return Err(Refusal { message: String::new(), status: FORGOTTEN });
    }
    Ok(())
}

/// Spells out the history behind the request, if it leans on any and all of it is remembered.
pub(super) fn recall(ask: &mut Ask) -> bool {
    let spell = || {
        previous(ask)?;
        let history = ask.link.group.agent.private.history.lock();
        let mut request: Value = serde_json::from_slice(&ask.body).ok()?;
        let (mut parts, mut id) = (vec![input(&mut request)], request.as_object_mut()?.remove(PREVIOUS)?);
        while let Some(earlier) = id.as_str() {
            let (asked, output) = history.exchanges.get(earlier).filter(|_| parts.len() <= 2 * history.order.len())?;
            let mut asked: Value = serde_json::from_slice(asked).ok()?;
            parts.extend([serde_json::from_slice(output).ok()?, input(&mut asked)]);
            id = asked[PREVIOUS].take();
        }
        request["input"] = parts.into_iter().rev().flatten().collect();
        serde_json::to_vec(&request).ok()
    };
    spell().map(|body| ask.body = body.into()).is_some()
}

/// The provider's own error for a reply that it does not know, on which clients send everything again.
pub(super) fn forgotten_error() -> Vec<u8> {
    let message = "Sentinel no longer holds the local model's earlier reply. Send the whole conversation.";
    let error = json!({"type": "invalid_request_error", "code": "previous_response_not_found", "param": PREVIOUS, "message": message});
    json!({"type": "error", "status": 400, "error": error}).to_string().into()
}

fn previous(ask: &Ask) -> Option<String> {
    #[derive(Deserialize)]
    struct Leaning {
        previous_response_id: String,
    }
    (ask.call.dialect == Dialect::Responses).then(|| memchr::memmem::find(&ask.body, PREVIOUS.as_bytes()))??;
    serde_json::from_slice(&ask.body).ok().map(|leaning: Leaning| leaning.previous_response_id)
}

fn input(request: &mut Value) -> Vec<Value> {
    match request.get_mut("input").map(Value::take) {
        Some(Value::Array(items)) => items,
        Some(text @ Value::String(_)) => vec![json!({"role": "user", "content": text})],
        _ => Vec::new(),
    }
}

/// Remembers a reply, if `output` holds a copy of it and the local model may come to need it. `output` is whole events,
/// whole messages or a whole reply.
pub(super) fn remember(ask: &Ask, output: &[u8]) {
    #[derive(Deserialize)]
    struct Streamed {
        response: Finished,
    }
    if ask.call.dialect != Dialect::Responses || ask.local_model().is_none() {
        return;
    }
    let lines = output.split(|&byte| byte == b'\n').map(|line| line.strip_prefix(b"data:").unwrap_or(line));
    let events = lines.filter(|line| memchr::memmem::find(line, b"\"output\"").is_some());
    let streamed = events.filter_map(|event| serde_json::from_slice(event).ok()).map(|event: Streamed| event.response);
    for reply in streamed.chain(serde_json::from_slice(output).ok()) {
        ask.link.group.agent.private.history.lock().insert(reply, ask.body.clone());
    }
}

impl History {
    fn insert(&mut self, reply: Finished, request: Bytes) {
        let size = |(request, output): &(Bytes, Bytes)| request.len() + output.len();
        let exchange = (request, Bytes::copy_from_slice(reply.output.get().as_bytes()));
        self.size += size(&exchange);
        match self.exchanges.insert(reply.id.clone(), exchange) {
            Some(earlier) => self.size -= size(&earlier),
            None => self.order.push_back(reply.id),
        }
        while self.size > MEMORY_LIMIT
            && let Some(oldest) = self.order.pop_front()
        {
            self.size -= self.exchanges.remove(&oldest).as_ref().map_or(0, size);
        }
    }
}
