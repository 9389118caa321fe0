//! Decoded views, and the way back from them.

use data_encoding::{BASE32, BASE64, HEXLOWER};
use memchr::memmem;
use sentinel_core::decode::{Layer, views};

/// The layer of each view that holds `wanted`, and the text that it came from.
fn origins(text: &str, wanted: &str) -> Vec<(Layer, String)> {
    let mut origins = Vec::new();
    views(text.as_bytes(), |view| {
        if let Some(start) = memmem::find(view.text(), wanted.as_bytes()) {
            let mut span = start..start + wanted.len();
            view.locate([&mut span]);
            origins.push((view.layer(), text[span].to_owned()));
        }
    });
    origins
}

#[test]
fn runs_of_text_are_decoded_wherever_they_start() {
    for (layer, encoding) in [(Layer::Base64, BASE64), (Layer::Base32, BASE32), (Layer::Hex, HEXLOWER)] {
        let run = encoding.encode(b"a line of plain text");
        for before in ["", "x=", "/path/", "/a/path/"] {
            assert_eq!(origins(&format!("{before}{run} end"), "a line of plain text"), [(layer, run.clone())]);
        }
        let run = encoding.encode("строка текста".as_bytes());
        assert_eq!(origins(&run, "строка текста"), [(layer, run.clone())]);
    }
}

#[test]
fn escapes_lead_back_whole() {
    assert_eq!(origins(r"a\ud83d\udd11\n\x41b", "🔑\nA"), [(Layer::Escapes, r"\ud83d\udd11\n\x41".into())]);
    assert_eq!(origins("q=a%2Fb+c&r", "/b c"), [(Layer::Percent, "%2Fb+c".into())]);
}

#[test]
fn media_is_hardly_decoded() {
    let mut rng = fastrand::Rng::with_seed(1);
    let media = BASE64.encode(&(0..300_000).map(|_| rng.u8(..)).collect::<Vec<_>>());
    let mut decoded = 0;
    views(media.as_bytes(), |view| decoded += view.text().len());
    assert!(decoded < media.len() / 20, "{decoded}");
}
