//! A span covers all of a copy and nothing else.

use fastrand::Rng;
use sentinel_core::secret::SecretId;
use sentinel_core::taint::Setting;

use crate::encodings::{self, ALL};
use crate::{V, assert_clean, random, redact, redact_in, tokens};

#[test]
fn a_plain_value_is_its_span() {
    let mut rng = Rng::with_seed(1);
    let marks = |rng: &mut Rng, length| (0..length).map(|_| rng.char(' '..='~')).collect::<String>();
    for _ in 0..2000 {
        let length = rng.usize(8..40);
        let value = marks(&mut rng, length);
        let text = format!("{} {value} {}", marks(&mut rng, 9), marks(&mut rng, 9));
        let matches = tokens([&value]).find(text.as_bytes(), Setting::Text);
        let [found] = &matches[..] else { panic!("{text}: {matches:?}") };
        assert!(found.span == (10..10 + length) && found.whole && found.encoding.is_plain(), "{text}: {found:?}");
    }
}

#[test]
fn copies_side_by_side_stay_apart() {
    assert_eq!(redact(&tokens([V]), format!("{V}{V} https://bot:{V}@git.test/r")), "## https://bot:#@git.test/r");
}

#[test]
fn a_fragment_has_sixteen_characters() {
    assert_eq!(redact(&tokens([V]), &V[3..19]), "#");
    assert_clean(&tokens([V]), &V[3..18]);
    assert!(!tokens([V]).find(&V.as_bytes()[1..], Setting::Text)[0].whole);
}

#[test]
fn neighbouring_words_are_left() {
    let matcher = tokens(["theq7RmZ2xKp9WvT4nLcandB3dFs6Jg"]);
    assert_eq!(redact(&matcher, "see q7RmZ2xKp9WvT4nLc a lot"), "see # a lot");
    assert_eq!(redact(&matcher, "bathe q7RmZ2xKp9WvT4nLc\nandroid"), "bathe #\nandroid");
    let matcher = tokens(["correct horse battery staple"]);
    assert_eq!(redact(&matcher, "correct horse battery stands"), "# stands");
    assert_eq!(redact(&matcher, "correct horse battery again"), "# again");
}

#[test]
fn no_digit_of_an_encoded_copy_is_left() {
    let mut rng = Rng::with_seed(2);
    for length in 16..60 {
        let value = random(&mut rng, length);
        for (name, encode) in ALL {
            let left = redact(&tokens([&value]), encode(value.as_bytes()));
            let mut words = left.split(|character: char| !character.is_alphanumeric() && character != '=');
            assert!(words.all(|word| ["", "0000000", "00000000"].contains(&word)), "{name}: {left}");
        }
        // The second digit holds bits of both `u` and the value.
        assert_eq!(redact(&tokens([&value]), encodings::base64(format!("u{value}").as_bytes())), "d#");
    }
}

#[test]
fn json_stays_valid_at_both_levels() {
    for value in [V, "Fake\"Quo\\te77", "q7RmZ2xKp9WvT4nL\\", "\"q7RmZ2xKp9WvT4nL\"", "pä🔑sswörd-7Kq", "a\nb7RmZ2xKp9"]
    {
        let wrap = |value: &str| {
            let arguments = serde_json::json!({ "pw": value }).to_string();
            serde_json::json!({ "c": format!("run \"k={value}\" now"), "arguments": arguments }).to_string()
        };
        assert_eq!(redact_in(&tokens([value]), wrap(value), Setting::Json), wrap("#"));
    }
}

#[test]
fn a_fragment_takes_no_half_escape_or_closing_quote() {
    let matcher = tokens(["xnq7RmZ2xKp9WvT4nL\"}c8Hy", "B3dFs6Jg5Ue1YaXo\\zz"]);
    assert_eq!(redact_in(&matcher, r#"{"k":"q7RmZ2xKp9WvT4nL"}"#, Setting::Json), r##"{"k":"#"}"##);
    for text in [r#""a\nq7RmZ2xKp9WvT4nL b""#, r#""B3dFs6Jg5Ue1YaXo\"b""#] {
        let outer = redact_in(&matcher, serde_json::to_string(text).unwrap(), Setting::Json);
        for inner in [redact(&matcher, text), serde_json::from_str(&outer).unwrap()] {
            assert!(serde_json::from_str::<String>(&inner).unwrap().contains('#'), "{inner}");
        }
    }
}

#[test]
fn a_value_pasted_into_json_unescaped_is_found() {
    assert_eq!(redact_in(&tokens([r"Fake\nQuo\te77"]), r#"["Fake\nQuo\te77"]"#, Setting::Json), r##"["#"]"##);
}

#[test]
fn the_longer_reading_wins() {
    let matcher = tokens(["FakeLeft77", "FakeLeft77#Right88"]);
    let found = |text: &str| matcher.find(text.as_bytes(), Setting::Text).iter().map(|m| m.secret).collect::<Vec<_>>();
    assert_eq!(found("A=FakeLeft77#Right88 B=FakeLeft77"), [SecretId(1), SecretId(0)]);
}

#[test]
fn what_follows_changes_nothing_before_it() {
    let mut rng = Rng::with_seed(3);
    let matcher = tokens([V]);
    let (mut text, mut redacted) = (Vec::new(), String::new());
    for _ in 0..40 {
        let (first, second) = (ALL[rng.usize(..ALL.len())].1, ALL[rng.usize(..ALL.len())].1);
        text.extend(second(&first(&V.as_bytes()[rng.usize(..12)..])));
        text.extend(b"\nand so the turn ends.\n");
        let longer = redact(&matcher, &text);
        assert!(longer.starts_with(&redacted), "{redacted}\nbecame\n{longer}");
        redacted = longer;
    }
}

#[test]
fn what_looks_like_an_encoding_nearby_does_not_widen_a_plain_copy() {
    let mut rng = Rng::with_seed(4);
    let signs = [r"70u\\", r"14x\\", "14x0 24x0", "%41%42", r"\\x41", "41 42 43 44 45 46", "a b c d e f g h i", ""];
    for _ in 0..4000 {
        let value = random(&mut rng, 32);
        let value = value + ["", "H73x", "cu07", "1400u"][rng.usize(..4)];
        let value = if rng.bool() { value } else { format!("{value}\n{}", random(&mut rng, 32)) };
        let sign = signs[rng.usize(..signs.len())];
        let body = |value: &str| {
            let (value, inner) = (value.replace('\n', r"\n"), value.replace('\n', r"\\n"));
            let call = format!(r#"{{\"command\": \"printf 'A=1\\nKEY={inner}\\nPORT=4000' > .env\"}}"#);
            format!(r#"[{{"content":"A=1\nKEY={value}\nPORT=3000 {sign}"}},{{"arguments":"{call}"}},{{"tools":[]}}]"#)
        };
        assert_eq!(redact_in(&tokens([&value]), body(&value), Setting::Json), body("#"), "{value}");
    }
}
