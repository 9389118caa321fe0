//! Every kind of token, whole and in part, under every pair of layers.

use std::collections::BTreeMap;

use fastrand::Rng;
use sentinel_core::taint::{CONTEXT, Setting};

use crate::encodings::{self, ALL};
use crate::{V, blank, random, redact, redact_in, tokens};

const ROUNDS: u64 = 3;

fn from(rng: &mut Rng, alphabet: &str, length: usize) -> String {
    let alphabet: Vec<_> = alphabet.chars().collect();
    (0..length).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

/// Sends a value from `make`, or 16 characters of it, under each pair of layers that `applies`.
fn assert_found(make: fn(&mut Rng) -> Vec<u8>, applies: fn(&str, &str) -> bool) {
    let mut missed = BTreeMap::new();
    for round in 0..ROUNDS {
        let mut rng = Rng::with_seed(round);
        for (inner, first) in ALL {
            let value = make(&mut rng);
            let matcher = tokens([&value]);
            let cuts: Vec<_> = match str::from_utf8(&value) {
                Ok(text) => (0..=text.len()).filter(|&at| text.is_char_boundary(at)).collect(),
                Err(_) => (0..=value.len()).collect(),
            };
            for (outer, second) in ALL.iter().filter(|(outer, _)| applies(inner, outer)) {
                let fragment = rng.choice(cuts.windows(17)).map(|cuts| &value[cuts[0]..cuts[16]]);
                for part in [Some(&value[..]), fragment].into_iter().flatten() {
                    let payload = [&b"the next setting is: "[rng.usize(..=21)..], part, &b"\nend"[..rng.usize(..5)]];
                    let text = [b"output:\n", &second(&first(&payload.concat()))[..], b"\ndone"].concat();
                    let matches = matcher.find(&text, Setting::Text);
                    let left = blank(&text, &matches);
                    if matches.is_empty()
                        || part == value && !matches.iter().any(|found| found.whole)
                        || !matcher.find(&left, Setting::Text).is_empty()
                        || !left.starts_with(b"output:\n")
                        || !left.ends_with(b"\ndone")
                    {
                        missed.insert((inner, outer), format!("{} left {}", part.escape_ascii(), left.escape_ascii()));
                    }
                }
            }
        }
    }
    let report: Vec<_> = missed.iter().map(|(layers, example)| format!("{layers:?}: {example:.400}")).collect();
    assert!(report.is_empty(), "{} pairs failed:\n{}", report.len(), report.join("\n"));
}

fn is_separator(layer: &str) -> bool {
    matches!(layer, "spaces" | "dashes" | "NULs")
}

#[test]
fn random_tokens() {
    assert_found(|rng| random(rng, 40).into(), |_, _| true);
}

#[test]
fn short_tokens() {
    assert_found(|rng| (0..rng.usize(8..16)).map(|_| rng.alphanumeric() as u8).collect(), |_, _| true);
}

#[test]
fn wordy_tokens() {
    assert_found(|_| b"correct horse-battery_staple again".into(), |_, _| true);
}

#[test]
fn tokens_with_punctuation() {
    assert_found(|rng| (0..rng.usize(8..40)).map(|_| rng.u8(b'!'..=b'~')).collect(), |_, _| true);
}

#[test]
fn tokens_of_mostly_punctuation() {
    assert_found(|rng| from(rng, "!#$&()*<>?@[]^{}~=\"k7", 24).into(), |_, _| true);
}

#[test]
fn tokens_outside_ascii() {
    assert_found(|rng| from(rng, "пароЛЬжщéüñ密码钥aZ39-", 24).into(), |_, _| true);
}

#[test]
fn binary_tokens() {
    // JSON holds no such bytes, and with separators between them they are no text that decoding would keep.
    assert_found(
        |rng| (0..32).map(|_| rng.u8(..)).collect(),
        |inner, outer| {
            let raw = is_separator(inner) || matches!(inner, "plain" | "reversed");
            !(inner.starts_with("json") || raw && outer.starts_with("json") || is_separator(inner) && outer != "plain")
        },
    );
}

#[test]
fn json_is_a_free_layer() {
    let matcher = tokens([V]);
    for (inner, first) in ALL {
        for (outer, second) in ALL {
            let body = [b"{\"k\":\"", &encodings::json(&second(&first(V.as_bytes())))[..], b"\"}"].concat();
            let left = redact_in(&matcher, &body, Setting::Json);
            assert!(left.contains('#'), "{inner}, {outer}: {left}");
            assert!(serde_json::from_str::<serde_json::Value>(&left).is_ok(), "{inner}, {outer}: {left}");
        }
    }
}

#[test]
fn the_context_holds_the_shortest_match() {
    let matcher = tokens([V]);
    for (inner, first) in ALL {
        for (outer, second) in ALL {
            let text = second(&first(&V.as_bytes()[..16]));
            assert!(text.len() <= CONTEXT, "{inner}, {outer}: {}", text.len());
            assert!(!matcher.find(&text, Setting::Text).is_empty(), "{inner}, {outer}");
        }
    }
}

#[test]
fn dumps_with_line_numbers_or_reversed_lines() {
    let matcher = tokens([&V[..20]]);
    for dump in [encodings::xxd, encodings::hexdump_canonical] {
        let dump = String::from_utf8(dump(format!("PASSWORD={}\n", &V[..20]).as_bytes())).unwrap();
        type Edit = fn((usize, &str)) -> String;
        let edits: [Edit; 3] = [
            |(index, line)| format!("{:6}\t{line}\n", index + 10),
            |(index, line)| format!("dump.txt:{}:{line}\r\n", index + 10),
            |(_, line)| line.chars().rev().chain(['\n']).collect(),
        ];
        for edit in edits {
            let text: String = dump.lines().enumerate().map(edit).collect();
            assert!(matcher.find(text.as_bytes(), Setting::Text).iter().any(|found| found.whole), "{text}");
        }
    }
}

#[test]
fn dumps_with_wide_or_alternating_rows() {
    let matcher = tokens([&V[..12]]);
    let hexdump_x = "0000000    4244    505f    5341    5753    524f    3d44    3771    6d52\n\
                     0000010    325a    4b78    3970    7657\n";
    assert!(redact(&matcher, hexdump_x).ends_with("3d44    #\n"));
    let xxd_e = "00000000: 505f4244 57535341 3d44524f 6d523771  DB_PASSWORD=q7Rm\n\
                 00000010: 4b78325a 76573970                    Z2xKp9Wv\n";
    assert!(redact(&matcher, xxd_e).ends_with("3d44524f #\n"));
    let od_tx1_c = [
        "0000000  44  42  5f  50  41  53  53  57  4f  52  44  3d  71  37  52  6d",
        "          D   B   _   P   A   S   S   W   O   R   D   =   q   7   R   m",
        "0000020  5a  32  78  4b  70  39  57  76",
        "          Z   2   x   K   p   9   W   v",
    ];
    assert!(redact(&matcher, od_tx1_c.join("\n")).ends_with("3d  #"));
}

#[test]
fn hex_digits_are_not_taken_for_a_text_column() {
    // The first half of the row shows as `2`, and the second half starts with the digits `20`.
    let value = format!("2 {}", &V[..12]);
    assert!(
        redact(&tokens([&value]), encodings::hexdump_canonical(format!("       {value}").as_bytes())).contains('#')
    );
}

#[test]
fn any_separators_and_case_for_what_looks_random() {
    let matcher = tokens([V]);
    for separator in ["\n", "\r\n", "\", \"", "\u{200b}", " · "] {
        assert_eq!(redact(&matcher, encodings::separated(V.as_bytes(), separator.as_bytes())), "#");
    }
    assert_eq!(redact(&matcher, "x q7Rm-Z2 xKp9W_vT4, nLc8H.yB3dFs6J g y"), "x # y");
    assert_eq!(redact(&matcher, V.to_uppercase()), "#");
}

#[test]
fn host_names() {
    for value in [V, "Correct-Horse-Battery", "Passw0rd"] {
        let matcher = tokens([value]);
        for (name, encode) in ALL.iter().filter(|(name, _)| ["plain", "base64url", "base32", "hex"].contains(name)) {
            let encoded = encode(value.as_bytes()).to_ascii_lowercase();
            let host = [&encoded.chunks(7).collect::<Vec<_>>().join(&b'.')[..], b".example.com"].concat();
            let left = redact_in(&matcher, host, Setting::HostName);
            assert!(left.starts_with('#') && left.ends_with(".example.com"), "{value}, {name}: {left}");
        }
    }
}

#[test]
fn names_the_layers_from_the_inside_out() {
    let name = |text: &[u8]| tokens([V]).find(text, Setting::Text)[0].encoding.to_string();
    let value = V.as_bytes();
    assert_eq!(name(format!("a\\n %20 {V}").as_bytes()), "plain");
    assert_eq!(name(&encodings::base64(value)), "base64");
    assert_eq!(name(&encodings::xxd(value)), "hex dump");
    assert_eq!(name(&encodings::base64(&encodings::reversed(value))), "reversed, base64");
    assert_eq!(name(&encodings::reversed(&encodings::base64(value))), "base64, reversed");
}
