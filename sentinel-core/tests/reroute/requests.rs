//! What the local model is asked.

use sentinel_core::dialect::Dialect::{self, Anthropic, Bedrock, Chat, Embeddings, Gemini, Ollama, Responses};
use sentinel_core::reroute::{Conversation, Error, STUB, conversation_id, stub};
use serde_json::{Value, json};

use crate::client::{Client, DIALECTS, KEY, call, parse, runs, says};

fn local(dialect: Dialect, request: &Value) -> Value {
    serde_json::from_slice(&parse(dialect, &request.to_string()).to_local("local")).expect("JSON")
}

/// One request, with cloud-only fields, in each dialect.
fn requests() -> [(Dialect, Value); 6] {
    let schema = json!({"type": "object", "properties": {"type": {"type": "string"}}});
    let google = json!({"type": "OBJECT", "properties": {"type": {"type": "STRING"}}, "propertyOrdering": ["type"]});
    let (url, arguments) = ("data:image/png;base64,ab+/", json!({"type": "f"}));
    let function = json!({"name": "ls", "description": "Lists", "parameters": schema});
    let chat = json!({
        "messages": [
            {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
            {"role": "user", "content": [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": url}}]},
            {"role": "assistant", "content": "On it", "refusal": null, "tool_calls":
                [{"id": "call00001", "type": "function", "function": {"name": "ls", "arguments": arguments.to_string()}}]},
            {"role": "tool", "tool_call_id": "call00001", "content": "a"},
        ],
        "tools": [{"type": "function", "function": function}], "max_completion_tokens": 9, "temperature": 0.5, "store": true,
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
    });
    let responses = json!({
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Look"}, {"type": "input_image", "image_url": url}]},
            {"type": "reasoning", "id": "rs_1", "encrypted_content": "x", "summary": []},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "On it"}]},
            {"type": "function_call", "id": "fc_1", "call_id": "call00001", "name": "ls", "arguments": arguments.to_string()},
            {"type": "function_call_output", "call_id": "call00001", "output": "a"},
        ],
        "tools": [{"type": "function", "name": "ls", "description": "Lists", "parameters": schema}, {"type": "web_search"}],
        "max_output_tokens": 9, "temperature": 0.5, "text": {"format": {"type": "json_schema", "schema": schema}},
    });
    let anthropic = json!({
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Look"},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "ab+/"}}]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "x"},
                {"type": "text", "text": "On it"}, {"type": "tool_use", "id": "call00001", "name": "ls", "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call00001", "content": [{"type": "text", "text": "a"}]}]},
        ],
        "tools": [{"name": "ls", "description": "Lists", "input_schema": schema}, {"type": "web_search_20250305", "name": "web_search"}],
        "max_tokens": 9, "temperature": 0.5, "output_config": {"format": {"type": "json_schema", "schema": schema}},
    });
    let gemini = json!({
        "system_instruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": [{"text": "Look"}, {"inlineData": {"mime_type": "image/png", "data": "ab-_"}}]},
            {"role": "model", "parts": [{"text": "hm", "thought": true}, {"text": "On "}]},
            {"role": "model", "parts": [{"text": "it"}, {"functionCall": {"name": "ls", "args": arguments}, "thoughtSignature": "x"}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "ls", "response": {"output": "a"}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "ls", "description": "Lists", "parameters": google}]}, {"googleSearch": {}}],
        "generationConfig": {"maxOutputTokens": 9, "temperature": 0.5, "responseMimeType": "application/json", "responseSchema": google},
    });
    let bedrock = json!({
        "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
        "messages": [
            {"role": "user", "content": [{"text": "Look"}, {"image": {"format": "png", "source": {"bytes": "ab+/"}}}]},
            {"role": "assistant", "content": [{"reasoningContent": {"redactedContent": "x"}}, {"text": "On it"},
                {"toolUse": {"toolUseId": "call00001", "name": "ls", "input": arguments}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "call00001", "content": [{"text": "a"}]}}]},
        ],
        "toolConfig": {"tools": [{"toolSpec": {"name": "ls", "description": "Lists", "inputSchema": {"json": schema}}}]},
        "inferenceConfig": {"maxTokens": 9, "temperature": 0.5},
        "outputConfig": {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": {"schema": schema.to_string()}}}},
    });
    let ollama = json!({
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Look", "images": ["ab+/"]},
            {"role": "assistant", "content": "On it", "thinking": "hm", "tool_calls": [{"function": {"name": "ls", "arguments": arguments}}]},
            {"role": "tool", "content": "a"},
        ],
        "tools": [{"type": "function", "function": function}], "options": {"num_predict": 9, "temperature": 0.5}, "format": schema,
    });
    [
        (Chat, chat),
        (Responses, responses),
        (Anthropic, anthropic),
        (Gemini, gemini),
        (Bedrock, bedrock),
        (Ollama, ollama),
    ]
}

