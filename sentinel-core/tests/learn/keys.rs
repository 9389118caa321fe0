//! Keys come from `ssh-keygen` and `openssl`, so that their layouts are the real ones.

use std::process::Command;

use data_encoding::BASE64;
use sentinel_core::secret::{Shape, Tier};

use crate::{learn, random, secret, values};

/// Runs a script that writes the files `key` and `key.pub`, and returns them.
fn generate(script: &str) -> (String, String) {
    let script =
        format!("set -e; d=$(mktemp -d); trap 'rm -r $d' EXIT; cd $d; {script}; cat key; echo @@; cat key.pub");
    let output = Command::new("sh").args(["-c", &script]).output().unwrap();
    assert!(output.status.success(), "ssh-keygen and openssl are needed: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.split_once("@@\n").map(|(key, public)| (key.into(), public.into())).unwrap()
}

fn body(pem: &str) -> String {
    pem.lines().filter(|line| !line.starts_with("-----")).collect::<Vec<_>>().join("\n")
}

#[test]
fn only_the_private_numbers_of_a_key_count() {
    let ssh = |options| format!("ssh-keygen -q -N '' -f key {options}");
    let openssl = |make| format!("openssl {make} -out key; openssl req -x509 -key key -subj /CN=test -out key.pub");
    let cases = [
        (ssh("-t ed25519"), 32),
        (ssh("-t ecdsa"), 32),
        (ssh("-t rsa -b 1024"), 320),
        (ssh("-t rsa -b 1024 -m PEM"), 448),
        (ssh("-t ecdsa -m PEM"), 32),
        (openssl("genpkey -algorithm ed25519"), 32),
        (openssl("genpkey -algorithm rsa -pkeyopt rsa_keygen_bits:1024"), 448),
        (openssl("genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256"), 32),
    ];
    for (script, private_bytes) in cases {
        let (key, public) = generate(&script);
        let (learned, body) = (learn(".ssh/id_rsa", &key), body(&key));
        let found = secret(&learned, &body);
        let Shape::Token { public: ranges } = &found.shape else { panic!("{script}") };
        let is_private = |at: &usize| !ranges.iter().any(|range| range.contains(at));
        let private: String = body
            .char_indices()
            .filter(|(at, letter)| is_private(at) && *letter != '\n')
            .map(|(_, letter)| letter)
            .collect();
        assert!(
            (private_bytes - 3..private_bytes + 24).contains(&(private.len() * 3 / 4)),
            "{script}: {}",
            private.len()
        );
        assert_eq!((found.tier, learned.secrets.len()), (Tier::S3, 1));

        // At any alignment, no eight bytes of the private part are in the public file.
        let encoded = if public.starts_with("-----") {
            self::body(&public).replace('\n', "")
        } else {
            public.split(' ').nth(1).unwrap().into()
        };
        let public_bytes = BASE64.decode(encoded.as_bytes()).unwrap();
        for shift in 0..3 {
            let text = BASE64.encode(&public_bytes[shift..]);
            assert!((0..private.len() - 11).all(|at| !text.contains(&private[at..at + 11])), "{script}");
        }
        assert_eq!(values(&learn("tls.pem", &public)), [""; 0]);
        assert_eq!(values(&learn("/run/secrets/public", &public)), [""; 0]);
    }
}

#[test]
fn a_key_is_one_value_wherever_it_is_kept() {
    let body = format!("{}\n{}=", random(1, 64), random(2, 43));
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----");
    let escaped = pem.replace('\n', "\\n");
    let files = [
        (".env", format!("SIGNING_KEY=\"{pem}\"\nMODE=production")),
        (".env", format!("SIGNING_KEY={pem}\nMODE=production")),
        (".env", format!("BLOB='{escaped}'")),
        (".env", format!("SIGNING_KEY=\"{}\"", pem.replace('\n', " "))),
        ("credentials.json", format!(r#"{{"private_key_id": "9f8a7b6c5d4e3f21", "private_key": "{escaped}"}}"#)),
        (".kube/config", format!("users:\n- name: a\n  user:\n    client-key-data: {}", BASE64.encode(pem.as_bytes()))),
        (
            ".ssh/deploy",
            pem.replacen('\n', "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n", 1).replace('\n', "\r\n"),
        ),
        ("tls.key", pem.replace("-----END PRIVATE KEY-----", "")),
        ("/run/secrets/key", pem.clone()),
    ];
    for (path, text) in files {
        let learned = learn(path, &text);
        assert_eq!(values(&learned), [&*body], "{text}");
        assert_eq!(
            (&learned.secrets[0].shape, learned.secrets[0].tier),
            (&Shape::Token { public: Vec::new() }, Tier::S3)
        );
    }
}

#[test]
fn a_slide_deck_is_no_key() {
    assert_eq!(learn("talk.key", b"PK\x03\x04\0\0\xff slides"), Default::default());
}
