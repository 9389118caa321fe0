use sentinel_core::dialect::Call;
use sentinel_core::dialect::Dialect::*;

#[test]
fn model_calls_are_recognised_under_any_base() {
    let chat = r#"{"messages":[{"content":"\"model\":\"x\" \\","stream":false}], "model" : "m","stream":true}"#;
    let (input, hosted) = (r#"{"model":"m","input":"hi"}"#, r#"{"anthropic_version":"v","messages":[],"stream":true}"#);
    let vertex = "/v1/projects/p/locations/l/publishers";
    for (path, body, dialect, stream, model) in [
        ("/api/v1/chat/completions/", chat, Chat, true, "m"),
        ("/v1/chat/completions", "\u{feff}{\"model\":\"m\",\"messages\":[{\"cut", Chat, false, "m"),
        ("/openai/deployments/d/chat/completions?api-version=1", "{}", Chat, false, "d"),
        ("/v1/completions", r#"{"model":"m","prompt":"hi"}"#, Chat, false, "m"),
        ("/backend-api/codex/responses", input, Responses, false, "m"),
        ("/v1/responses/compact", input, Responses, false, "m"),
        ("/v1/responses/input_tokens", input, TokenCount, false, "m"),
        ("/anthropic/v1/messages?beta=true", chat, Anthropic, true, "m"),
        ("/v1/messages/count_tokens", chat, TokenCount, false, "m"),
        ("/v1/embeddings", input, Embeddings, false, "m"),
        ("/api/embed", input, Embeddings, false, "m"),
        ("/api/chat", r#"{"model":"m","messages":[]}"#, Ollama, true, "m"),
        ("/api/generate", r#"{"model":"m","stream":false}"#, Ollama, false, "m"),
        ("/v1beta/models/g:streamGenerateContent?alt=sse", "{}", Gemini, true, "g"),
        ("/v1beta/models/g%3AgenerateContent", "{}", Gemini, false, "g"),
        (&format!("{vertex}/google/models/text-embedding:predict"), "{}", Embeddings, false, "text-embedding"),
        (&format!("{vertex}/anthropic/models/c@1:streamRawPredict"), hosted, Anthropic, true, "c@1"),
        (&format!("{vertex}/mistralai/models/m:rawPredict"), chat, Chat, true, "m"),
        ("/model/arn%3Aaws%3Ap%2Fc/converse-stream", "{}", Bedrock, true, "arn:aws:p/c"),
        ("/model/anthropic.c/invoke-with-response-stream", hosted, Anthropic, true, "anthropic.c"),
        ("/model/amazon.nova/invoke", r#"{"messages":[]}"#, Bedrock, false, "amazon.nova"),
        ("/model/amazon.titan-embed/invoke", "{}", Embeddings, false, "amazon.titan-embed"),
    ] {
        assert!(Call::may_be("POST", path), "{path}");
        assert_eq!(
            Call::detect("POST", path, body.as_bytes()),
            Some(Call { dialect, stream, model: Some(model.into()) })
        );
        assert_eq!(Call::detect("PUT", path, body.as_bytes()), None);
    }
}

#[test]
fn other_services_are_not_models() {
    for (path, body) in [
        ("/api/v10/channels/1/messages", r#"{"content":"\"model\":1,\"messages\":[]"}"#),
        ("/v21.0/1/messages", r#"{"messaging_product":"whatsapp","text":{"model":"m","messages":[]}}"#),
        ("/v3/mail.test/messages", "model=m&messages=1"),
        ("/v1/messages", r#"{"messages":[{"to":"1"}]}"#),
        ("/forms/1/responses", r#"{"model":"Corolla"}"#),
        ("/functions/f/invoke", "{}"),
        ("/upload?to=/chat/completions", "{}"),
    ] {
        assert_eq!(Call::detect("POST", path, body.as_bytes()), None, "{path}");
    }
}

#[test]
fn a_websocket_message_is_a_call_if_it_creates_a_response() {
    let create = br#"{"type":"response.create","model":"m","input":[]}"#;
    let expected = Call { dialect: Responses, stream: true, model: Some("m".into()) };
    assert_eq!(Call::detect_message("/v1/responses", create), Some(expected));
    assert_eq!(Call::detect_message("/chat", create), None);
    assert_eq!(Call::detect_message("/v1/responses", br#"{"type":"ping"}"#), None);
}

#[test]
fn any_bytes_are_skimmed_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let body: Vec<u8> = (0..random.usize(..16)).map(|_| br#"{{}[]"""\:, 1"#[random.usize(..13)]).collect();
        assert!(Call::detect("POST", "/chat/completions", &[b"{", &body[..]].concat()).is_some());
    }
}
