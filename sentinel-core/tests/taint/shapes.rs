//! Keys with public parts, short values, keywords and prose.

use fastrand::Rng;
use sentinel_core::secret::Shape;
use sentinel_core::taint::{Matcher, Setting};

use crate::encodings::{self, base64};
use crate::{assert_clean, matcher, random, redact, redact_in};

fn with_public(value: &str, public: std::ops::Range<usize>) -> Matcher {
    matcher([(value, Shape::Token { public: vec![public] })])
}

#[test]
fn a_public_prefix_is_not_enough() {
    let mut rng = Rng::with_seed(1);
    let (header, signature) = (random(&mut rng, 60), random(&mut rng, 43));
    let jwt = format!("{header}.{signature}");
    let matcher = with_public(&jwt, 0..61);
    let other = format!("{header}.{}{}", &signature[..3], random(&mut rng, 40));
    for (name, encode) in encodings::ALL {
        assert!(matcher.find(&encode(other.as_bytes()), Setting::Text).is_empty(), "{name}");
    }
    assert_eq!(redact(&matcher, &jwt), "#");
    assert_eq!(redact(&matcher, &jwt[51..67]), "#");
}

#[test]
fn each_line_of_a_key_counts_and_its_public_half_does_not() {
    let mut rng = Rng::with_seed(2);
    let lines: Vec<_> = [64, 64, 64, 64, 64, 11].into_iter().map(|length| random(&mut rng, length)).collect();
    let key = lines.join("\n") + "=";
    let matcher = with_public(&key, 20..230);
    for line in key.lines() {
        assert_eq!(redact(&matcher, format!("3:{line}\nMore")), "3:#\nMore");
    }
    let public = key[20..230].replace('\n', "");
    assert_clean(&matcher, format!("ssh-rsa AAAA{public} me@host"));
    assert_clean(&matcher, format!("AAAA{}AAAA", &key[20..230]));
    for copy in [key.clone(), key.replace('\n', "\r\n"), key.replace('\n', "\\n"), key.replace('\n', "\n    ")] {
        assert_eq!(redact(&matcher, format!("-----BEGIN\n{copy}\n-----END")), "-----BEGIN\n#\n-----END");
        assert!(matcher.find(copy.as_bytes(), Setting::Text)[0].whole);
    }
}

#[test]
fn a_short_value_counts_beside_its_name() {
    let short = |value, beside: &str| (value, Shape::Short { beside: beside.into() });
    let matcher = matcher([short("test", "DB_PASS"), short("test", "app"), short("x!", "_pw"), short("abc", "")]);
    for text in ["DB_PASS=test", "db_pass: 'test'", "{\"DB_PASS\": \"test\"}", "//app:test@db", "a\\nDB_PASS test"] {
        assert_eq!(redact(&matcher, text), text.replace("test", "#"));
    }
    assert_eq!(redact(&matcher, "_pw=x! redis://:abc@host abc"), "_pw=# redis://:#@host abc");
    assert_eq!(redact(&matcher, "DB_PASS%3Dtest"), "DB_PASS%3D#");
    assert_eq!(redact(&matcher, [b"Basic ", &base64(b"app:test")[..], b"\r\nUser"].concat()), "Basic YXBwO#\r\nUser");
    assert_eq!(redact_in(&matcher, r#""{\"DB_PASS\":\"test\"}""#, Setting::Json), r##""{\"DB_PASS\":\"#\"}""##);
    assert_clean(
        &matcher,
        "test production DB_PASS=testing DB_PASS=test_db DB_PASS=TEST webapp:test DB_PASS\ntest apptest",
    );
}

#[test]
fn a_keyword_is_whole_words_in_any_case() {
    let words = ["Project Bluebird", "Acme", "Żółć", "Straße", "ΟΔΟΣ", "青鸟", "C++", "@jo"];
    let matcher = matcher(words.map(|word| (word, Shape::Keyword)));
    for word in words {
        for word in [word.to_owned(), word.to_lowercase(), word.to_uppercase()] {
            assert_eq!(redact(&matcher, format!("on {word}, yes")), "on #, yes");
            for encode in [base64, encodings::percent, encodings::json, encodings::xxd] {
                assert!(redact(&matcher, encode(format!("on {word}, yes").as_bytes())).contains('#'), "{word}");
            }
        }
    }
    assert_eq!(redact(&matcher, "project\n  bluebird project_bluebird.md 关于青鸟的"), "# #.md 关于#的");
    assert_eq!(redact(&matcher, base64(b"Acme")), "#");
    assert_clean(&matcher, "Project Bluebirds, acmeist, pacme, ac me, emca, żółćmi, C, jo");
    for distance in 100..220 {
        assert_clean(&matcher, format!("pacme{0}\\n{0}acmes", " ".repeat(distance)));
    }
}

const DIARY: &str = "# Notes
==========================================================
We agreed to buy the harbour warehouse in March, provided that the survey finds no rot in the
roof and the seller drops the price by a tenth. Nobody outside the family is to hear of it.
Call the notary on Tuesday morning
Thanks a lot
aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
";

#[test]
fn prose_counts_in_passages_and_whole_lines() {
    let matcher = matcher([(DIARY, Shape::Prose), ("PIN is 4821", Shape::Prose)]);
    assert!(matcher.find(DIARY.as_bytes(), Setting::Text)[0].whole);
    let quoted = "> the survey finds no rot\n> in the roof, and the seller\n> drops the price\nbye";
    assert_eq!(redact(&matcher, quoted), "> #\nbye");
    assert!(redact(&matcher, base64(quoted.as_bytes())).contains('#'));
    assert_eq!(redact(&matcher, "5: Call the notary on Tuesday morning\n"), "5: #\n");
    assert_eq!(redact(&matcher, "My PIN is 4821."), "My #.");
    assert_clean(
        &matcher,
        "We agreed to buy the harbour. Thanks a lot. Recall the notary on Tuesday mornings. PIN is 48210",
    );
    assert_clean(&matcher, format!("# Notes\n{}\n{}\n", "=".repeat(58), "a".repeat(64)));
}

#[test]
fn every_passage_of_a_long_document_is_found() {
    let mut rng = Rng::with_seed(3);
    let words = ["дом", "река", "письмо", "the", "of", "harbour", "price", "family", "survey", "roof", "and", "tenth"];
    let document: Vec<_> = (0..20_000).map(|_| words[rng.usize(..words.len())]).collect();
    let matcher = matcher([(document.join(" "), Shape::Prose)]);
    for _ in 0..200 {
        let start = rng.usize(..document.len() - 24);
        let passage = document[start..start + 24].join("\n");
        assert!(redact(&matcher, &passage).contains('#'), "{passage}");
    }
}
