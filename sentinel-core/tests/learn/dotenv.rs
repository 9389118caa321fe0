use sentinel_core::learn::{is_secret_name, read_environment};
use sentinel_core::secret::{Shape, Tier};

use crate::{assert_learned, learn, random, secret, values};

#[test]
fn harmless_settings_are_left_alone() {
    let learned = learn(".env", include_str!("harmless.txt"));
    assert_eq!(values(&learned), [""; 0]);
    assert_eq!(learned.notes, [""; 0]);
}

#[test]
fn each_reading_is_tainted_and_the_usual_one_first() {
    let cases: &[(&str, &[&str])] = &[
        ("A=FakeLeft77#Right88 # note", &["FakeLeft77#Right88", "FakeLeft77"]),
        ("\u{feff}K=\"Fake\\\"Quo\\\\te77\"\r\nHOST=localhost\r\n", &["Fake\"Quo\\te77", "Fake\\\"Quo\\\\te77"]),
        ("export DB_PASS='fake plum 4417'", &["fake plum 4417"]),
        ("api_key = fake-plum-4417   # rotated quarterly", &["fake-plum-4417"]),
        ("API_KEY=fake-plum-4417  \rTOKEN: fake-pear-5528", &["fake-plum-4417", "fake-pear-5528"]),
        ("# OLD_API_KEY=fake-plum-4417", &["fake-plum-4417"]),
        ("API_KEY=\u{201c}fake-plum-4417\u{201d}", &["fake-plum-4417", "\u{201c}fake-plum-4417\u{201d}"]),
        ("not a setting\nCUSTOMER_REF=fake-opaque-zebra-7731", &["fake-opaque-zebra-7731"]),
        ("PASSWORD=fake$$plum4417", &["fake$$plum4417", "fake$plum4417"]),
        ("TAIL=4417\nPASSWORD=fake-plum-${TAIL}", &["fake-plum-${TAIL}", "fake-plum-4417"]),
        ("PASSWORD=${GIVEN:-fake-plum-4417}", &["fake-plum-4417"]),
        ("SECRET=\"fake-plum-4417\nfake-pear-5528\"\nMODE=on", &["fake-plum-4417\nfake-pear-5528"]),
        ("TOKEN=\"fake-plum-4417\nSECRET=fake-pear-5528\nMODE=on\"", &["fake-plum-4417", "fake-pear-5528"]),
        ("PASSWORD=пароль-секрет", &["пароль-секрет"]),
        ("PASSWORD='change the world'", &["change the world"]),
        ("API_KEY fake-plum-4417", &["fake-plum-4417"]),
        ("CONFIG={\"password\": \"fake-plum-4417\", \"mode\": \"fast-2024\"}", &["fake-plum-4417"]),
        ("JAVA_OPTS=-Xmx512m -Ddb.password=fake-plum-4417", &["fake-plum-4417"]),
        ("OTEL_HEADERS=Authorization=Bearer fake-plum-4417", &["fake-plum-4417"]),
    ];
    for (text, expected) in cases {
        let learned = learn(".env", text);
        assert_eq!(values(&learned), *expected, "{text}");
        assert!(learned.secrets.iter().all(|secret| secret.tier == Tier::S3));
    }
}

#[test]
fn random_values_are_tainted_whole_under_any_name() {
    let mut rng = fastrand::Rng::with_seed(1);
    let letters = "abcdefghijklmnopqrstuvwxyz";
    let both = format!("{letters}{}", letters.to_uppercase());
    let alphabets =
        [letters, &both, "0123456789abcdef", &format!("{both}0123456789+/"), &format!("{both}0123456789-_")];
    for alphabet in alphabets {
        for _ in 0..300 {
            let value: String =
                (0..rng.usize(28..64)).map(|_| char::from(*rng.choice(alphabet.as_bytes()).unwrap())).collect();
            for (path, start) in [(".env", "CUSTOMER_REF="), (".env", "# API_KEY="), ("/run/secrets/db", "")] {
                assert_eq!(values(&learn(path, format!("{start}{value}\n"))), [&*value], "{start}");
            }
        }
    }
}

