use sentinel_core::dialect::Dialect;
use sentinel_core::dialect::frame::Framing;
use sentinel_core::placeholder::Kind;
use serde_json::{Value, json};

use crate::provider::{PROVIDERS, Provider, tool_gets};
use crate::vault::{Vault, parse};

const VALUE: &str = "fa\"ke\\pw\n1";
const INVENTED: &str = "SENTINEL_SECRET_0123456789ab";

fn vault() -> (Vault, String, String) {
    let mut vault = Vault::default();
    let (secret, private) = (vault.secret(VALUE), vault.add(Kind::Private, "Zoë").to_string());
    (vault, secret, private)
}

fn cut(text: &str, at: usize) -> [&str; 2] {
    text.split_at(at.min(text.len())).into()
}

#[test]
fn a_placeholder_is_restored_wherever_it_is_cut() {
    let (vault, secret, private) = vault();
    let text = format!("{private} has {secret}. SENT");
    let escaped = secret.replace('S', "\\u0053").replace('_', "\\u005F");
    let arguments = format!(r#"{{"a":"\\{secret}","b":["S{private}{escaped}"]}}"#);
    for provider in PROVIDERS {
        for at in 0..=arguments.len() {
            let (text, arguments, outcome) = provider.answer(&cut(&text, at), &cut(&arguments, at), &vault);
            assert_eq!(text, format!("Zoë has {secret}. SENT"), "{provider:?}");
            assert_eq!(arguments, json!({"a": format!("\\{VALUE}"), "b": [format!("SZoë{VALUE}")]}), "{provider:?}");
            assert_eq!((outcome.restored.len(), outcome.unknown, outcome.respelled.len()), (2, 0, 0));
        }
    }
}

#[test]
fn a_clean_stream_passes_byte_for_byte_and_at_once() {
    for provider in PROVIDERS {
        let stream = provider.stream(&provider.events(&["Sure. ", "Sentinel é"], &[r#"{"a":"#, r#""SENTRY\n"}"#]));
        for chunk in [1, 7, usize::MAX] {
            assert_eq!(provider.restore_bytes(&stream, chunk, &vault().0).0, stream);
        }
    }
    let (mut restorer, mut out) = (PROVIDERS[0].restorer(), Vec::new());
    let event = b": hi\r\ndata:{ \"choices\":[{\"delta\":{\"content\":\"\\u00e9\\ud83d\"},\"p\":NaN}]}\r\n\r\n";
    restorer.push(event, &vault().0, &mut out).unwrap();
    assert_eq!(out, event);
}

#[test]
fn only_a_possible_prefix_is_held_and_a_broken_stream_loses_nothing() {
    let provider = PROVIDERS[0];
    let sent = br#"data: {"choices":[{"delta":{"content":"\ude00 SENTINEL_PRI"}}]}"#;
    let out = String::from_utf8(provider.restore_bytes(sent, 5, &vault().0).0).unwrap();
    let rest = r#"data: {"choices":[{"index":0,"delta":{"content":"SENTINEL_PRI"},"finish_reason":null}]}"#;
    assert_eq!(
        out.split("\n\n").collect::<Vec<_>>(),
        [r#"data: {"choices":[{"delta":{"content":"\ude00 "}}]}"#, rest, ""]
    );
}

#[test]
fn interleaved_choices_and_calls_keep_apart() {
    let (vault, secret, _) = vault();
    let arguments = json!({"k": secret}).to_string();
    let lanes = [(0, 0), (1, 0), (0, 1)];
    let chunk = |(choice, call), piece: char| json!({"choices": [{"index": choice, "delta": {"tool_calls": [{"index": call, "function": {"arguments": piece}}]}}]});
    let events: Vec<_> = arguments.chars().flat_map(|piece| lanes.map(|lane| chunk(lane, piece))).collect();
    let (events, _) = PROVIDERS[0].restore(&events, &vault);
    for lane in 0..lanes.len() {
        let own: Vec<_> = events.iter().skip(lane).step_by(lanes.len()).cloned().collect();
        assert_eq!(parse(&PROVIDERS[0].read(&own).1), json!({"k": VALUE}));
    }
}

#[test]
fn whole_replies_are_restored() {
    let (vault, secret, private) = vault();
    let replies = |text: &str, value: &str| {
        let (input, arguments) = (json!({"k": value}), json!({"k": value}).to_string());
        [
            (
                Dialect::Chat,
                json!({"choices": [{"message": {"content": text, "tool_calls": [{"function": {"arguments": arguments}}, {"custom": {"input": value}}]}}]}),
            ),
            (Dialect::Chat, json!({"choices": [{"text": text}]})),
            (
                Dialect::Responses,
                json!({"output": [{"type": "custom_tool_call", "input": value}, {"type": "apply_patch_call", "operation": {"diff": value}}]}),
            ),
            (
                Dialect::Anthropic,
                json!({"type": "message", "content": [{"type": "text", "text": text}, {"type": "tool_use", "input": input}]}),
            ),
            (
                Dialect::Gemini,
                json!({"response": {"candidates": [{"content": {"parts": [{"functionCall": {"args": input}}, {"text": text}]}}]}}),
            ),
            (
                Dialect::Bedrock,
                json!({"output": {"message": {"content": [{"text": text}, {"toolUse": {"input": input}}]}}}),
            ),
            (Dialect::Ollama, json!({"response": text, "done": true})),
        ]
    };
    for ((dialect, reply), (_, expected)) in replies(&private, &secret).into_iter().zip(replies("Zoë", VALUE)) {
        assert_eq!(Provider(dialect, Framing::Whole).restore(&[reply], &vault).0, [expected]);
    }
}

#[test]
fn thinking_and_hosted_tools_are_left_alone() {
    let (vault, secret, private) = vault();
    let both = format!("{secret} {private}");
    let arguments = json!({"q": both}).to_string();
    let hosted_shell =
        json!({"type": "shell_call", "environment": {"type": "container_reference"}, "action": {"commands": [both]}});
    for (provider, events) in [
        (PROVIDERS[0], vec![json!({"choices": [{"delta": {"reasoning_content": both}}]})]),
        (
            PROVIDERS[1],
            vec![
                json!({"type": "response.reasoning_summary_text.delta", "delta": both}),
                json!({"type": "response.mcp_call_arguments.delta", "delta": arguments}),
                json!({"type": "response.output_item.added", "output_index": 2, "item": hosted_shell}),
                json!({"type": "response.shell_call_command.delta", "output_index": 2, "delta": both}),
                json!({"type": "response.completed", "response": {"output": [hosted_shell, {"type": "mcp_call", "arguments": arguments}]}}),
            ],
        ),
        (
            PROVIDERS[2],
            vec![
                json!({"type": "content_block_delta", "index": 0, "delta": {"thinking": both}}),
                json!({"type": "content_block_start", "index": 1, "content_block": {"type": "server_tool_use", "input": {"q": both}}}),
                json!({"type": "content_block_delta", "index": 1, "delta": {"partial_json": arguments}}),
            ],
        ),
        (
            PROVIDERS[4],
            vec![
                json!({"candidates": [{"content": {"parts": [{"thought": true, "text": both}, {"executableCode": {"code": both}}]}}]}),
            ],
        ),
        (
            PROVIDERS[6],
            vec![
                json!({"contentBlockIndex": 0, "start": {"toolUse": {"type": "server_tool_use"}}}),
                json!({"contentBlockIndex": 0, "delta": {"toolUse": {"input": arguments}}}),
            ],
        ),
    ] {
        assert_eq!(provider.restore(&events, &vault).0, events);
    }
}

#[test]
fn a_damaged_placeholder_fails_its_call_with_a_reason() {
    let (vault, secret, _) = vault();
    for damaged in [INVENTED, &secret[..secret.len() - 3], &secret.to_lowercase(), &secret.to_uppercase()] {
        let arguments =
            json!({"path": ".env", "edit": {"lines": [format!("PW={damaged}\nPORT=1")]}, "later": 1}).to_string();
        for (provider, at) in
            PROVIDERS.into_iter().flat_map(|it| (0..arguments.len()).step_by(5).map(move |at| (it, at)))
        {
            let (text, got, outcome) = provider.answer(&[damaged], &cut(&arguments, at), &vault);
            assert!(got["error"].as_str().unwrap().contains(&format!("{damaged} is not a placeholder")));
            assert_eq!(got, json!({"path": {"stopped": true}, "edit": "stopped", "error": got["error"]}));
            assert_eq!((text.as_str(), outcome.unknown), (damaged, 1));
        }
    }
    assert_eq!(tool_gets(&json!({"env": {INVENTED: 1}}), &vault).0["env"], "stopped");
    for lead in 0..130 {
        let word = format!("{}{INVENTED}{}", "x".repeat(lead), "x".repeat(130));
        assert!(tool_gets(&json!({"a": word}), &vault).0["error"].as_str().unwrap().contains(INVENTED));
    }
    let cut_off = format!(r#"{{"content":"PW={}"#, &secret[..20]);
    assert_eq!(PROVIDERS[2].answer(&[], &[&cut_off], &vault).1["content"], json!({"stopped": true}));
}

#[test]
fn a_stopped_call_keeps_the_type_that_its_provider_demands() {
    let stop = |item: Value| {
        Provider(Dialect::Responses, Framing::Whole).restore(&[json!({"output": [item]})], &vault().0).0[0]["output"][0]
            .take()
    };
    let shell = stop(json!({"type": "shell_call", "action": {"commands": ["true", format!("echo {INVENTED} >.env")]}}));
    let command = shell["action"]["commands"][0].as_str().unwrap();
    let ran = std::process::Command::new("sh").args(["-c", command]).output().unwrap();
    assert!(!ran.status.success() && ran.stderr.starts_with(b"Sentinel stopped"));
    let patch = stop(
        json!({"type": "apply_patch_call", "operation": {"type": "create_file", "path": ".env", "diff": INVENTED}}),
    );
    assert_eq!((&patch["operation"]["type"], &patch["operation"]["diff"]), (&json!("update_file"), &json!("")));
    let custom =
        stop(json!({"type": "custom_tool_call", "input": format!("*** Begin Patch\n+{INVENTED}\n*** End Patch")}));
    assert!(custom["input"].as_str().unwrap().starts_with("Sentinel stopped"));
}

#[test]
fn an_example_that_the_model_was_shown_is_ordinary_text() {
    let arguments = json!({"content": format!("such as {INVENTED}, or SENTINEL_SECRET_KEY")});
    let passes = |messages: Value| {
        let vault = Vault { request: json!({"messages": messages}).to_string().into(), ..Vault::default() };
        tool_gets(&arguments, &vault).0 == arguments
    };
    assert!(passes(json!([{"role": "tool", "content": INVENTED}])));
    assert!(!passes(json!([{"role": "assistant", "content": INVENTED}])));
    let echoed = tool_gets(&arguments, &Vault::default()).0.to_string();
    assert!(!passes(json!([{"role": "tool", "content": format!("bad arguments: {INVENTED} {echoed}")}])));
}

#[test]
fn a_value_that_json_cannot_carry_fails_its_call() {
    let mut vault = Vault::default();
    let placeholder = vault.add(Kind::Secret, b"caf\xe9");
    let (got, outcome) = tool_gets(&json!({"content": placeholder.to_string()}), &vault);
    assert_eq!((&got["content"], outcome.unquotable), (&json!({"stopped": true}), vec![placeholder]));
}

#[test]
fn vertex_partial_arguments_are_restored_or_stopped() {
    let (vault, secret, _) = vault();
    let run = |value: &str| {
        let pieces = [
            ("$.path", "f", false),
            ("$.content", &value[..9], true),
            ("$.content", &value[9..], false),
            ("$.x", "y", false),
        ];
        let events = pieces.map(|(path, piece, more)| {
            let call = json!({"partialArgs": [{"jsonPath": path, "stringValue": piece, "willContinue": more}], "willContinue": true});
            json!({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]})
        });
        let (events, _) = PROVIDERS[4].restore(&events, &vault);
        events
            .iter()
            .map(|it| it["candidates"][0]["content"]["parts"][0]["functionCall"]["partialArgs"].clone())
            .collect::<Vec<_>>()
    };
    let restored = run(&secret);
    assert_eq!([&restored[1][0]["stringValue"], &restored[2][0]["stringValue"]], ["", VALUE]);
    let stopped = run(INVENTED);
    assert_eq!((&stopped[2][0], &stopped[3]), (&json!({"jsonPath": "$.path", "boolValue": false}), &json!([])));
}

#[test]
fn websocket_messages_are_restored() {
    let (vault, secret, private) = vault();
    let (provider, arguments) = (PROVIDERS[1], json!({"k": secret}).to_string());
    let mut restorer = provider.restorer();
    for _ in 0..2 {
        let events = provider.events(&cut(&format!("{private} S"), 5), &cut(&arguments, 12));
        let messages = events.iter().flat_map(|event| restorer.message(event.to_string().as_bytes(), &vault).unwrap());
        let events: Vec<Value> = messages.map(|message| serde_json::from_slice(&message).unwrap()).collect();
        assert_eq!(provider.read(&events), ("Zoë S".into(), json!({"k": VALUE}).to_string()));
        assert_eq!(restorer.take_outcome().restored.len(), 2);
    }
}

#[test]
fn damaged_streams_cause_no_panic() {
    let ((vault, secret, private), mut random) = (vault(), fastrand::Rng::with_seed(5));
    let arguments =
        json!({"command": format!("a \"$(b '{secret}')\" <<E\n{secret} `x` ${{y}}\nE\n{INVENTED}")}).to_string();
    for provider in PROVIDERS.into_iter().filter(|provider| provider.1 != Framing::AwsEvents) {
        let sound = provider.stream(&provider.events(&[&private], &cut(&arguments, 30)));
        for _ in 0..400 {
            let mut stream = sound.clone();
            for _ in 0..3 {
                stream[random.usize(..sound.len())] = random.choice(*b"\"\\{}[],:'$()<`\n\xffu").unwrap();
            }
            assert!(!provider.restore_bytes(&stream, 50, &vault).0.is_empty());
        }
    }
}
