use sentinel_core::learn::{STORE_TABLES, read_store_row};

use crate::{assert_learned, describe, learn, services};

const GATEWAY_FIELDS: &str = "bootstrapToken deviceToken password token";

#[test]
fn the_configuration_gives_only_credentials_each_with_its_service() {
    let config = r#"{
      // apiKey: "fake-old-0000",
      gateway: { port: 18789, auth: { mode: "token", token: "fake-gateway-0001" } },
      agents: { defaults: { model: { primary: "relay/big-model-2026-0102" }, workspace: "~/work" } },
      session: { mainKey: "main-2026-01" },
      secrets: { providers: { vault: { source: "exec", command: "/usr/bin/vault", args: ["kv-2026-read"] } } },
      models: { providers: {
        relay: {
          baseUrl: "http://127.0.0.1:18900/v1", api: "openai-completions", apiKey: 'fake-relay-0002',
          headers: { "X-Tenant-Proof": "fake-header-0003", "X-Title": "My Agent", "anthropic-beta": "caching-2024-07-31" },
          models: [{ id: "big-model-2026-0102", maxTokens: 4096 }],
        },
        mistral: { apiKey: "fake-mistral-0004" },
        ollama: { baseUrl: "http://localhost:11434", apiKey: "ollama-local" },
        a: { baseUrl: "https://a.test", apiKey: "${A_KEY}" },
        b: { baseUrl: "https://b.test", apiKey: { source: "env", provider: "default", id: "B_KEY" } },
      } },
      channels: {
        telegram: { accounts: { work: { botToken: "fake-telegram-0005" } }, allowFrom: ["123456789"] },
        discord: { token: "fake-discord-0006" },
        matrix: { homeserver: "https://matrix.test", accessToken: "fake-matrix-0007" },
      },
      skills: { entries: { notion: { apiKey: "fake-notion-0008" } } },
      plugins: { entries: { brave: { config: { webSearch: { apiKey: "fake-brave-0009" } } } } },
      env: { vars: { GROQ_API_KEY: "fake-groq-0010", CUSTOMER_REF: "fake-opaque-0011", MODE: "production" } },
      mcp: { servers: { docs: { url: "https://mcp.test/mcp", auth: "oauth", headers: { Authorization: "Bearer fake-mcp-0012" } } } },
    }"#;
    let gateway = format!("localhost:18789 plain {GATEWAY_FIELDS}");
    let expected = [
        ("fake-gateway-0001", &*gateway),
        ("fake-relay-0002", "localhost:18900 plain model"),
        ("fake-header-0003", "localhost:18900 plain model"),
        ("fake-mistral-0004", "api.mistral.ai model"),
        ("fake-telegram-0005", "api.telegram.org path secret_token"),
        ("fake-discord-0006", "gateway.discord.gg token"),
        ("fake-matrix-0007", "matrix.test:443"),
        ("fake-notion-0008", "api.notion.com"),
        ("fake-brave-0009", "api.search.brave.com"),
        ("fake-groq-0010", "api.groq.com model"),
        ("fake-opaque-0011", ""),
        ("fake-mcp-0012", "mcp.test:443"),
        ("fake-old-0000", ""),
    ];
    for path in [".openclaw/openclaw.json", "state/openclaw.json.bak.1"] {
        let learned = learn(path, config);
        assert_learned(&learned, &expected);
        assert_eq!(services(&learned, "fake-relay-0002").len(), 1);
        let references: Vec<_> =
            learned.references.iter().map(|(name, to)| format!("{name} {}", describe(to))).collect();
        assert_eq!(references, ["A_KEY a.test:443 model", "B_KEY b.test:443 model"]);
    }
}

#[test]
fn profiles_are_read_from_a_file_or_a_row() {
    let profiles = r#"{"version": 1, "profiles": {
        "openrouter:default": {"type": "api_key", "provider": "openrouter", "key": "fake-key-0001"},
        "openai:me@mail.test": {"type": "oauth", "provider": "openai", "access": "fake-access-0002",
            "refresh": "fake-refresh-0003", "expires": 1767225600000, "accountId": "acct-2026-0102"}}}"#;
    let expected = [
        ("fake-key-0001", "openrouter.ai model"),
        ("fake-access-0002", "chatgpt.com model"),
        ("fake-refresh-0003", "auth.openai.com model refreshToken refresh_token"),
    ];
    assert_learned(&learn(".openclaw/agents/main/agent/auth-profiles.json", profiles), &expected);
    assert_learned(&row("auth_profile_store", &[("store_key", "primary"), ("store_json", profiles)]), &expected);
    assert_learned(
        &row("config_machine_state", &[("state_key", "authProfiles.store"), ("value_json", profiles)]),
        &expected,
    );
}

#[test]
fn stored_secrets_and_device_tokens_keep_their_hosts() {
    let entry = [("name", "CRM"), ("value", "fake-crm-0001"), ("kind", "secret"), ("allowed_hosts", r#"["crm.test"]"#)];
    assert_learned(&row("secret_store_entries", &entry), &[("fake-crm-0001", "crm.test")]);
    assert_learned(&row("secret_store_entries", &[("name", "MODE"), ("value", "production"), ("kind", "env")]), &[]);
    let device = row("device_auth_tokens", &[("device_id", "9f8a7b6c5d4e3f21"), ("token", "fake-device-0002")]);
    assert_learned(&device, &[("fake-device-0002", &format!("localhost plain {GATEWAY_FIELDS}"))]);
}

fn row(table: &str, columns: &[(&str, &str)]) -> sentinel_core::learn::Learned {
    assert!(STORE_TABLES.contains(&table));
    read_store_row(table, &columns.iter().map(|&(name, text)| (name.into(), text.into())).collect::<Vec<_>>())
}
