//! Sentinel's own replies are well-formed in every dialect and form.

use data_encoding::BASE64;
use sentinel_core::dialect::frame::{Framing, Splitter};
use sentinel_core::dialect::reply::{self, Reply};
use sentinel_core::dialect::{Call, Dialect};
use serde_json::Value;

const TEXT: &str = "Stopped: \"é\"\n\ndata: [DONE]\r\n";

fn call(dialect: Dialect, stream: bool) -> Call {
    Call { dialect, stream, model: Some("m".into()) }
}

fn events(call: &Call, reply: &Reply) -> Vec<(String, Value)> {
    let mut splitter = Splitter::new(Framing::of(reply.content_type, call));
    splitter.push(&reply.body);
    splitter.finish();
    let mut events = Vec::new();
    while let Some(event) = splitter.next_event().expect("well framed") {
        if !matches!(&*event.data(), b"" | b"[DONE]") {
            events.push((event.name().unwrap_or_default(), serde_json::from_slice(&event.data()).expect("JSON")));
        }
    }
    events
}

#[test]
fn a_notice_says_its_text_once_and_ends() {
    use Dialect::{Anthropic, Bedrock, Chat, Gemini, Ollama, Responses};
    let gemini = ("/candidates/0/content/parts/0/text", "/candidates/0/finishReason", "STOP");
    let forms = [
        (Chat, false, "", ("/choices/0/message/content", "/choices/0/finish_reason", "stop")),
        (Chat, true, "/v1/chat/completions", ("/choices/0/delta/content", "/choices/0/finish_reason", "stop")),
        (Chat, true, "/v1/completions", ("/choices/0/text", "/choices/0/finish_reason", "stop")),
        (Responses, false, "", ("/output/0/content/0/text", "/status", "completed")),
        (Responses, true, "", ("/delta", "/response/status", "completed")),
        (Anthropic, false, "", ("/content/0/text", "/stop_reason", "end_turn")),
        (Anthropic, true, "", ("/delta/text", "/delta/stop_reason", "end_turn")),
        (Gemini, false, "", gemini),
        (Gemini, true, "/m:streamGenerateContent?key=k&alt=sse", gemini),
        (Gemini, true, "/m:streamGenerateContent", gemini),
        (Bedrock, false, "", ("/output/message/content/0/text", "/stopReason", "end_turn")),
        (Bedrock, true, "", ("/delta/text", "/stopReason", "end_turn")),
        (Ollama, false, "", ("/message/content", "/done_reason", "stop")),
        (Ollama, true, "", ("/message/content", "/done_reason", "stop")),
        (Ollama, true, "/api/generate", ("/response", "/done_reason", "stop")),
    ];
    for (dialect, stream, path, (text_at, end_at, end)) in forms {
        let call = call(dialect, stream);
        let events = events(&call, &reply::notice_at(&call, path, TEXT).unwrap());
        let joined = |at| events.iter().filter_map(|(_, event)| event.pointer(at)?.as_str()).collect::<String>();
        assert_eq!(joined(text_at), TEXT, "{call:?} {path}");
        assert_eq!(joined(end_at).replace("in_progress", ""), end, "{call:?} {path}");
    }
}

#[test]
fn the_path_chooses_the_framing() {
    let gemini = call(Dialect::Gemini, true);
    assert_eq!(reply::notice(&gemini, TEXT).unwrap().content_type, "text/event-stream");
    let array = reply::notice_at(&gemini, "/m:streamGenerateContent", TEXT).unwrap();
    assert!(serde_json::from_slice::<Value>(&array.body).unwrap().is_array());

    let claude = call(Dialect::Anthropic, true);
    let reply = reply::notice_at(&claude, "/model/m/invoke-with-response-stream", TEXT).unwrap();
    let (name, chunk) = &events(&claude, &reply)[2];
    let inner = BASE64.decode(chunk["bytes"].as_str().unwrap().as_bytes()).unwrap();
    assert_eq!(name, "chunk");
    assert_eq!(serde_json::from_slice::<Value>(&inner).unwrap()["delta"]["text"], TEXT);
}

#[test]
fn websocket_messages_are_numbered_events() {
    let messages = reply::notice_messages(&call(Dialect::Responses, true), TEXT).unwrap();
    let events: Vec<Value> = messages.iter().map(|message| serde_json::from_slice(message).unwrap()).collect();
    assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    let last = events.last().unwrap();
    assert_eq!(last["type"], "response.completed");
    assert!(reply::is_own_id(last["response"]["id"].as_str().unwrap()));
}

#[test]
fn a_call_without_text_gets_an_error() {
    for dialect in [Dialect::Embeddings, Dialect::TokenCount] {
        assert_eq!(reply::notice(&call(dialect, false), TEXT), None);
        let error: Value = serde_json::from_slice(&reply::error(&call(dialect, false), TEXT).body).unwrap();
        assert_eq!(error["error"]["message"], TEXT);
    }
}