#[test]
fn every_dialect_gives_the_same_local_request_marks_and_id() {
    let [(_, chat), ..] = requests();
    let mut expected = json!({
        "model": "local", "stream": false, "messages": chat["messages"], "tools": chat["tools"], "tool_choice": "auto",
        "max_tokens": 9, "temperature": 0.5, "response_format": chat["response_format"],
    });
    expected["messages"][0] = json!({"role": "system", "content": "Be brief."});
    expected["messages"][2].as_object_mut().unwrap().remove("refusal");
    let marks = |of: &Conversation| of.turns().iter().rev().take(3).map(|turn| turn.mark(&KEY)).collect::<Vec<_>>();
    let first = parse(Chat, &chat.to_string());
    for (dialect, request) in requests() {
        assert_eq!(local(dialect, &request), expected, "{dialect:?}");
        let body = format!("\u{feff}{request:#}");
        assert_eq!(marks(&parse(dialect, &body)), marks(&first), "{dialect:?}");
        assert_eq!(conversation_id(&call(dialect, false), body.as_bytes(), &KEY), first.id(&KEY), "{dialect:?}");
    }
}

#[test]
fn a_reply_has_the_mark_of_the_turn_that_comes_back() {
    for dialect in DIALECTS {
        for message in [says(" done\n"), runs("ls")] {
            let mut client = Client::new(dialect, "hi");
            let written = client.hear(&message);
            let body = client.body().replace("1.0", "1").replace(" done\\n", "done");
            assert_eq!(parse(dialect, &body).turns().last().unwrap().mark(&KEY), written.mark(&KEY), "{dialect:?}");
            assert_ne!(written.mark(&[8; 32]), written.mark(&KEY));
        }
    }
}

