use std::path::Path;

use sentinel_core::learn::{Clue, FOLDER_REACH, Format, PathRules, PatternError};

#[test]
fn secret_files_are_told_from_their_lookalikes() {
    let rules = PathRules::builtin();
    let cases = [
        ("/app/.env", Some(Format::Dotenv)),
        ("/app/.ENV.Production", Some(Format::Dotenv)),
        ("/home/me/.config/openclaw/gateway.env", Some(Format::Dotenv)),
        ("/app/.env.example", None),
        ("/app/vite.env.d.ts", None),
        ("/app/.env/bin/python", None),
        ("/run/secrets/kubernetes.io/serviceaccount/..2026_01/token", Some(Format::Auto)),
        ("/run/secrets/kubernetes.io/serviceaccount/namespace", None),
        ("/app/run/secrets/db", None),
        ("/home/me/.ssh/id_ed25519", Some(Format::PrivateKey)),
        ("/home/me/.ssh/id_ed25519.pub", None),
        ("/home/me/.ssh/known_hosts", None),
        ("/app/.git/config", Some(Format::GitConfig)),
        ("/app/config", None),
        ("/state/agents/main/agent/openclaw-agent.sqlite", Some(Format::Sqlite)),
        ("/home/me/.openclaw/workspace/MEMORY.md", None),
    ];
    for (path, format) in cases {
        assert_eq!(rules.format_of(Path::new(path)), format, "{path}");
    }
    assert!(rules.skips_folder("node_modules".as_ref()) && !rules.skips_folder(".git".as_ref()));
    assert!(rules.places().iter().all(|place| place.starts_with('/') || place.starts_with("~/")));
}

#[test]
fn the_users_patterns_are_used_or_refused_with_a_reason() {
    let rules = PathRules::with_extra(&["~/vault".into(), "/srv/*/keys/**".into(), "*.Secret".into()]).unwrap();
    for path in ["/home/me/vault", "/home/me/vault/a/b.key", "/srv/shop/keys/a", "/app/db.secret"] {
        assert_eq!(rules.format_of(Path::new(path)), Some(Format::Auto), "{path}");
    }
    assert_eq!(rules.format_of(Path::new("/srv/keys/a")), None);
    assert!(rules.places().contains(&"~/vault".into()));
    for glob in ["*", "**/*.k", "", "/", "~/"] {
        assert_eq!(PathRules::with_extra(&[glob.into()]).err(), Some(PatternError::TooBroad(glob.into())));
    }
    assert!(matches!(PathRules::with_extra(&["*.{a,b}".into()]), Err(PatternError::Unsupported(_))));
}

#[test]
fn every_secret_path_has_a_clue() {
    let extra = ["/srv/*/keys/**".to_owned(), "vault/**/?.k".to_owned()];
    let rules = PathRules::with_extra(&extra).unwrap();
    let clues = rules.clues();
    let table: toml::Table = include_str!("../../../rules/paths.toml").parse().unwrap();
    let patterns = table["files"].as_array().unwrap().iter().flat_map(|row| row["patterns"].as_array().unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    for pattern in patterns.map(|pattern| pattern.as_str().unwrap()).chain(extra.iter().map(String::as_str)) {
        let mut accepted = 0;
        for _ in 0..40 {
            let deep = format!("{}f", "d/".repeat(rng.usize(0..8)));
            let path =
                pattern.replace("**", &deep).replace('*', rng.choice(["x", "Q.1", "a-b"]).unwrap()).replace('?', "z");
            let path = Path::new("/home/me").join(if rng.bool() { path.to_uppercase() } else { path });
            if rules.format_of(&path).is_none() {
                continue;
            }
            accepted += 1;
            let path = path.to_str().unwrap().to_lowercase();
            let mut parts = path.rsplit('/');
            let name = parts.next().unwrap();
            let fits = |clue: &Clue| match clue {
                Clue::Name(text) => name == text,
                Clue::Prefix(text) => text.len() >= 4 && name.starts_with(text),
                Clue::Suffix(text) => text.len() >= 4 && name.ends_with(text),
                Clue::Folder(text) => parts.clone().take(FOLDER_REACH).any(|folder| folder == text),
            };
            assert!(clues.iter().any(fits), "{path}");
        }
        assert!(accepted > 0, "{pattern} matches nothing");
    }
}
