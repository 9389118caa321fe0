//! The tokens that a reply says were used.

use super::json::Json;
use super::{Call, Dialect};

/// What one call used. The four counts do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The model that the reply names, or else the one that was asked for.
    pub model: Option<String>,
    /// Input tokens that were neither read from the provider's cache nor written to it.
    pub input: u64,
    /// Input tokens that were read from the cache.
    pub cached_input: u64,
    /// Input tokens that were written to the cache.
    pub cache_write: u64,
    /// Output tokens, thinking included.
    pub output: u64,
}

impl Usage {
    /// Takes in what one event, or a whole reply, says. Counts in a stream are totals so far.
    pub(super) fn update(usage: &mut Option<Self>, call: &Call, event: Json) {
        let wrapper = match call.dialect {
            Dialect::Responses | Dialect::Gemini => "response",
            Dialect::Anthropic => "message",
            Dialect::Bedrock => "metadata",
            Dialect::Chat | Dialect::Ollama | Dialect::Embeddings => "",
            Dialect::TokenCount => return,
        };
        let reply = event.get(wrapper).unwrap_or(event);
        let known = usage.as_ref();
        let counts = match (call.dialect, reply.get("usage").or_else(|| reply.get("x_groq.usage"))) {
            (Dialect::Anthropic, Some(counts)) => anthropic(counts, known),
            (Dialect::Bedrock, Some(counts)) => bedrock(counts),
            (_, Some(counts)) => openai(counts),
            (_, None) => reply.get("usageMetadata").and_then(gemini).or_else(|| plain(reply, known)),
        };
        if let Some(counts) = counts {
            let named = reply.get("model").or_else(|| reply.get("modelVersion")).and_then(Json::text);
            let named = named.filter(|name| !name.is_empty()).map(|name| String::from_utf8_lossy(&name).into_owned());
            let model = named.or_else(|| known?.model.clone()).or_else(|| call.model.clone());
            *usage = Some(Self { model, ..counts });
        }
    }
}

fn first(counts: Json, paths: &[&str]) -> Option<u64> {
    paths.iter().find_map(|path| counts.number_at(path))
}

fn openai(counts: Json) -> Option<Usage> {
    let all_input = first(counts, &["prompt_tokens", "input_tokens", "total_tokens"])?;
    let details = counts.get("prompt_tokens_details").or_else(|| counts.get("input_tokens_details")).unwrap_or(counts);
    let cached_input = first(details, &["cached_tokens", "prompt_cache_hit_tokens"]).unwrap_or(0);
    let cache_write = details.number_at("cache_write_tokens").unwrap_or(0);
    // Some servers count thinking in the total alone.
    let not_input = counts.number_at("total_tokens").unwrap_or(0).saturating_sub(all_input);
    let output = first(counts, &["completion_tokens", "output_tokens"]).unwrap_or(0).max(not_input);
    let input = all_input.saturating_sub(cached_input).saturating_sub(cache_write);
    Some(Usage { model: None, input, cached_input, cache_write, output })
}

/// A later event leaves out the counts that have not changed, or through some relays gives them as zero.
fn anthropic(counts: Json, known: Option<&Usage>) -> Option<Usage> {
    let known = known.cloned().unwrap_or_default();
    let count = |key, known| counts.number_at(key).filter(|&count| count > 0).unwrap_or(known);
    Some(Usage {
        model: None,
        input: count("input_tokens", known.input),
        cached_input: count("cache_read_input_tokens", known.cached_input),
        cache_write: count("cache_creation_input_tokens", known.cache_write),
        output: count("output_tokens", known.output),
    })
}

fn bedrock(counts: Json) -> Option<Usage> {
    Some(Usage {
        model: None,
        input: counts.number_at("inputTokens")?,
        cached_input: first(counts, &["cacheReadInputTokens", "cacheReadInputTokenCount"]).unwrap_or(0),
        cache_write: first(counts, &["cacheWriteInputTokens", "cacheWriteInputTokenCount"]).unwrap_or(0),
        output: counts.number_at("outputTokens").unwrap_or(0),
    })
}

fn gemini(counts: Json) -> Option<Usage> {
    let count = |key| counts.number_at(key).unwrap_or(0);
    let cached_input = count("cachedContentTokenCount");
    let prompt = counts.number_at("promptTokenCount")?.saturating_sub(cached_input);
    let input = prompt.saturating_add(count("toolUsePromptTokenCount"));
    let output = count("candidatesTokenCount").saturating_add(count("thoughtsTokenCount"));
    Some(Usage { input, cached_input, output, ..Usage::default() })
}

/// Ollama's counts, and those of the models behind Bedrock's `invoke` that give none of their own.
fn plain(reply: Json, known: Option<&Usage>) -> Option<Usage> {
    let counts = reply.get("amazon-bedrock-invocationMetrics").filter(|_| known.is_none()).unwrap_or(reply);
    let input = first(counts, &["prompt_eval_count", "inputTokenCount", "inputTextTokenCount"]);
    let output = first(counts, &["eval_count", "outputTokenCount"]);
    input.or(output).map(|_| Usage { input: input.unwrap_or(0), output: output.unwrap_or(0), ..Usage::default() })
}