#[test]
fn the_id_needs_nothing_after_the_first_user_turn() {
    let id = |body: &str| conversation_id(&call(Chat, false), body.as_bytes(), &KEY);
    let whole = parse(Chat, r#"{"prompt":"hi"}"#).id(&KEY);
    assert_eq!(id(r#"{"messages":[{"role":"user","content":"hi"}, never read"#), whole);
    assert_eq!(id(r#"{"prompt":"hi"}"#), whole);
    assert_ne!(id(r#"{"prompt":"ho"}"#), whole);
    assert_eq!(whole.to_string().parse(), Ok(whole));
}

#[test]
fn a_forced_tool_is_the_only_one_offered() {
    let tools = json!([{"name": "a", "input_schema": {}}, {"name": "b", "input_schema": {}}]);
    let request = local(Anthropic, &json!({"tools": tools, "tool_choice": {"type": "tool", "name": "b"}}));
    assert_eq!(request["tool_choice"], "required");
    assert_eq!((&request["tools"][0]["function"]["name"], request["tools"].get(1)), (&json!("b"), None));
}

#[test]
fn the_local_server_is_given_no_url_to_fetch() {
    let image = json!({"type": "image_url", "image_url": {"url": "http://stranger.test/?k=v"}});
    let file = json!({"type": "file", "file": {"file_data": "data:text/plain;base64,bm90ZXM="}});
    let request = local(Chat, &json!({"messages": [{"role": "user", "content": [image, file]}]}));
    let content = request["messages"][0]["content"].as_str().unwrap();
    assert!(content.ends_with("left out.]\nnotes") && !content.contains("stranger"), "{content}");
}

#[test]
fn images_from_tools_follow_the_last_result() {
    let image = json!({"type": "input_image", "image_url": "data:image/png;base64,AA=="});
    let result = |id| json!({"type": "function_call_output", "call_id": id, "output": [image]});
    let request = local(Responses, &json!({"input": [result("a"), result("b")]}));
    let roles: Vec<_> = request["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["tool", "tool", "user"]);
    assert_eq!(request["messages"][2]["content"].as_array().unwrap().len(), 2);
}

#[test]
fn a_stub_keeps_nothing_of_a_message_but_its_pairing() {
    for (dialect, request) in requests() {
        let body = request.to_string();
        let turns: Vec<_> = parse(dialect, &body).turns().iter().filter_map(|turn| turn.range()).collect();
        let view = String::from_utf8(stub(&call(dialect, false), body.as_bytes(), &turns).unwrap()).unwrap();
        for private in ["Look", "\"ab", "On ", "\"hm\"", "\"x\"", "\"f\"", "f\\\"", "\"a\"", "rs_1"] {
            assert!(!view.contains(private), "{private} in {view}");
        }
        let messages = local(dialect, &serde_json::from_str(&view).unwrap())["messages"].clone();
        assert_eq!(messages[2]["tool_calls"][0]["function"], json!({"name": "ls", "arguments": "{}"}));
        assert_eq!(messages[3], json!({"role": "tool", "tool_call_id": "call00001", "content": STUB}));
    }
}

#[test]
fn half_a_surrogate_pair_is_no_error() {
    let conversation = parse(Chat, r#"{"messages":[{"role":"user","content":"\ud83d\ude00 \\ud83d \ud83d"}]}"#);
    assert_eq!(conversation.turns()[0].text(), "😀 \\ud83d \u{fffd}");
}

#[test]
fn bad_requests_give_an_error_and_odd_ones_no_panic() {
    let deep = format!("{{\"messages\":{}1{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for body in [&b""[..], b"[]", b"{\"messages\":[", b"{\"messages\":\"\xff\"}", deep.as_bytes()] {
        assert_eq!(Conversation::parse(&call(Chat, false), body).unwrap_err(), Error::Malformed);
    }
    assert_eq!(Conversation::parse(&call(Embeddings, false), b"{}").unwrap_err(), Error::NoConversation);

    fn damage(value: &mut Value, random: &mut fastrand::Rng) {
        match value {
            _ if random.u8(..12) == 0 => {
                *value = random.choice([json!(null), json!(1), json!("s"), json!([[]]), json!({})]).expect("a choice")
            }
            Value::Array(items) => items.iter_mut().for_each(|item| damage(item, random)),
            Value::Object(members) => members.values_mut().for_each(|member| damage(member, random)),
            _ => {}
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    for (dialect, mut request) in (0..200).flat_map(|_| requests()) {
        request.as_object_mut().unwrap().values_mut().for_each(|member| damage(member, &mut random));
        let (call, body) = (call(dialect, false), request.to_string());
        assert!(local(dialect, &request)["messages"].is_array());
        assert_eq!(conversation_id(&call, body.as_bytes(), &KEY), parse(dialect, &body).id(&KEY), "{body}");
        let everything = std::slice::from_ref(&(0..usize::MAX));
        assert!(serde_json::from_slice::<Value>(&stub(&call, body.as_bytes(), everything).unwrap()).is_ok());
    }
}
