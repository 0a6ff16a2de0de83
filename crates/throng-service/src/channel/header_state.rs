//! The part of a channel that a listing, an ack or an inbox needs: its header and its newest message.

use throng_cluster::MemoryLimiter;
use throng_model::{Channel, ChannelId, MessageId, Result};

use super::{
    header::{ChannelHeader, ChannelWatermarks},
    unread::{UnreadCounts, UnreadQuery},
};
use crate::{
    history::{BucketIndex, EncodedMessage, HeapSize},
    json::EncodedJson,
};

/// A channel's row and its bucket rows, as they are stored.
#[derive(Clone, Default)]
pub(super) struct StoredIndex {
    /// Its `head` may be below the newest message.
    pub header: ChannelHeader,
    pub buckets: BucketIndex,
    /// The newest bucket's counts exclude the messages above this id.
    pub counted_through: MessageId,
}

/// The result of a header-only load. The writer drops it when it loads the full state, and so before any commit.
pub(super) struct HeaderState {
    pub index: StoredIndex,
    newest: Option<(MessageId, EncodedMessage)>,
}

/// The header and the newest message, from either a [`HeaderState`] or a full state.
#[derive(Clone, Copy)]
pub(super) struct HeaderView<'a> {
    pub header: &'a ChannelHeader,
    pub newest: Option<&'a (MessageId, EncodedMessage)>,
}

impl HeaderState {
    pub(super) fn new(mut index: StoredIndex, newest: Option<(MessageId, EncodedMessage)>) -> Self {
        index.header.head = index.header.head.max(newest.as_ref().map_or(MessageId::ZERO, |&(id, _)| id));
        Self { index, newest }
    }

    pub(super) fn as_header_view(&self) -> HeaderView<'_> {
        HeaderView { header: &self.index.header, newest: self.newest.as_ref() }
    }

    /// Includes its own size, since it is boxed.
    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.index.header.metadata.as_stored().len()
            + self.index.buckets.bytes()
            + self.newest.as_ref().map_or(0, |(_, message)| message.heap_bytes())
    }
}

impl HeaderView<'_> {
    pub(super) fn get_newest_id(self) -> Option<MessageId> {
        self.newest.map(|&(id, _)| id)
    }

    pub(super) fn get_watermarks(self) -> ChannelWatermarks {
        ChannelWatermarks {
            generation: self.header.generation,
            ceiling: self.header.head,
            newest: self.get_newest_id().unwrap_or_default(),
        }
    }

    pub(super) fn to_channel(self, channel_id: &ChannelId) -> Channel {
        let metadata = self.header.metadata.clone();
        Channel { channel_id: channel_id.clone(), metadata, last_message_id: self.get_newest_id() }
    }

    /// Returns `Some(Ok(None))` if the query's generation has ended. Calls `count_messages` only if a message is above
    /// the query's cursor, and returns `None` if that does.
    pub(super) fn count_unread(
        self,
        channel_id: &str,
        query: &UnreadQuery,
        limiter: &MemoryLimiter,
        count_messages: impl FnOnce() -> Option<UnreadCounts>,
    ) -> Option<Result<Option<UnreadCounts>>> {
        if query.generation != self.header.generation {
            return Some(Ok(None));
        }
        let last_message_id = self.get_newest_id();
        let counts = if last_message_id > Some(query.cursor) { count_messages()? } else { UnreadCounts::default() };
        let last_message = self.newest.filter(|_| query.with_last_message);
        let last_message =
            last_message.map(|(id, message)| EncodedJson::from(&message.decode(channel_id, *id)?).reserve(limiter));
        Some(
            last_message.transpose().map(|last_message| Some(UnreadCounts { last_message_id, last_message, ..counts })),
        )
    }
}
