//! A page of a user's read states, and its sort order.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use throng_cluster::{MemoryLimiter, Reservation};
use throng_model::{ChannelId, MessageId, Result, UserId};

use super::cache_entry::get_heap_bytes;

/// A read state's position in a list. Clients hold it in pagination cursors, so its serialized form must not change.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SortKey(
    /// The channel's newest message if the list is by activity, and otherwise zero.
    pub Reverse<MessageId>,
    pub ChannelId,
    /// The generation, which may have ended.
    pub u64,
);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ReadStateEntry {
    pub key: SortKey,
    pub cursor: MessageId,
}

impl ReadStateEntry {
    pub(super) fn new(channel_id: ChannelId, generation: u64, cursor: MessageId) -> Self {
        Self { key: SortKey(Reverse(MessageId::ZERO), channel_id, generation), cursor }
    }

    /// Its size, plus one copy of its channel id for the request or the RPC frame that is built from it.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * get_heap_bytes(&self.key.1)
    }
}

/// Entries in the order of their keys. A page that is shorter than its `limit` is the last.
#[derive(Serialize, Deserialize)]
pub(crate) struct EntryPage {
    pub entries: Vec<ReadStateEntry>,
    /// `None` in a page that has just been received from another node.
    #[serde(skip)]
    pub(super) reservation: Option<Reservation>,
}

impl EntryPage {
    pub(super) fn new(limiter: &MemoryLimiter, entries: Vec<ReadStateEntry>) -> Result<Self> {
        let reservation = limiter.reserve(entries.iter().map(ReadStateEntry::bytes).sum())?;
        Ok(Self { entries, reservation: Some(reservation) })
    }
}

/// The parameters of a page that is ordered by activity.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RankingQuery {
    pub user_id: UserId,
    pub after: Option<SortKey>,
    pub limit: usize,
    pub only_unread: bool,
}
