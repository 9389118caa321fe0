//! Carries a private conversation on with the local model.
//!
//! A request is parsed into a [`Conversation`], and [`PrivateConversations`] says where it goes. Toward the local
//! model it is rewritten by [`Conversation::to_local`], and a [`Translator`] brings the answer back. Once the user has
//! released it, [`stub`] hides its private turns from the cloud.

mod body;
mod conversation;
mod dialects;
mod local;
mod mark;
mod private;
mod trail;
mod translator;
mod writings;

pub(crate) use body::Members;
pub use body::{conversation_id, stub};
pub use conversation::{Conversation, Role, Turn};
pub use mark::{ConversationId, Mark};
pub use private::{Change, LocalCall, PrivateConversations, Route};
pub use translator::{Translator, Written};
pub use writings::writings;

/// What the cloud sees in place of a private turn.
pub const STUB: &str = "[Sentinel] This part of the conversation is private and stayed on the user's machine.";

/// Starts the text that Sentinel adds to a reply.
const NOTICE: &str = "[Sentinel]";

/// Why a request cannot be rerouted. It never quotes the request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The call is for embeddings or a token count.
    #[error("this kind of request holds no conversation")]
    NoConversation,
    /// The body cannot be read.
    #[error("the request is not a JSON object in UTF-8, or nests more than 127 levels deep")]
    Malformed,
}
