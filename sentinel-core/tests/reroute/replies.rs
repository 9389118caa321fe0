//! What the caller hears from the local model.

use sentinel_core::dialect::Dialect::{self, Anthropic, Responses};
use sentinel_core::dialect::frame::MAX_EVENT;
use sentinel_core::dialect::reply::Writer;
use sentinel_core::reroute::{Translator, Written};
use serde_json::{Value, json};

use crate::client::{DIALECTS, KEY, call, parse, says};

const SSE: &str = "text/event-stream";
const END: &str = concat!(
    r#"data: {"choices":[{"delta":{},"finish_reason":"stop"}]}"#,
    "\r\n\r\n",
    r#"data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":4,"prompt_tokens_details":{"cached_tokens":2}}}"#,
    "\n\ndata: [DONE]\n\n",
);

fn delta(delta: &Value) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": delta, "finish_reason": null}]}))
}

fn piece(index: u8, id: &str, name: &str, arguments: &str) -> String {
    delta(&json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
}

fn translate(dialect: Dialect, stream: bool, content_type: &str, chunks: &[&[u8]]) -> (String, Written) {
    let (mut translator, mut out) = (Translator::new(&call(dialect, stream), content_type).expect("text"), Vec::new());
    chunks.iter().for_each(|chunk| translator.push(chunk, &mut out));
    let written = translator.finish(&mut out);
    (String::from_utf8_lossy(&out).into_owned(), written)
}

#[test]
fn a_stream_cut_anywhere_gives_the_same_reply() {
    let stream = [delta(&says("é😀")), piece(0, "a", "ls", "{\"p\":"), piece(0, "", "", "1}"), END.into()].concat();
    let (_, whole) = translate(Anthropic, true, SSE, &[stream.as_bytes()]);
    assert_eq!((&*whole.text, &whole.tool_arguments[..], whole.failed), ("é😀", &["{\"p\":1}".to_owned()][..], false));
    assert_eq!((whole.usage.input, whole.usage.cached_input, whole.usage.output), (7, 2, 4));
    for cut in 0..stream.len() {
        let (_, written) = translate(Anthropic, true, SSE, &<[_; 2]>::from(stream.as_bytes().split_at(cut)));
        assert_eq!(written.mark(&KEY), whole.mark(&KEY), "{cut}");
    }
}

#[test]
fn no_delta_is_held_back() {
    for dialect in DIALECTS {
        let (mut translator, mut out) = (Translator::new(&call(dialect, true), SSE).unwrap(), Vec::new());
        translator.push(delta(&says("first")).as_bytes(), &mut out);
        assert!(String::from_utf8_lossy(&out).contains("first"), "{dialect:?}");
        translator.push(piece(0, "a", "ls", "{\"second").as_bytes(), &mut out);
        let streams_arguments = !matches!(dialect, Dialect::Gemini | Dialect::Ollama);
        assert_eq!(String::from_utf8_lossy(&out).contains("second"), streams_arguments, "{dialect:?}");
    }
}

#[test]
fn the_caller_gets_its_own_form_whichever_the_server_sent() {
    let whole = json!({"choices": [{"message": says("hello")}]}).to_string();
    let (out, _) = translate(Anthropic, true, "application/json", &[whole.as_bytes()]);
    assert!(out.contains(r#""text":"hello""#) && out.ends_with("{\"type\":\"message_stop\"}\n\n"), "{out}");
    let (out, _) = translate(Anthropic, false, SSE, &[delta(&says("hello")).as_bytes(), END.as_bytes()]);
    assert_eq!(serde_json::from_str::<Value>(&out).unwrap()["content"][0]["text"], "hello");
}

#[test]
fn interleaved_and_unnumbered_tool_calls_come_out_whole() {
    let interleaved = [
        piece(0, "a", "x", "{\"n\""),
        piece(1, "b", "y", "{\"n\""),
        piece(0, "", "", ":1}"),
        piece(1, "", "", ":2}"),
        piece(2, "c", "z", ""),
    ];
    let unnumbered = [piece(0, "a", "x", "{\"n\":1}"), piece(0, "b", "y", "{\"n\":2}"), piece(0, "c", "z", "")];
    for stream in [interleaved.concat(), unnumbered.concat()] {
        let (out, _) = translate(Anthropic, false, SSE, &[stream.as_bytes(), END.as_bytes()]);
        let reply: Value = serde_json::from_str(&out).unwrap();
        let calls: Value =
            reply["content"].as_array().unwrap().iter().map(|call| json!([call["name"], call["input"]])).collect();
        assert_eq!(calls, json!([["x", {"n": 1}], ["y", {"n": 2}], ["z", {}]]));
        assert_eq!(reply["stop_reason"], "tool_use");
    }
}

#[test]
fn a_failure_ends_in_readable_text() {
    let begun = delta(&says("Part"));
    let failures = [
        (SSE, begun.clone(), "broke off"),
        (SSE, format!("{begun}data: {{oops\n\n"), "not a chat completion"),
        (SSE, END.into(), "was empty"),
        ("application/json", json!({"error": {"message": "context too small"}}).to_string(), "context too small"),
        ("text/html", "<h1>502</h1>".into(), "The local model failed"),
    ];
    for (dialect, stream) in DIALECTS.into_iter().flat_map(|dialect| [(dialect, false), (dialect, true)]) {
        for (content_type, body, cause) in &failures {
            let (out, written) = translate(dialect, stream, content_type, &[body.as_bytes()]);
            assert!(written.failed && out.contains(cause) && !written.text.contains("Sentinel"), "{dialect:?}: {out}");
            assert!(["stop", "completed", "end_turn"].iter().any(|end| out.to_lowercase().contains(end)), "{out}");
        }
    }
}

#[test]
fn a_tool_call_that_is_cut_short_is_not_offered_as_complete() {
    for arguments in ["", "{\"command\":\"rm -r /tmp"] {
        let stream = piece(0, "a", "exec", arguments);
        let (out, _) = translate(Anthropic, true, SSE, &[stream.as_bytes()]);
        assert!(out.contains(r#""stop_reason":"max_tokens""#), "{out}");
        for dialect in DIALECTS {
            assert!(!translate(dialect, false, SSE, &[stream.as_bytes()]).0.contains("exec"), "{dialect:?}");
        }
    }
}

#[test]
fn a_custom_tool_in_a_namespace_is_called_as_declared() {
    let tools = json!([{"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "patch"}]}]);
    let conversation = parse(Responses, &json!({"input": "go", "tools": tools}).to_string());
    let local: Value = serde_json::from_slice(&conversation.to_local("m")).unwrap();
    let name = local["tools"][0]["function"]["name"].as_str().unwrap();

    let writer = Writer::new(&call(Responses, false)).unwrap();
    let (mut translator, mut out) = (Translator::answering(&conversation, writer, SSE), Vec::new());
    translator.push([&piece(0, "a", name, r#"{"input":"+a\n"}"#), END].concat().as_bytes(), &mut out);
    let written = translator.finish(&mut out);
    let item = &serde_json::from_slice::<Value>(&out).unwrap()["output"][0];
    assert_eq!(
        ["type", "namespace", "name", "input"].map(|key| &item[key]),
        ["custom_tool_call", "files", "patch", "+a\n"]
    );
    assert_eq!(parse(Responses, &json!({"input": [item]}).to_string()).turns()[0].mark(&KEY), written.mark(&KEY));
}

#[test]
fn a_reply_without_end_is_stopped() {
    let (out, written) = translate(Anthropic, true, SSE, &[b": start\n\n", &vec![0; MAX_EVENT]]);
    assert!(written.failed && out.contains("larger than"), "{out}");
}
