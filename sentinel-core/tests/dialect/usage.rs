use sentinel_core::dialect::frame::Framing;
use sentinel_core::dialect::{Dialect, Usage};
use serde_json::json;

use crate::provider::Provider;
use crate::vault::Vault;

#[test]
fn usage_is_read_in_every_dialect_with_cached_input_apart() {
    let details = json!({"cached_tokens": 20, "cache_write_tokens": 3});
    let started = json!({"input_tokens": 10, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 3, "output_tokens": 1});
    for (dialect, events, model, counts) in [
        (
            Dialect::Chat,
            json!([{"usage": null}, {"model": "m", "usage": {"prompt_tokens": 33, "completion_tokens": 4, "prompt_tokens_details": details}}]),
            "m",
            [10, 20, 3, 4],
        ),
        (
            Dialect::Chat,
            json!([{"usage": {"prompt_tokens": 30, "prompt_cache_hit_tokens": 20, "completion_tokens": 1, "total_tokens": 34}}]),
            "asked",
            [10, 20, 0, 4],
        ),
        (
            Dialect::Responses,
            json!([{"response": {"model": "m", "usage": {"input_tokens": 33, "output_tokens": 4, "input_tokens_details": details}}}]),
            "m",
            [10, 20, 3, 4],
        ),
        (
            Dialect::Anthropic,
            json!([{"message": {"model": "m", "usage": started}}, {"usage": {"input_tokens": null, "output_tokens": 4}}]),
            "m",
            [10, 20, 3, 4],
        ),
        (
            Dialect::Gemini,
            json!([{"modelVersion": "m", "usageMetadata": {"promptTokenCount": 30, "cachedContentTokenCount": 20, "candidatesTokenCount": 1, "thoughtsTokenCount": 3}}]),
            "m",
            [10, 20, 0, 4],
        ),
        (
            Dialect::Bedrock,
            json!([{"usage": {"inputTokens": 10, "cacheReadInputTokens": 20, "cacheWriteInputTokens": 3, "outputTokens": 4}}]),
            "asked",
            [10, 20, 3, 4],
        ),
        (Dialect::Ollama, json!([{"model": "m", "prompt_eval_count": 10, "eval_count": 4}]), "m", [10, 0, 0, 4]),
        (Dialect::Embeddings, json!([{"usage": {"prompt_tokens": 10, "total_tokens": 10}}]), "asked", [10, 0, 0, 0]),
    ] {
        let (_, outcome) = Provider(dialect, Framing::Sse).restore(events.as_array().unwrap(), &Vault::default());
        let [input, cached_input, cache_write, output] = counts;
        assert_eq!(outcome.usage, Some(Usage { model: Some(model.into()), input, cached_input, cache_write, output }));
    }
    let count = Provider(Dialect::TokenCount, Framing::Whole).restore(&[json!({"input_tokens": 9})], &Vault::default());
    assert_eq!(count.1.usage, None);
}
