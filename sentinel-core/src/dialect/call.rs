//! Tells a call to a model from any other request, by its path and the top of its body, on any host.

use percent_encoding::percent_decode_str;

use super::Dialect;
use super::json::skim;

/// A request to a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The shape of the request and of its reply.
    pub dialect: Dialect,
    /// Whether the caller expects the reply as a stream.
    pub stream: bool,
    /// The model that the body or else the path names.
    pub model: Option<String>,
}

impl Call {
    /// Whether [`Call::detect`] could accept this request with some body.
    pub fn may_be(method: &str, path_and_query: &str) -> bool {
        method == "POST" && Endpoint::of(path_and_query).is_some()
    }

    /// The call that this request makes, if it is one. The body is skimmed and not validated.
    pub fn detect(method: &str, path_and_query: &str, body: &[u8]) -> Option<Self> {
        let endpoint = Endpoint::of(path_and_query).filter(|_| method == "POST")?;
        let top = Top::of(body);
        let (dialect, stream) = (endpoint.read)(&top, endpoint.model().unwrap_or_default())?;
        let in_path = || endpoint.model().map(|model| percent_decode_str(model).decode_utf8_lossy().into_owned());
        Some(Self { dialect, stream, model: top.text("model").or_else(in_path) })
    }

    /// The call that one message from the client of a WebSocket at `path_and_query` makes, if it is one.
    pub fn detect_message(path_and_query: &str, message: &[u8]) -> Option<Self> {
        let top = path(path_and_query).ends_with("/responses").then(|| Top::of(message))?;
        let is_call = matches!(top.text("type")?.as_str(), "response.create" | "response.append");
        is_call.then(|| Self { dialect: Dialect::Responses, stream: true, model: top.text("model") })
    }
}

/// Gives the dialect and whether the reply streams, from the body and the model in the path.
type Read = fn(&Top, &str) -> Option<(Dialect, bool)>;

/// The ends of paths, most specific first. Where other kinds of API use the same end, the body must agree.
const ENDPOINTS: &[(&str, Read)] = {
    use Dialect::{Anthropic, Bedrock, Chat, Embeddings, Gemini, Ollama, Responses, TokenCount};
    &[
        ("/chat/completions", |top, _| Some((Chat, top.streams()))),
        ("/completions", |top, _| top.has(&["prompt", "messages"]).then(|| (Chat, top.streams()))),
        ("/responses/compact", |_, _| Some((Responses, false))),
        ("/responses/input_tokens", |_, _| Some((TokenCount, false))),
        ("/v1/responses", |top, _| top.has(&["model", "input", "prompt"]).then(|| (Responses, top.streams()))),
        ("/responses", |top, _| {
            let asks = top.has(&["input", "prompt", "instructions", "previous_response_id", "conversation"]);
            (asks && top.has(&["model"])).then(|| (Responses, top.streams()))
        }),
        ("/messages/count_tokens", |_, _| Some((TokenCount, false))),
        ("/messages", |top, _| {
            (top.has(&["messages"]) && top.has(&["model", "anthropic_version"])).then(|| (Anthropic, top.streams()))
        }),
        ("/embeddings", |top, _| top.has(&["input", "prompt"]).then_some((Embeddings, false))),
        ("/embed", |top, _| top.has(&["model"]).then_some((Embeddings, false))),
        ("/api/chat", |top, _| top.has(&["model"]).then(|| (Ollama, top.flag("stream") != Some(false)))),
        ("/api/generate", |top, _| top.has(&["model"]).then(|| (Ollama, top.flag("stream") != Some(false)))),
        (":generateContent", |_, _| Some((Gemini, false))),
        (":streamGenerateContent", |_, _| Some((Gemini, true))),
        (":countTokens", |_, _| Some((TokenCount, false))),
        (":embedContent", |_, _| Some((Embeddings, false))),
        (":batchEmbedContents", |_, _| Some((Embeddings, false))),
        (":predict", |_, model| model.contains("embed").then_some((Embeddings, false))),
        ("/count-tokens:rawPredict", |_, _| Some((TokenCount, false))),
        (":rawPredict", |top, model| Some((top.hosted(model).unwrap_or(Chat), top.streams()))),
        (":streamRawPredict", |top, model| Some((top.hosted(model).unwrap_or(Chat), top.streams()))),
        ("/converse", |_, model| on_bedrock(model, Bedrock, false)),
        ("/converse-stream", |_, model| on_bedrock(model, Bedrock, true)),
        ("/count-tokens", |_, model| on_bedrock(model, TokenCount, false)),
        ("/invoke", |top, model| on_bedrock(model, top.hosted(model).unwrap_or(Bedrock), false)),
        ("/invoke-with-response-stream", |top, model| on_bedrock(model, top.hosted(model).unwrap_or(Bedrock), true)),
    ]
};

fn on_bedrock(model: &str, dialect: Dialect, stream: bool) -> Option<(Dialect, bool)> {
    (!model.is_empty()).then_some((dialect, stream))
}

struct Endpoint {
    base: String,
    read: Read,
}

impl Endpoint {
    fn of(path_and_query: &str) -> Option<Self> {
        let path = path(path_and_query).replace("%3A", ":").replace("%3a", ":");
        ENDPOINTS.iter().find_map(|&(end, read)| Some(Self { base: path.strip_suffix(end)?.to_owned(), read }))
    }

    fn model(&self) -> Option<&str> {
        ["/model/", "/models/", "/deployments/"].iter().find_map(|lead| Some(self.base.rsplit_once(lead)?.1))
    }
}

fn path(path_and_query: &str) -> &str {
    path_and_query.split_once('?').map_or(path_and_query, |(path, _)| path).trim_end_matches('/')
}

/// The members at the top of a body.
struct Top<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Top<'a> {
    fn of(body: &'a [u8]) -> Self {
        Self(skim::members(body).collect())
    }

    /// The dialect of another vendor's model that Vertex or Bedrock hosts.
    fn hosted(&self, model: &str) -> Option<Dialect> {
        if self.has(&["anthropic_version"]) {
            Some(Dialect::Anthropic)
        } else if model.contains("embed") {
            Some(Dialect::Embeddings)
        } else {
            // Amazon's own models take Converse's messages.
            (self.has(&["messages"]) && !model.contains("amazon.")).then_some(Dialect::Chat)
        }
    }

    fn streams(&self) -> bool {
        self.flag("stream") == Some(true)
    }

    fn has(&self, any_of: &[&str]) -> bool {
        any_of.iter().any(|key| self.raw(key).is_some())
    }

    fn flag(&self, key: &str) -> Option<bool> {
        serde_json::from_slice(self.raw(key)?).ok()
    }

    fn text(&self, key: &str) -> Option<String> {
        serde_json::from_slice(self.raw(key)?).ok()
    }

    fn raw(&self, key: &str) -> Option<&'a [u8]> {
        self.0.iter().rfind(|(found, _)| *found == key.as_bytes()).map(|&(_, value)| value)
    }
}
