//! A channel's own row.

use serde::{Deserialize, Serialize};
use throng_model::{MessageId, Metadata};
use throng_store::WriteBatch;

use crate::{
    history::{OrphanedReactors, ReactorCursor},
    schema::ChannelRow,
};

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct ChannelHeader {
    pub in_use: bool,
    pub generation: u64,
    /// The highest id that was ever used or acked.
    pub head: MessageId,
    pub pin_count: u64,
    pub metadata: Metadata,
    pub orphans: OrphanedReactors,
}

/// The upper bounds of a channel's ids.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ChannelWatermarks {
    pub generation: u64,
    /// Every later send gets a higher id, so a read cursor may be this high.
    pub ceiling: MessageId,
    /// The newest message that exists, or zero.
    pub newest: MessageId,
}

impl ChannelWatermarks {
    /// The read cursor for having read up to `id`, or everything. No later send counts as read.
    pub(crate) fn clamp_cursor(self, id: Option<MessageId>) -> MessageId {
        id.map_or(self.newest, |id| id.min(self.ceiling))
    }
}

impl ChannelHeader {
    pub(super) fn from_row(row: &ChannelRow) -> Self {
        let message_ids = row.orphaned.as_chunks().0.iter().map(|&id| MessageId(u64::from_be_bytes(id))).collect();
        let cursor = ReactorCursor { emoji: row.last_orphan_emoji.into(), user_id: row.last_orphan_user_id.into() };
        Self {
            in_use: row.in_use,
            generation: row.generation,
            head: MessageId(row.head),
            pin_count: row.pins,
            metadata: Metadata::trusted(row.metadata),
            orphans: OrphanedReactors { message_ids, cursor },
        }
    }

    pub(super) fn put_row(&self, channel_id: &str, batch: &mut WriteBatch) {
        let orphaned: Vec<_> = self.orphans.message_ids.iter().flat_map(|id| id.0.to_be_bytes()).collect();
        batch.put(&ChannelRow {
            channel_id,
            in_use: self.in_use,
            generation: self.generation,
            head: self.head.0,
            pins: self.pin_count,
            metadata: self.metadata.as_stored(),
            orphaned: &orphaned,
            last_orphan_emoji: &self.orphans.cursor.emoji,
            last_orphan_user_id: &self.orphans.cursor.user_id,
        });
    }
}
