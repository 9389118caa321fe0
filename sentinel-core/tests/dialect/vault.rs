//! A stand-in for the matcher and the vault.

use std::collections::HashMap;
use std::ops::Range;

use sentinel_core::dialect::{self, Dialect, Originals};
use sentinel_core::placeholder::{Kind, Placeholder};
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Vault {
    pub(crate) originals: HashMap<Placeholder, Vec<u8>>,
    pub(crate) request: Vec<u8>,
}

impl Vault {
    pub(crate) fn add(&mut self, kind: Kind, text: impl AsRef<[u8]>) -> Placeholder {
        let placeholder = Placeholder::of(&[1; 32], kind, text.as_ref());
        self.originals.insert(placeholder, text.as_ref().to_vec());
        placeholder
    }

    pub(crate) fn secret(&mut self, text: &str) -> String {
        self.add(Kind::Secret, text).to_string()
    }

    pub(crate) fn redact_spans(&mut self, dialect: Dialect, body: &str, spans: &[Range<usize>]) -> String {
        let redacted = dialect::redact(dialect, body.as_bytes(), spans, &mut |_, text| self.add(Kind::Secret, text));
        String::from_utf8(redacted.expect("valid JSON")).expect("whole characters")
    }

    /// Redacts `value`, which stands under `levels` of JSON escapes.
    pub(crate) fn redact(&mut self, dialect: Dialect, body: &Value, value: &str, levels: usize) -> Value {
        let (body, written) = (body.to_string(), escaped(value, levels));
        let spans: Vec<_> = body.match_indices(&written).map(|(at, found)| at..at + found.len()).collect();
        assert!(!spans.is_empty(), "{written} is not in {body}");
        parse(&self.redact_spans(dialect, &body, &spans))
    }
}

impl Originals for Vault {
    fn original(&self, placeholder: Placeholder) -> Option<Vec<u8>> {
        self.originals.get(&placeholder).cloned()
    }

    fn is_verbatim(&self, word: &[u8]) -> bool {
        dialect::stood_in(&self.request, word)
    }
}

pub(crate) fn escaped(text: &str, levels: usize) -> String {
    (0..levels).fold(text.to_owned(), |text, _| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    })
}

pub(crate) fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|fault| panic!("{fault}: {json}"))
}

/// A value full of what JSON and shells treat specially.
pub(crate) fn awkward(random: &mut fastrand::Rng) -> String {
    const PIECES: [&str; 30] = [
        "\"",
        "\"",
        "'",
        "'",
        "\\",
        "\\",
        "$",
        "`",
        "!",
        " ",
        "\n",
        "\t",
        ";",
        "&",
        "|",
        "*",
        "(",
        ")",
        "{",
        "}",
        ",",
        "#",
        "n",
        "u0041",
        "é",
        "😀",
        "$(echo x)",
        "$HOME",
        "~",
        "7",
    ];
    let mut pieces =
        |most| (0..random.usize(..=most)).map(|_| PIECES[random.usize(..PIECES.len())]).collect::<String>();
    format!("{}Zq{}Xv{}", pieces(2), pieces(4), pieces(2))
}
