//! The languages of model providers: where to redact, where to restore, and how to answer in a provider's stead.

/// The shape of a model request and of its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// OpenAI chat completions, and the many servers that copy it.
    Chat,
    /// OpenAI Responses, with its Azure and ChatGPT forms.
    Responses,
    /// Anthropic messages, on Vertex too.
    Anthropic,
    /// Gemini's `generateContent`, on Vertex too.
    Gemini,
    /// Bedrock Converse.
    Bedrock,
    /// Ollama's own chat and generate calls.
    Ollama,
    /// Any provider's embeddings. The reply holds no text.
    Embeddings,
    /// Any provider's token count. The reply holds no text.
    TokenCount,
}
