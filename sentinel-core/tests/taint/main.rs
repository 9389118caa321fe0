//! The taint matcher, from the outside.

mod encodings;
mod false_alarms;
mod layers;
mod scale;
mod shapes;
mod spans;

use fastrand::Rng;
use sentinel_core::secret::{Secret, SecretId, Shape, Tier, Value};
use sentinel_core::taint::{Match, Matcher, Setting};

const V: &str = "q7RmZ2xKp9WvT4nLc8HyB3dFs6Jg";

fn token() -> Shape {
    Shape::Token { public: Vec::new() }
}

fn matcher<T: AsRef<[u8]>>(secrets: impl IntoIterator<Item = (T, Shape)>) -> Matcher {
    let mut matcher = Matcher::default();
    for (id, (value, shape)) in (0..).zip(secrets) {
        let secret = Secret { value: Value::new(value), name: "NAME".into(), tier: Tier::S2, shape, services: vec![] };
        matcher.add(SecretId(id), &secret);
    }
    matcher
}

fn tokens<T: AsRef<[u8]>>(values: impl IntoIterator<Item = T>) -> Matcher {
    matcher(values.into_iter().map(|value| (value, token())))
}

fn random(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| rng.alphanumeric()).collect()
}

/// `text` with `#` for each match.
fn blank(text: &[u8], matches: &[Match]) -> Vec<u8> {
    let (mut out, mut done) = (Vec::new(), 0);
    for found in matches {
        out.extend(&text[done..found.span.start.max(done)]);
        out.push(b'#');
        done = done.max(found.span.end);
    }
    out.extend(&text[done..]);
    out
}

fn redact_in(matcher: &Matcher, text: impl AsRef<[u8]>, setting: Setting) -> String {
    String::from_utf8_lossy(&blank(text.as_ref(), &matcher.find(text.as_ref(), setting))).into()
}

fn redact(matcher: &Matcher, text: impl AsRef<[u8]>) -> String {
    redact_in(matcher, text, Setting::Text)
}

#[track_caller]
fn assert_clean(matcher: &Matcher, text: impl AsRef<[u8]>) {
    assert_eq!(redact(matcher, &text), String::from_utf8_lossy(text.as_ref()));
}
