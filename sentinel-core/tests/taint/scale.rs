//! Many values, long inputs and malformed ones.

use fastrand::Rng;
use sentinel_core::secret::{SecretId, Shape};
use sentinel_core::taint::Setting;

use crate::encodings::{ALL, base64};
use crate::{V, matcher, random, redact, token, tokens};

#[test]
fn values_that_share_most_of_their_bytes_are_told_apart() {
    let mut rng = Rng::with_seed(1);
    let values: Vec<_> = (0..1500)
        .map(|index| match index % 3 {
            0 => format!("{V}{}", random(&mut rng, 12)),
            1 => format!("{V}{index:04}"),
            _ => format!("service-{index:04}-{V}"),
        })
        .collect();
    let matcher = tokens(&values);
    for (id, value) in (0..).zip(&values).step_by(7) {
        for text in [value.clone().into_bytes(), base64(value.as_bytes())] {
            let matches = matcher.find(&text, Setting::Text);
            let found: Vec<_> = matches.iter().map(|found| (found.secret, found.whole)).collect();
            assert_eq!(found, [(SecretId(id), true)], "{value}");
        }
        assert_eq!(redact(&matcher, &value[value.len() - 16..]).replace('#', ""), "");
    }
}

#[test]
fn long_repetitive_input_is_read_to_its_end() {
    let matcher = tokens([V]);
    let units =
        ["\\", "\\n", "%25", "41 ", "4141 ", "0x41", "   a", "a ", "QUFB", "A", "14x\\", "41 41 41\n", &V[..15]];
    for unit in units {
        let text = format!("{}\n\n{V}", unit.repeat(50_000 / unit.len()));
        assert!(redact(&matcher, text).ends_with("\n#"), "{unit}");
    }
}

#[test]
fn damaged_input_gives_sound_spans() {
    let mut rng = Rng::with_seed(2);
    let values =
        [V, "пароль-密码🔑-7Kq2mZx9", "!#$%&()*+,-./:;<=>?@", "a\\nb \"c\" d\ne%41fgh ijklmnop", "", "\0", "é"];
    for _ in 0..3000 {
        let value = values[rng.usize(..values.len())];
        let public = Shape::Token { public: vec![rng.usize(..40)..rng.usize(..40); 2] };
        let shapes = [token(), public, Shape::Prose, Shape::Keyword, Shape::Short { beside: "é".into() }];
        let matcher = matcher([(value, shapes[rng.usize(..shapes.len())].clone())]);
        let mut text = format!("é={value}").into_bytes();
        for _ in 0..2 {
            text = ALL[rng.usize(..ALL.len())].1(&text);
            text.drain(..rng.usize(..3).min(text.len()));
            text.truncate(text.len().saturating_sub(rng.usize(..3)));
            text.insert(rng.usize(..=text.len()), b"\\%\n =\"0x\xc3"[rng.usize(..9)]);
        }
        let matches = matcher.find(&text, [Setting::Text, Setting::Json, Setting::HostName][rng.usize(..3)]);
        assert!(matches.is_sorted_by_key(|found| found.span.start));
        for span in matches.into_iter().map(|found| found.span) {
            assert!(!text[span.clone()].is_empty());
            assert!(str::from_utf8(&text).map_or(true, |text| text.get(span).is_some()));
        }
    }
}
