use std::path::Path;

use sentinel_core::learn::{FILE_LIMIT, Format, read};
use sentinel_core::secret::{SHORTEST_TOKEN, Shape};

use crate::{learn, values};

const FORMATS: [Format; 16] = {
    use Format::*;
    [
        Auto,
        Dotenv,
        Ini,
        Json,
        Yaml,
        Toml,
        Xml,
        Netrc,
        Npmrc,
        Pgpass,
        Urls,
        GitConfig,
        Kubeconfig,
        OpenClaw,
        PrivateKey,
        PossibleKey,
    ]
};

#[test]
fn any_text_gives_sound_secrets() {
    let pieces: Vec<_> =
        "\"|'|`|\\|=|:|: |#| |\n|\n|\r|\0|{|}|[|]|<|>|,|;|$|${|@|/|://|https|é|\u{2028}|\u{a0}|%40|password|API_KEY|\
        export |machine |Bearer |- |-----BEGIN PRIVATE KEY-----|-----END |fake-plum-4417|ghp_|eyJ|.|Zk3Qw8Rt5Yp2Lm9X"
            .split('|')
            .collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1500 {
        let mut bytes: Vec<u8> = (0..rng.usize(0..24)).flat_map(|_| rng.choice(&pieces).unwrap().bytes()).collect();
        bytes.extend((rng.u8(..8) == 0).then_some(0xe9));
        for format in FORMATS {
            for secret in read(format, Path::new("/file"), &bytes).secrets {
                let length = secret.value.expose().len();
                match secret.shape {
                    Shape::Token { public } => {
                        assert!(length >= SHORTEST_TOKEN && public.iter().all(|range| range.end <= length))
                    }
                    _ => assert!(length > 0),
                }
            }
        }
    }
}

#[test]
fn deep_nesting_is_read_line_by_line() {
    for open in ["[", "{\"a\":", "<a>", "a = [", "- "] {
        let text = format!("{}\npassword: \"fake-plum-4417\"", open.repeat(10_000));
        for format in [Format::Json, Format::Yaml, Format::Toml, Format::Xml] {
            let learned = read(format, Path::new("/file"), text.as_bytes());
            assert_eq!(
                (values(&learned), learned.notes.len()),
                (vec!["fake-plum-4417".into()], 1),
                "{open} {format:?}"
            );
        }
    }
}

#[test]
fn variables_cannot_multiply_without_bound() {
    let doubling: String = (1..60).map(|line| format!("KEY{line}=${{KEY{0}}}${{KEY{0}}}\n", line - 1)).collect();
    let learned = learn(".env", format!("KEY0=fake-plum-4417\n{doubling}"));
    assert!(values(&learned).iter().map(String::len).max().is_some_and(|longest| longest < 1024));
}

#[test]
fn damaged_and_oversized_files_are_named() {
    let binary = learn(".env", b"\0\0\x01\nAPI_KEY=fake-plum-4417\0\0");
    assert_eq!(values(&binary), ["fake-plum-4417"]);
    assert!(binary.notes[0].contains("binary"));
    assert!(learn(".env", vec![b'a'; FILE_LIMIT + 1]).notes[0].contains("8 MiB"));
    let latin1 = learn(".env", b"PASSWORD=fake-caf\xe9-4417");
    assert!(latin1.secrets.iter().any(|secret| secret.value.expose() == b"fake-caf\xe9-4417"));
}
