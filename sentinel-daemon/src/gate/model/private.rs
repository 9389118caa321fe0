//! One account's conversations: the latest of any, and the private ones across restarts.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use sentinel_core::reroute::{Change, Conversation, LocalCall, PrivateConversations, Route, Written};
use sentinel_core::resent::Resent;

use super::history::History;
use crate::group::Group;
use crate::record::{Event, Vault, random};

pub(crate) struct Private {
    /// Names conversations and their turns.
    pub(super) key: [u8; 32],
    pub(super) history: Mutex<History>,
    pub(super) resent: Mutex<Resent>,
    conversations: Mutex<PrivateConversations>,
    vault: Arc<Vault>,
    shelf: String,
}

impl Private {
    pub(crate) fn load(vault: Arc<Vault>, uid: u32) -> Result<Self> {
        let shelf = format!("conversations of {uid}");
        let key = vault.key_for(&shelf);
        let mut conversations = PrivateConversations::new(key);
        vault.each(&shelf, |item| Ok(serde_json::from_slice(item).map(|change| conversations.apply(&change))?))?;
        Ok(Self {
            key,
            history: Mutex::default(),
            resent: Mutex::default(),
            conversations: Mutex::new(conversations),
            vault,
            shelf,
        })
    }

    /// Whether no conversation has ever gone local.
    pub(super) fn is_unused(&self) -> bool {
        self.conversations.lock().is_empty()
    }

    /// Where a request goes, once any release that the operator has asked for is carried out.
    pub(super) fn route(&self, group: &Group, conversation: &Conversation, spans: &[std::ops::Range<usize>]) -> Route {
        let mut conversations = self.conversations.lock();
        let route = conversations.route(conversation, spans);
        if let Route::Local(id) = route
            && group.daemon.exceptions.take_release(id)
            && let Some(change) = conversations.release(id)
        {
            self.keep(group, Some(change));
            let event =
                Event::notice(format!("conversation {id} is released: the cloud sees a stub for its private turns"));
            group.reporter.report(Event { conversation: Some(id.to_string()), ..event });
            return conversations.route(conversation, spans);
        }
        route
    }

    pub(super) fn asked(
        &self,
        group: &Group,
        conversation: &Conversation,
        spans: &[std::ops::Range<usize>],
    ) -> LocalCall {
        let mut conversations = self.conversations.lock();
        let (call, change) = conversations.record_request(conversation, spans);
        self.keep(group, change);
        call
    }

    pub(super) fn answered(&self, group: &Group, call: &LocalCall, conversation: &Conversation, reply: &Written) {
        let mut conversations = self.conversations.lock();
        self.keep(group, conversations.record_reply(call, conversation, reply));
    }

    fn keep(&self, group: &Group, change: Option<Change>) {
        let keep = |change: Change| self.vault.put(&self.shelf, [(random::<16>()?, serde_json::to_vec(&change)?)]);
        if let Some(Err(error)) = change.map(keep) {
            group
                .reporter
                .notice(format!("{error:#}. After a restart, only its S3 content keeps a conversation local"));
        }
    }
}
