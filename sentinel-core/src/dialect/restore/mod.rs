//! Puts the real values back into a model's reply as it streams.

mod anthropic;
mod bedrock;
mod chat;
mod gemini;
mod lane;
mod ollama;
mod pass;
mod responses;
mod stop;

use data_encoding::BASE64;

use self::pass::{Added, Pass, Progress};
pub(super) use self::stop::STOPPED;
use super::frame::{Event, Framing, Splitter, Writer};
use super::json::{Document, skim, splice};
use super::{Call, Dialect, Error, Usage};
use crate::placeholder::Placeholder;
use crate::secret::Value;

/// What placeholders stand for.
pub trait Originals {
    /// The text that `placeholder` replaced, if it was ever given out.
    fn original(&self, placeholder: Placeholder) -> Option<Vec<u8>>;

    /// Whether `word`, which looks like a placeholder and has no original, is ordinary text that the model was shown.
    /// [`stood_in`](super::stood_in) answers that from the request.
    fn is_verbatim(&self, _word: &[u8]) -> bool {
        false
    }
}

/// What happened to a reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The placeholders that were restored, each once.
    pub restored: Vec<Placeholder>,
    /// How many different invented or damaged placeholders made a tool call fail.
    pub unknown: usize,
    /// The placeholders that made a tool call fail because their values cannot be written safely where they stood.
    pub unquotable: Vec<Placeholder>,
    /// Values whose bytes had to be parted by a shell's escapes, as they were written. The command comes back as
    /// history in that spelling, so it must be tainted too.
    pub respelled: Vec<(Placeholder, Value)>,
    /// The tokens used, if the reply said.
    pub usage: Option<Usage>,
}

/// Restores one successful reply, or the replies on one WebSocket.
pub struct Restorer {
    splitter: Splitter,
    events: Events,
}

impl Restorer {
    /// A restorer for the reply to `call`. For a WebSocket, `framing` does not matter.
    pub fn new(call: &Call, framing: Framing) -> Self {
        let events = Events { call: call.clone(), framing, progress: Progress::default(), wrapped: false, open: false };
        Self { splitter: Splitter::new(framing), events }
    }

    /// Takes the next bytes of the reply, and adds to `out` every event that they complete.
    pub fn push(&mut self, chunk: &[u8], originals: &dyn Originals, out: &mut Vec<u8>) -> Result<(), Error> {
        self.splitter.push(chunk);
        while let Some(event) = self.splitter.next_event()? {
            self.events.forward(&event, originals, out)?;
        }
        Ok(())
    }

    /// Ends the reply, and adds to `out` all that was held back.
    pub fn finish(&mut self, originals: &dyn Originals, out: &mut Vec<u8>) -> Result<(), Error> {
        self.splitter.finish();
        self.push(&[], originals, out)?;
        self.events.flush(originals, out);
        Ok(())
    }

    /// The messages to send in place of one WebSocket message from the provider.
    pub fn message(&mut self, message: &[u8], originals: &dyn Originals) -> Result<Vec<Vec<u8>>, Error> {
        self.events.framing = Framing::Lines;
        let (added, changed) = self.events.restore(message, originals)?;
        Ok(added.into_iter().map(|added| added.data).chain([changed.unwrap_or_else(|| message.to_vec())]).collect())
    }

    /// What has happened so far.
    pub fn outcome(&self) -> Outcome {
        self.events.progress.tally.outcome.clone()
    }

    /// What has happened since this was last called. On a WebSocket, each reply's last message brings its usage.
    pub fn take_outcome(&mut self) -> Outcome {
        std::mem::take(&mut self.events.progress.tally).outcome
    }
}

struct Events {
    call: Call,
    framing: Framing,
    progress: Progress,
    /// Whether events come as base64 inside other events, as from Bedrock's `invoke`.
    wrapped: bool,
    /// Whether the stream broke off in the middle of an event.
    open: bool,
}

impl Events {
    fn forward(&mut self, event: &Event, originals: &dyn Originals, out: &mut Vec<u8>) -> Result<(), Error> {
        let data = event.data();
        let ends = data.trim_ascii() == b"[DONE]" || self.framing == Framing::JsonArray && data.is_empty();
        let (added, changed) = match self.unwrap(&data) {
            _ if ends => (self.progress.close_all(originals), None),
            Some(inner) => {
                let (added, changed) = self.restore(&inner, originals)?;
                (added, changed.as_deref().map(wrap))
            }
            None => self.restore(&data, originals)?,
        };
        self.write(added, out);
        match changed {
            Some(data) => event.rewrite(&data, out),
            None => out.extend_from_slice(event.raw),
        }
        self.open = !event.raw.ends_with(if self.framing == Framing::Sse { b"\n\n" } else { b"\n" });
        Ok(())
    }

    /// The events to add before this one, and its new data if that changes.
    fn restore(&mut self, data: &[u8], originals: &dyn Originals) -> Result<(Vec<Added>, Option<Vec<u8>>), Error> {
        if !skim::starts_container(data) {
            return Ok((Vec::new(), None));
        }
        let document = match Document::skim(data) {
            // The client cannot read it either, and will say so in its own way.
            Err(Error::Malformed(_)) => return Ok((Vec::new(), None)),
            document => document?,
        };
        let mut pass = Pass::new(data, self.framing == Framing::Whole, &mut self.progress, originals);
        let root = document.root();
        for event in root.items().chain(root.is_object().then_some(root)) {
            match self.call.dialect {
                Dialect::Chat => chat::restore(event, &mut pass),
                Dialect::Responses => responses::restore(event, &mut pass),
                Dialect::Anthropic => anthropic::restore(event, &mut pass),
                Dialect::Gemini => gemini::restore(event, &mut pass),
                Dialect::Bedrock => bedrock::restore(event, &mut pass),
                Dialect::Ollama => ollama::restore(event, &mut pass),
                Dialect::Embeddings | Dialect::TokenCount => {}
            }
            Usage::update(&mut pass.progress.tally.outcome.usage, &self.call, event);
        }
        Ok((pass.added, (!pass.edits.is_empty()).then(|| splice(data, pass.edits))))
    }

    fn unwrap(&mut self, data: &[u8]) -> Option<Vec<u8>> {
        let document = (self.framing == Framing::AwsEvents).then(|| Document::skim(data).ok())??;
        let inner = BASE64.decode(&document.root().get("bytes")?.text()?).ok()?;
        self.wrapped = true;
        Some(inner)
    }

    fn flush(&mut self, originals: &dyn Originals, out: &mut Vec<u8>) {
        let added = self.progress.close_all(originals);
        match self.framing {
            Framing::Sse if self.open && !added.is_empty() => out.extend_from_slice(b"\n\n"),
            Framing::Lines if self.open && !added.is_empty() => out.push(b'\n'),
            _ => {}
        }
        self.write(added, out);
    }

    fn write(&self, added: Vec<Added>, out: &mut Vec<u8>) {
        for Added { name, data } in added {
            match self.framing {
                Framing::Whole => {}
                Framing::JsonArray => out.extend([b",", &data[..]].concat()),
                _ if self.wrapped => Writer::new(self.framing).event(Some("chunk"), &wrap(&data), out),
                _ => Writer::new(self.framing).event(name.as_deref(), &data, out),
            }
        }
    }
}

fn wrap(event: &[u8]) -> Vec<u8> {
    format!(r#"{{"bytes":"{}"}}"#, BASE64.encode(event)).into_bytes()
}
