//! Prices, caps and routing rules, from their configuration to their result.

use sentinel_core::cost::{Action, Budget, Money, Period, Price, Prices, Rule, Spend, Target, route, with_model};
use sentinel_core::dialect::{Call, Dialect, Usage};
use serde::Deserialize;
use serde_json::json;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Config {
    price: Vec<Price>,
    budget: Budget,
    route: Vec<Rule>,
}

fn config(text: &str) -> Config {
    toml::from_str(text).expect("a valid configuration")
}

fn dollars(amount: f64) -> Money {
    amount.try_into().expect("a valid amount")
}

#[test]
fn a_name_finds_its_price_however_it_is_dressed() {
    let prices = Prices::new([]);
    let forms = [
        ("claude-haiku-4-5", "claude-haiku-4-5-20251001"),
        ("claude-haiku-4-5", "us.anthropic.claude-haiku-4-5-20251001-v1:0"),
        (
            "claude-haiku-4-5",
            "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-haiku-4-5-20251001-v1:0",
        ),
        ("claude-haiku-4-5", "claude-haiku-4-5@20251001"),
        ("claude-haiku-4-5", "Anthropic/Claude-Haiku-4.5"),
        ("gpt-4.1-mini", "openai/gpt-4.1-mini-2025-04-14"),
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("gemini-2.5-flash-lite", "models/gemini-2.5-flash-lite-001"),
    ];
    for (name, dressed) in forms {
        assert!(prices.of(name).is_some(), "{name}");
        assert_eq!(prices.of(dressed), prices.of(name), "{dressed}");
    }
    assert_ne!(prices.of("gpt-5-mini"), prices.of("gpt-5"));
    assert_ne!(prices.of("gpt-4o-2024-05-13"), prices.of("gpt-4o"));
    for unknown in ["gpt-5-unheard-of", "", "é.é-v1", "llama3:8b"] {
        assert_eq!(prices.of(unknown), None, "{unknown}");
    }
}

#[test]
fn no_built_in_row_is_hidden_by_an_earlier_one() {
    let text = include_str!("../../rules/prices.toml");
    let (prices, table) = (Prices::new([]), text.parse::<toml::Table>().unwrap());
    for (price, row) in config(text).price.iter().zip(table["price"].as_array().unwrap()) {
        assert_eq!(prices.of(row["model"].as_str().unwrap()), Some(price));
    }
}

#[test]
fn each_kind_of_token_has_its_rate() {
    let rows = r#"price = [
        { model = "gpt-4o", input = 3, cached_input = 0.3, cache_write = 3.75, output = 15 },
        { model = "own-*-b", input = 0.02, output = 0, long = { above = 10, input = 1, output = 2 } },
    ]"#;
    let prices = Prices::new(config(rows).price);
    let cost = |model: &str, [input, cached_input, cache_write, output]: [u64; 4]| {
        prices.cost(&Usage { model: Some(model.into()), input, cached_input, cache_write, output })
    };
    assert_eq!(cost("gpt-4o", [1000, 10_000, 2000, 500]), Some(dollars(0.021)));
    assert_eq!(cost("own-7-b", [5, 5, 0, 9]), Some(Money::from_nanos(200)));
    assert_eq!(cost("own-7-b", [5, 5, 1, 1]), Some(Money::from_nanos(13_000)));
    assert_eq!(cost("own-7-c", [1; 4]), None);
    assert!(i64::try_from(cost("gpt-4o", [u64::MAX; 4]).unwrap().nanos()).is_ok());
}

