use data_encoding::BASE64;
use sentinel_core::secret::{Shape, Tier};

use crate::{assert_learned, describe, learn, random, secret, values};

const V: &str = "fake-plum-4417";

/// A path, its content with `§` for the one secret, and that secret's service.
const FILES: &[(&str, &str, &str)] = &[
    (".aws/credentials", "[default]\nregion = eu-west-1\naws_access_key_id = FAKE1D0123456789\naws_secret_access_key = §", ""),
    (".aws/credentials", "[default]\naws_session_token=§", "sts.eu-west-1.amazonaws.com"),
    (".netrc", "machine git.test\n  login password\n  password §\n", "git.test password"),
    (".netrc", "default login me password \"§\"", ""),
    (".npmrc", "//packages.test/:_authToken=§\nsave-exact=true", "packages.test"),
    (".npmrc", "@a:registry=http://npm.test:4873/\n//npm.test:4873/:_authToken=\"§\"", "npm.test:4873 plain"),
    (".npmrc", "_authToken=§", "registry.npmjs.org"),
    (".yarnrc.yml", "npmRegistries:\n  //npm.test:\n    npmAuthToken: §", "npm.test"),
    (".pypirc", "[pypi]\nusername = __token__\npassword = §", "upload.pypi.org password"),
    (".pypirc", "[own]\nrepository: https://py.test/\npassword: §", "py.test:443 password"),
    (".git-credentials", "https://deploy:§@github.com\n", "api.github.com"),
    ("app/.git/config", "[user]\n\tsigningkey = 3AA5C34371567BD2\n[remote \"origin\"]\n\turl = https://bot:§@git.test/r", "git.test:443"),
    (".gitconfig", "[url \"https://bot:§@git.test/\"]\n\tinsteadOf = git@git.test:", "git.test:443"),
    (".gitconfig", "[http \"https://git.test/\"]\n\textraheader = Authorization: Bearer §", "git.test:443"),
    (".pgpass", "# hostname:port:database:username:password\nlocalhost:5432:shop:app:§", "localhost:5432 plain password"),
    (".my.cnf", "[client]\nuser=app\npassword=\"§\"\nhost=my.test\nport=3307", "my.test:3307 plain password"),
    (".my.cnf", "[client]\npassword=§", "localhost plain password"),
    (".config/gh/hosts.yml", "github.com:\n  users:\n    me:\n      oauth_token: §\n  git_protocol: https", "api.github.com"),
    (".config/glab-cli/config.yml", "hosts:\n  lab.test:\n    token: §\n    api_protocol: https", "lab.test"),
    (".cargo/credentials.toml", "[registry]\ntoken = \"§\"", "crates.io"),
    (".gem/credentials", "---\n:rubygems_api_key: §", "rubygems.org"),
    (".m2/settings.xml", "<settings><server><id>repo-2024</id><password>§</password></server></settings>", ""),
    (".composer/auth.json", r#"{"github-oauth": {"github.com": "§"}}"#, "api.github.com"),
    (".terraformrc", "credentials \"tf.test\" {\n  token = \"§\"\n}", "tf.test"),
    (".terraform.d/credentials.tfrc.json", r#"{"credentials": {"app.terraform.io": {"token": "§"}}}"#, "app.terraform.io"),
    ("credentials.json", r#"{"type": "authorized_user", "nested": {"refresh_token": "§"}}"#, ""),
    (
        ".config/gcloud/application_default_credentials.json",
        r#"{"client_id": "764086051850-6qr4p6.apps.test", "refresh_token": "§"}"#,
        "oauth2.googleapis.com refreshToken refresh_token",
    ),
    (".azure/msal_token_cache.json", r#"{"AccessToken": {"a": {"secret": "§"}}}"#, "management.azure.com"),
    (".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "§", "scopes": ["user:inference"]}}"#, "api.anthropic.com model"),
    (".codex/auth.json", r#"{"tokens": {"refresh_token": "§"}, "last_refresh": "2026-01-02T03:04:05.678Z"}"#, "auth.openai.com model refreshToken refresh_token"),
    (".mcp.json", r#"{"mcpServers": {"a": {"args": ["-y", "tool@1.2.3", "--token", "§"]}}}"#, ""),
    ("config/secrets.yml", "production:\n  stripe: §\n  mode: live", "api.stripe.com"),
    ("secrets.toml", "# old_password = \"§\"\nmode = \"live\"", ""),
    (
        ".kube/config",
        "clusters:\n- {name: a, cluster: {server: 'https://a.test'}}\n- {name: b, cluster: {server: 'https://b.test:6443'}}
contexts:\n- {name: c, context: {cluster: b, user: developer}}\nusers:\n- name: developer\n  user:\n    token: §",
        "b.test:6443",
    ),
    ("/run/secrets/db", "§\n", ""),
    ("/run/secrets/app", "MODE=production\nDB_PASSWORD=§\n", ""),
    ("/run/secrets/app", "mode: production\ndb:\n  host: db.test\n  password: §\n", "db.test plain password"),
    ("/run/secrets/url", "amqps://app:§@mq.test/shop", "mq.test:5671"),
];

#[test]
fn each_file_gives_its_credential_and_its_service_however_it_was_saved() {
    for (path, template, service) in FILES {
        let text = template.replace('§', V);
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for content in [text.as_bytes(), windows.as_bytes(), &utf16] {
            println!("{path}: {text}");
            let learned = learn(path, content);
            assert_learned(&learned, &[(V, service)]);
            assert_eq!((learned.secrets[0].tier, learned.notes.len()), (Tier::S2, 0));
            assert!(!learned.secrets[0].name.contains(V));
        }
    }
}

#[test]
fn a_malformed_file_still_gives_its_credential() {
    for (path, template, _) in FILES.iter().filter(|(path, ..)| !path.contains("composer") && !path.contains("mcp")) {
        let text = format!("<<<<<<< HEAD\n{}\n]]] \"\n", template.replace('§', V));
        assert!(values(&learn(path, &text)).contains(&V.into()), "{path}: {text}");
    }
    let learned = learn("credentials.json", format!(r#"{{"type": "authorized_user" "token": "{V}"#));
    assert_eq!(values(&learned), [V]);
    assert!(learned.notes[0].contains("not valid JSON"));
}

#[test]
fn logins_in_base64_are_decoded_too() {
    let login = BASE64.encode(format!("app:{V}").as_bytes());
    let docker = learn(".docker/config.json", format!(r#"{{"auths": {{"images.test": {{"auth": "{login}"}}}}}}"#));
    assert_learned(&docker, &[(V, "images.test"), (&login, "images.test")]);
    let password = BASE64.encode(V.as_bytes());
    assert!(values(&learn(".npmrc", format!("//npm.test/:_password={password}"))).contains(&V.into()));
}

#[test]
fn a_variable_is_tied_to_the_service_that_uses_it() {
    let learned = learn(".npmrc", "//packages.test/:_authToken=${NPM_TOKEN}");
    let references: Vec<_> = learned.references.iter().map(|(name, service)| (&**name, describe(service))).collect();
    assert_eq!((references, learned.secrets.len()), (vec![("NPM_TOKEN", "packages.test".into())], 0));
}

#[test]
fn a_mounted_file_is_a_secret_whatever_it_holds() {
    for value in
        ["ZmFrZS1wbHVtLTQ0MTc=", "plum=otter:4417", "correct horse battery", "{fake-4417", "#fake-4417", "[fake-4417]"]
    {
        assert_eq!(values(&learn("/run/secrets/db", format!("{value}\n"))), [value]);
    }
    let bytes = [0x9c, 0, 0xff, 7, 0x81, 0x42, 0xfe, 0x13, 0x37];
    assert_eq!(learn("/run/secrets/db", bytes).secrets[0].value.expose(), bytes);
    let letter = "Dear Sam,\nthe merger closes on Friday, so tell nobody.";
    assert_eq!(secret(&learn("/run/secrets/letter", letter), letter).shape, Shape::Prose);
}

#[test]
fn a_name_never_holds_a_secret() {
    let key = random(3, 32);
    let learned =
        learn("secrets.json", format!(r#"{{"{key}": {{"token": "fake-pear-5528"}}, "{V}": {{"token": "{V}"}}}}"#));
    assert_eq!(learned.secrets.iter().map(|secret| &*secret.name).collect::<Vec<_>>(), ["*.token", "*.token"]);
}
