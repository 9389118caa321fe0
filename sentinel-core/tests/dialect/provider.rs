//! Each provider's stream for a text and then a tool call, and what a client makes of it.

use data_encoding::BASE64;
use sentinel_core::dialect::frame::{Framing, Writer};
use sentinel_core::dialect::{Call, Dialect, Outcome, Restorer};
use serde_json::{Value, json};

use crate::frame::split;
use crate::vault::{Vault, parse};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Provider(pub(crate) Dialect, pub(crate) Framing);

pub(crate) const PROVIDERS: [Provider; 8] = [
    Provider(Dialect::Chat, Framing::Sse),
    Provider(Dialect::Responses, Framing::Sse),
    Provider(Dialect::Anthropic, Framing::Sse),
    Provider(Dialect::Anthropic, Framing::AwsEvents),
    Provider(Dialect::Gemini, Framing::Sse),
    Provider(Dialect::Gemini, Framing::JsonArray),
    Provider(Dialect::Bedrock, Framing::AwsEvents),
    Provider(Dialect::Ollama, Framing::Lines),
];

impl Provider {
    pub(crate) fn events(self, text: &[&str], arguments: &[&str]) -> Vec<Value> {
        let each =
            |pieces: &[&str], event: &dyn Fn(&str) -> Value| pieces.iter().map(|it| event(it)).collect::<Vec<_>>();
        let (whole_text, whole_arguments) = (text.concat(), arguments.concat());
        match self.0 {
            Dialect::Chat => {
                let chunk = |delta, end: Option<&str>| json!({"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": end}]});
                let call = |piece: &str| json!({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]});
                vec![
                    each(text, &|piece| chunk(json!({"content": piece}), None)),
                    each(arguments, &|piece| chunk(call(piece), None)),
                    vec![chunk(json!({}), Some("tool_calls"))],
                ]
            }
            Dialect::Responses => {
                let part = json!({"type": "output_text", "text": whole_text});
                let message = json!({"type": "message", "content": [part]});
                let call = json!({"type": "function_call", "arguments": whole_arguments});
                let delta = |kind, index, piece: &str| json!({"type": format!("response.{kind}.delta"), "output_index": index, "delta": piece});
                vec![
                    each(text, &|piece| delta("output_text", 0, piece)),
                    vec![
                        json!({"type": "response.output_text.done", "output_index": 0, "text": whole_text}),
                        json!({"type": "response.content_part.done", "output_index": 0, "part": part}),
                        json!({"type": "response.output_item.done", "output_index": 0, "item": message}),
                    ],
                    each(arguments, &|piece| delta("function_call_arguments", 1, piece)),
                    vec![
                        json!({"type": "response.function_call_arguments.done", "output_index": 1, "arguments": whole_arguments}),
                        json!({"type": "response.output_item.done", "output_index": 1, "item": call}),
                        json!({"type": "response.completed", "response": {"output": [message, call]}}),
                    ],
                ]
            }
            Dialect::Anthropic => {
                let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
                let delta = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
                let stop = |index| json!({"type": "content_block_stop", "index": index});
                vec![
                    vec![start(0, json!({"type": "text", "text": ""}))],
                    each(text, &|piece| delta(0, json!({"type": "text_delta", "text": piece}))),
                    vec![stop(0), start(1, json!({"type": "tool_use", "input": {}}))],
                    each(arguments, &|piece| delta(1, json!({"type": "input_json_delta", "partial_json": piece}))),
                    vec![stop(1), json!({"type": "message_stop"})],
                ]
            }
            Dialect::Bedrock => vec![
                each(text, &|piece| json!({"contentBlockIndex": 0, "delta": {"text": piece}})),
                vec![json!({"contentBlockIndex": 0}), json!({"contentBlockIndex": 1, "start": {"toolUse": {"name": "t"}}})],
                each(arguments, &|piece| json!({"contentBlockIndex": 1, "delta": {"toolUse": {"input": piece}}})),
                vec![json!({"contentBlockIndex": 1}), json!({"stopReason": "tool_use"})],
            ],
            Dialect::Gemini => {
                let chunk = |part| json!({"candidates": [{"content": {"parts": [part]}}]});
                let call = json!({"functionCall": {"args": parse(&whole_arguments)}});
                vec![each(text, &|piece| chunk(json!({"text": piece}))), vec![chunk(call)]]
            }
            _ => {
                let call = json!({"function": {"arguments": parse(&whole_arguments)}});
                let last = json!({"message": {"content": "", "tool_calls": [call]}, "done": true});
                vec![each(text, &|piece| json!({"message": {"content": piece}, "done": false})), vec![last]]
            }
        }
        .concat()
    }

    pub(crate) fn stream(self, events: &[Value]) -> Vec<u8> {
        let (mut writer, mut stream) = (Writer::new(self.1), Vec::new());
        for event in events {
            let (name, data) = match self {
                Self(Dialect::Anthropic, Framing::AwsEvents) => {
                    (None, json!({"bytes": BASE64.encode(event.to_string().as_bytes())}))
                }
                _ => (event["type"].as_str(), event.clone()),
            };
            writer.event(name, data.to_string().as_bytes(), &mut stream);
        }
        writer.finish(&mut stream);
        stream
    }

    pub(crate) fn restorer(self) -> Restorer {
        Restorer::new(&Call { dialect: self.0, stream: true, model: Some("asked".into()) }, self.1)
    }

    pub(crate) fn restore_bytes(self, stream: &[u8], chunk: usize, vault: &Vault) -> (Vec<u8>, Outcome) {
        let (mut restorer, mut out) = (self.restorer(), Vec::new());
        stream.chunks(chunk).for_each(|chunk| restorer.push(chunk, vault, &mut out).expect("a sound stream"));
        restorer.finish(vault, &mut out).expect("a sound stream");
        (out, restorer.outcome())
    }

    pub(crate) fn restore(self, events: &[Value], vault: &Vault) -> (Vec<Value>, Outcome) {
        let (out, outcome) = self.restore_bytes(&self.stream(events), 61, vault);
        if self.1 == Framing::JsonArray {
            assert!(serde_json::from_slice::<Vec<Value>>(&out).is_ok());
        }
        let unwrap = |event: Value| match event["bytes"].as_str() {
            Some(inner) => serde_json::from_slice(&BASE64.decode(inner.as_bytes()).expect("base64")).expect("JSON"),
            None => event,
        };
        (split(self.1, &out, usize::MAX).iter().map(|(_, data)| unwrap(parse(data))).collect(), outcome)
    }

    /// The text and the arguments that a client ends up with.
    pub(crate) fn read(self, events: &[Value]) -> (String, String) {
        let (mut text, mut arguments) = (String::new(), String::new());
        let piece = |event: &Value, pointers: &[&str]| match pointers.iter().find_map(|it| event.pointer(it)) {
            Some(Value::String(piece)) => piece.clone(),
            other => other.map(Value::to_string).unwrap_or_default(),
        };
        for event in events {
            let more = match event["type"].as_str() {
                Some("response.output_text.delta") => piece(event, &["/delta"]),
                Some("response.function_call_arguments.delta") => {
                    arguments += &piece(event, &["/delta"]);
                    continue;
                }
                _ => piece(
                    event,
                    &[
                        "/choices/0/delta/content",
                        "/delta/text",
                        "/candidates/0/content/parts/0/text",
                        "/message/content",
                    ],
                ),
            };
            assert!(more.is_empty() || arguments.is_empty(), "text came after its block");
            text += &more;
            arguments += &piece(
                event,
                &[
                    "/choices/0/delta/tool_calls/0/function/arguments",
                    "/delta/partial_json",
                    "/delta/toolUse/input",
                    "/candidates/0/content/parts/0/functionCall/args",
                    "/message/tool_calls/0/function/arguments",
                ],
            );
            for copy in ["/text", "/part/text", "/item/content/0/text", "/response/output/0/content/0/text"] {
                assert!(event.pointer(copy).is_none_or(|copy| *copy == text), "{event} disagrees with {text}");
            }
            for copy in ["/arguments", "/item/arguments", "/response/output/1/arguments"] {
                assert!(
                    event.pointer(copy).is_none_or(|copy| *copy == arguments),
                    "{event} disagrees with {arguments}"
                );
            }
        }
        (text, arguments)
    }

    pub(crate) fn answer(self, text: &[&str], arguments: &[&str], vault: &Vault) -> (String, Value, Outcome) {
        let (events, outcome) = self.restore(&self.events(text, arguments), vault);
        let (text, arguments) = self.read(&events);
        (text, parse(&arguments), outcome)
    }
}

/// The arguments that a tool gets when the model streams `arguments` a few characters at a time.
pub(crate) fn tool_gets(arguments: &Value, vault: &Vault) -> (Value, Outcome) {
    let characters: Vec<char> = arguments.to_string().chars().collect();
    let pieces: Vec<String> = characters.chunks(7).map(String::from_iter).collect();
    let (_, arguments, outcome) =
        PROVIDERS[0].answer(&[], &pieces.iter().map(String::as_str).collect::<Vec<_>>(), vault);
    (arguments, outcome)
}