#[test]
fn a_cap_acts_once_it_is_reached() {
    let spend = |today, this_month| Spend { today: dollars(today), this_month: dollars(this_month) };
    assert_eq!(config("").budget.verdict(spend(1e6, 1e6)), None);
    let budget = config("budget = { daily = 5, monthly = 50.5, action = 'local' }").budget;
    assert_eq!(budget.verdict(spend(4.999_999, 50.0)), None);
    let overrun = budget.verdict(spend(5.0, 6.0)).unwrap();
    assert_eq!(overrun.action, Action::Local);
    assert_eq!(overrun.to_string(), "The daily budget of $5.00 is used up: $5.00 spent today.");
    assert_eq!(budget.verdict(spend(9.0, 51.0)).unwrap().period, Period::Monthly);
}

#[test]
fn a_bad_setting_is_named() {
    for (text, cause) in [
        ("budget.daily = -1", "from 0 to"),
        ("budget.daily = nan", "from 0 to"),
        ("budget.monthly = inf", "from 0 to"),
        ("budget.weekly = 1", "unknown field `weekly`"),
        ("budget.action = 'stop'", "`warn`, `local`, `block`"),
        ("price = [{ model = 'm', input = -0.1, output = 1 }]", "from 0 to"),
        ("price = [{ model = '', input = 1, output = 1 }]", "cannot be empty"),
        ("route = [{ to = 'cheap' }]", "needs `model`"),
        ("route = [{ to = 'local', max_request_bytes = -1 }]", "invalid value: integer `-1`"),
        ("route = [{ to = 'local', keywords = [''] }]", "empty word"),
        ("route = [{ to = 'local', keyword = 'a' }]", "unknown field `keyword`"),
    ] {
        let error = toml::from_str::<Config>(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn the_first_rule_that_holds_decides() {
    let rules = config(
        r#"route = [
            { keywords = ["Translate", "sum up"], to = "local" },
            { model = "gpt-5*", max_message_chars = 5, tools = false, max_request_bytes = 200, to = "gpt-5-nano" },
        ]"#,
    )
    .route;
    let ask = |dialect, model: &str, text: &str, tools| {
        let messages = json!([{"role": "user", "content": text}, {"role": "tool", "content": "translate this"}]);
        let body = json!({"messages": messages, "tools": tools}).to_string();
        route(&rules, &Call { dialect, stream: false, model: Some(model.into()) }, body.as_bytes())
    };
    let chat = |model, text| ask(Dialect::Chat, model, text, json!([]));
    assert_eq!(chat("gpt-5", "Please TRANSLATE: hi"), Some(&Target::Local));
    assert_eq!(chat("gpt-5", "ééééé"), Some(&Target::Model("gpt-5-nano".into())));
    assert_eq!(chat("gpt-5", "mistranslated"), None);
    assert_eq!(chat("claude", "hi"), None);
    assert_eq!(ask(Dialect::Chat, "gpt-5", "hi", json!([{"type": "web_search"}])), None);
    assert_eq!(ask(Dialect::Chat, "gpt-5", "hi", json!(" ".repeat(200))), None);
    assert_eq!(ask(Dialect::Embeddings, "gpt-5", "translate", json!([])), None);
}

#[test]
fn only_the_name_of_the_model_changes() {
    let body = r#"{ "x": {"model":"a"}, "model" : "a", "n": 1.0 }"#;
    let (path, changed) = with_model("/v1/messages", body.as_bytes(), "b\"").unwrap();
    assert_eq!((&*path, &*changed), ("/v1/messages", &br#"{ "x": {"model":"a"}, "model" : "b\"", "n": 1.0 }"#[..]));
    for (path, expected) in [
        (
            "/v1beta/models/a:streamGenerateContent?alt=sse&k=:",
            "/v1beta/models/b%3A0:streamGenerateContent?alt=sse&k=:",
        ),
        ("/model/us.a-v1:0/converse", "/model/b%3A0/converse"),
        ("/openai/deployments/a/chat/completions?v=1", "/openai/deployments/b%3A0/chat/completions?v=1"),
    ] {
        assert_eq!(with_model(path, b"{}", "b:0"), Some((expected.into(), b"{}".into())));
    }
    assert_eq!(with_model("/v1/messages", b"{}", "b"), None);
}