#[test]
fn credentials_go_to_the_server_in_or_beside_them() {
    let hook = random(1, 24);
    let text = format!(
        "DATABASE_URL=postgresql+asyncpg://app:fake%40Url9921@db.test/shop
        CACHE_URL=rediss://:fake/sl@sh-77@127.0.0.1:7000
        FEED=https://feed.test/v1?page=2&api_key=fake-feed-1234
        ALERTS=https://hooks.slack.com/services/T01234567/B01234567/{hook}
        DB_HOST=db.test\nDB_PORT=6432\nDB_PASSWORD=fake-plum-4417
        FOO_BASE_URL=https://foo.test/v1\nFOO_API_KEY=fake-pear-5528
        APP_URL=https://shop.test\nPASSWORD=fake-lime-6639
        SQL=Server=sql.test;User Id=app;Password=fake-date-7740
        DSN=app:fake-kiwi-8851@tcp(my.test:3306)/shop
        BAR_URL=https://*\nBAR_TOKEN=fake-sloe-9962"
    );
    let expected = [
        ("fake%40Url9921", "db.test:5432 plain"),
        ("fake@Url9921", "db.test:5432 plain"),
        ("fake/sl@sh-77", "localhost:7000"),
        ("fake-feed-1234", "feed.test:443"),
        (&hook, "hooks.slack.com:443 path"),
        ("fake-plum-4417", "db.test:6432 plain password"),
        ("fake-pear-5528", "foo.test:443"),
        ("fake-lime-6639", ""),
        ("fake-date-7740", "sql.test plain"),
        ("fake-kiwi-8851", "my.test:3306 plain"),
        ("fake-sloe-9962", ""),
    ];
    assert_learned(&learn(".env", text), &expected);
}

#[test]
fn a_value_that_ordinary_text_has_is_found_only_beside_its_name() {
    let cases = [
        ("DB_PASS=test", "test", "DB_PASS"),
        ("DB_PASS=postgres", "postgres", "DB_PASS"),
        ("DB_PASS=password", "password", "DB_PASS"),
        ("DB_PASS=12345678", "12345678", "DB_PASS"),
        ("DB_USER=acme_shop\nDB_PASS=acme_shop", "acme_shop", "DB_PASS"),
        ("DB_URL=mysql://app:test@db/shop", "test", "app"),
        ("DB_URL=postgres://postgres:postgres@db/shop", "postgres", "DB_URL"),
    ];
    for (text, value, beside) in cases {
        assert_eq!(secret(&learn(".env", text), value).shape, Shape::Short { beside: beside.into() }, "{text}");
    }
}

#[test]
fn only_secret_names_and_url_passwords_count_in_the_environment() {
    let harmless = "PWD OLDPWD SSH_AUTH_SOCK DB_PASSWORD_FILE XAUTHORITY KEYTIMEOUT GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM \
        TERM_SESSION_ID WT_SESSION STARSHIP_SESSION_KEY GPG_KEY SSH_ASKPASS AWS_ACCESS_KEY_ID GNOME_KEYRING_CONTROL MONKEY";
    let secret = "SERVICE_TOKEN PGPASSWORD MYSQL_PWD apiKey SECRET_KEY_BASE GH_PAT API_KEY_2 TOKEN_GITHUB STRIPE_KEY";
    for (names, is_secret) in [(harmless, false), (secret, true)] {
        for name in names.split_whitespace() {
            assert_eq!(is_secret_name(name), is_secret, "{name}");
            assert_eq!(
                read_environment(&[(name.into(), random(2, 32))]).secrets.len(),
                usize::from(is_secret),
                "{name}"
            );
        }
    }
    let proxy = [("HTTPS_PROXY".into(), "http://me:fake-plum-4417@proxy.test:3128".into())];
    assert_learned(&read_environment(&proxy), &[("fake-plum-4417", "proxy.test:3128 plain")]);
}
