//! One value has one placeholder wherever it stands, and restoring it there gives the original bytes.

use sentinel_core::dialect::{Dialect, restore_request};
use sentinel_core::secret::{self, Secret, SecretId, Shape, Tier};
use sentinel_core::taint::{Matcher, Setting};
use serde_json::{Value, json};

use crate::provider::tool_gets;
use crate::vault::{Vault, awkward, escaped, parse};

fn tool_result(content: &str) -> Value {
    json!({"messages": [{"role": "tool", "content": content}]})
}

fn tool_call(arguments: &Value) -> Value {
    json!({"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": arguments.to_string()}}]}]})
}

/// Files that hold `value`, each with the levels of JSON escapes that it has there.
fn files(value: &str) -> [(String, usize); 7] {
    let json = json!({"a": [1, "x\"", value], "k": format!("pre {value}")});
    [
        (format!("A=\"x\"\nPW={value}\nPORT=1\n"), 0),
        (format!("run \"k={value}\" now"), 0),
        (json.to_string(), 1),
        (format!("{json:#}"), 1),
        (format!("{json:#}").lines().zip(1..).map(|(line, number)| format!("{number:4}→{line}\n")).collect(), 1),
        (format!("\"k\": \"{}\",", escaped(value, 1)), 1),
        (json!({"body": json.to_string()}).to_string(), 2),
    ]
}

#[test]
fn a_file_that_is_read_and_written_back_is_unchanged() {
    let mut random = fastrand::Rng::with_seed(6);
    for value in (0..150).map(|_| awkward(&mut random)) {
        let mut vault = Vault::default();
        let placeholder = vault.secret(&value);
        for ((file, levels), (expected, _)) in files(&value).into_iter().zip(files(&placeholder)) {
            let redacted = vault.redact(Dialect::Chat, &tool_result(&file), &value, levels + 1);
            assert_eq!(redacted, tool_result(&expected), "{value:?}");
            assert_eq!(
                restore_request(redacted.to_string().as_bytes(), &vault),
                tool_result(&file).to_string().as_bytes()
            );

            let (asked, written) = (json!({"content": expected}), json!({"content": file}));
            assert_eq!(tool_gets(&asked, &vault).0, written);
            assert_eq!(vault.redact(Dialect::Chat, &tool_call(&written), &value, levels + 2), tool_call(&asked));
        }
        assert_eq!(vault.originals.len(), 1);
    }
}

#[test]
fn a_command_that_comes_back_as_history_is_redacted_and_restored_alike() {
    let mut random = fastrand::Rng::with_seed(7);
    for value in (0..150).map(|_| awkward(&mut random)) {
        for command in ["a P", "a 'x P'", "a \"x P\"", "cat <<E\nx P\nE", "sh -c \"a 'P'\""] {
            let mut vault = Vault::default();
            let placeholder = vault.secret(&value);
            let (ran, outcome) = tool_gets(&json!({"command": command.replace('P', &placeholder)}), &vault);
            let spelling = outcome.respelled.first().map_or(&*value, |(_, it)| str::from_utf8(it.expose()).unwrap());
            let redacted = vault.redact(Dialect::Chat, &tool_call(&ran), spelling, 2).to_string();
            assert!(!redacted.contains("Zq") && !redacted.contains("Xv"), "{redacted}");
            // A quote or backslash at the value's edge can be taken for the command's own.
            if outcome.respelled.is_empty() && value.trim_matches(['\'', '"', '\\']) == value {
                assert!(redacted.contains(&placeholder), "{value:?} in {ran} became {redacted}");
                assert_eq!(restore_request(redacted.as_bytes(), &vault), tool_call(&ran).to_string().as_bytes());
            }
        }
    }
}

#[test]
fn any_spans_leave_valid_json_that_restores_to_the_same() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..3000 {
        let inner =
            json!({awkward(&mut random): [awkward(&mut random), true, json!({"k": awkward(&mut random)}).to_string()]});
        let prose = format!("{0}, \"{0}\"{1}", awkward(&mut random), awkward(&mut random));
        // An escape that JSON does not need comes back as the character that it stands for.
        let prose = prose.replace("u0041", "u");
        let original = json!([{"arguments": inner.to_string()}, inner.to_string(), prose]);
        let body = json!({"": original}).to_string().replace('é', "\\u00e9").replacen('😀', "\\ud83d\\ude00", 1);
        let mut ends: Vec<_> = (0..6).map(|_| random.usize(..=body.len())).collect();
        ends.sort_unstable();
        let spans: Vec<_> = ends.chunks(2).map(|pair| pair[0]..pair[1]).collect();
        let mut vault = Vault::default();
        let redacted = vault.redact_spans(Dialect::Chat, &body, &spans);

        let kept = parse(&redacted)[""].take();
        for json in [kept[0].as_object().unwrap().values().next().unwrap(), &kept[1]] {
            let inner = parse(json.as_str().unwrap());
            assert!(parse(inner.as_object().unwrap().values().next().unwrap()[2].as_str().unwrap()).is_object());
        }
        let outside = |mark| body.match_indices(mark).filter(|(at, _)| !spans.iter().any(|it| it.contains(at))).count();
        assert!(redacted.matches('q').count() <= outside("q") && redacted.matches('v').count() <= outside("v"));
        let restored = String::from_utf8(restore_request(redacted.as_bytes(), &vault)).unwrap();
        assert_eq!(parse(&restored)[""], original, "{redacted}");
    }
}

#[test]
fn the_matcher_finds_a_restored_value_when_it_comes_back() {
    let (mut random, mut leaks) = (fastrand::Rng::with_seed(9), Vec::new());
    for value in (0..100).map(|_| format!("Kp3{}Wm8d", awkward(&mut random))) {
        let mut vault = Vault::default();
        let placeholder = vault.secret(&value);
        let commands = ["a P", "a \"P\"", "cat <<E\nP\nE", r#"a '{"k":"P"}'"#, "sh -c \"a 'P'\""];
        let commands = commands.map(|command| json!({"command": command.replace('P', &placeholder)}));
        for asked in files(&placeholder).into_iter().take(6).map(|(file, _)| json!({"content": file})).chain(commands) {
            let (ran, outcome) = tool_gets(&asked, &vault);
            let mut matcher = Matcher::default();
            let spellings = outcome.respelled.into_iter().map(|(_, spelling)| spelling);
            for (value, id) in spellings.chain([secret::Value::new(&value)]).zip(0..) {
                let shape = Shape::Token { public: Vec::new() };
                matcher.add(
                    SecretId(id),
                    &Secret { value, name: "K".into(), tier: Tier::S2, shape, services: Vec::new() },
                );
            }
            let history = tool_call(&ran).to_string();
            let mut spans: Vec<_> =
                matcher.find(history.as_bytes(), Setting::Json).into_iter().map(|it| it.span).collect();
            spans.dedup_by(|later, earlier| {
                let overlaps = later.start < earlier.end;
                earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
                overlaps
            });
            let redacted = vault.redact_spans(Dialect::Chat, &history, &spans);
            leaks.extend((redacted.contains("Kp3") || redacted.contains("Wm8d")).then_some(redacted));
        }
    }
    assert!(leaks.is_empty(), "{} leaks, such as {}", leaks.len(), leaks[0]);
}
