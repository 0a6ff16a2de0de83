//! Removes the messages of a generation that has ended.
//!
//! Nothing reads those rows any more, so this writes to the store directly, not through the channel's writer. A message
//! is removed only after the rows derived from it, so an interrupted purge can repeat its last step.

use std::ops::Bound::Included;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use throng_cluster::{Committer, MemoryLimiters, OwnershipEpoch, Storage, decode_first_row, decode_rows};
use throng_model::{MessageId, Result};
use throng_store::{RangeQuery, WriteBatch};

use super::{
    index::ChannelGeneration,
    reaction_gc::{OrphanedReactors, ReactorCursor},
    scan::MAX_SCAN_BYTES,
};
use crate::schema::{AuthorBucketRow, BucketRow, MessageRow};

/// How many copies of a batch's rows a commit holds: the batch, its log row, and the store's own encoding.
pub(crate) const WRITE_COPIES: usize = 3;
const MAX_MESSAGES_PER_STEP: usize = 1000;
/// A step takes no more messages once they have this many mentions, each of which is two rows.
const MAX_MENTIONS_PER_STEP: usize = 500;

/// Where a purge continues. It is stored in the job's checkpoint, so that a purge never reads its own tombstones.
#[derive(Serialize, Deserialize)]
pub(crate) struct PurgeCursor {
    #[serde(rename = "bucket")]
    bucket: u64,
    /// The highest id that remains in `bucket`.
    #[serde(rename = "message")]
    message_id: u64,
    /// The position among the reactors of `message_id`.
    #[serde(rename = "reactor")]
    reactor: ReactorCursor,
}

impl Default for PurgeCursor {
    fn default() -> Self {
        Self::from_bucket(0)
    }
}

impl PurgeCursor {
    fn from_bucket(bucket: u64) -> Self {
        Self { bucket, message_id: u64::MAX, reactor: ReactorCursor::default() }
    }
}

pub(crate) struct HistoryPurger {
    pub storage: Storage,
    pub committer: Committer,
    pub memory: MemoryLimiters,
}

impl HistoryPurger {
    /// Removes some of `orphans`.
    pub(crate) async fn remove_orphans(
        &self,
        orphans: &mut OrphanedReactors,
        ownership: &OwnershipEpoch,
        channel: ChannelGeneration<'_>,
    ) -> Result<()> {
        let mut step = orphans.plan_removal(&self.storage, channel).await?;
        self.commit_batches(ownership, [std::mem::take(&mut step.batch)]).await?;
        orphans.advance(step);
        Ok(())
    }

    /// Removes some messages from `cursor` on, and returns whether there were none left.
    pub(crate) async fn remove_messages(
        &self,
        cursor: &mut PurgeCursor,
        ownership: &OwnershipEpoch,
        channel: ChannelGeneration<'_>,
    ) -> Result<bool> {
        let ChannelGeneration { channel_id, generation } = channel;
        let key = BucketRow::key(channel_id, generation, cursor.bucket);
        let query = RangeQuery::new(BucketRow::partition(channel_id, generation)).from(Included(key));
        let bucket_rows = self.storage.read(query.limit(1)).await?;
        let Some(BucketRow { start, .. }) = decode_first_row(&bucket_rows)? else { return Ok(true) };
        if start != cursor.bucket {
            *cursor = PurgeCursor::from_bucket(start);
        }
        let key = MessageRow::key(channel_id, generation, start, cursor.message_id);
        let query = RangeQuery::new(MessageRow::partition(channel_id, generation, start)).from(Included(key));
        let raw_rows = self.storage.read(query.limit(MAX_MESSAGES_PER_STEP).max_bytes(MAX_SCAN_BYTES / 4)).await?;
        let mut rows = decode_rows::<MessageRow>(&raw_rows)?;
        let mut mention_count = 0;
        rows.retain(|row| {
            let is_included = mention_count < MAX_MENTIONS_PER_STEP;
            mention_count += row.mentions.len();
            is_included
        });
        let Some(&MessageRow { id: lowest_id, .. }) = rows.last() else {
            let mut batch = WriteBatch::default();
            batch.delete(&BucketRow::key(channel_id, generation, start));
            *cursor = PurgeCursor::from_bucket(start + 1);
            return self.committer.write_rows(ownership, batch).await.map(|()| false);
        };

        let reacted_ids = rows.iter().filter(|row| !row.reactions.is_empty()).map(|row| MessageId(row.id)).collect();
        let unfinished_id = self.remove_reactors(cursor, ownership, channel, reacted_ids).await?;
        cursor.message_id = unfinished_id.map_or(lowest_id.saturating_sub(1), |id| id.0);
        rows.retain(|row| unfinished_id.is_none_or(|id| row.id > id.0));

        let mut index_batch = WriteBatch::default();
        let mut message_batch = WriteBatch::default();
        let mut author_ids = HashSet::default();
        for (row, raw) in rows.iter().zip(raw_rows.raw()) {
            channel.update_indexes(&mut index_batch, MessageId(row.id), Some(row), None);
            if author_ids.insert(row.author_id) {
                index_batch.delete(&AuthorBucketRow::key(row.author_id, channel_id, generation, start));
            }
            message_batch.delete_raw(raw.key);
        }
        drop((author_ids, rows));
        drop(raw_rows);
        self.commit_batches(ownership, [index_batch, message_batch]).await.map(|()| false)
    }

    /// Removes the reactors of `message_ids` until a step ends within a message, and returns that message.
    async fn remove_reactors(
        &self,
        cursor: &mut PurgeCursor,
        ownership: &OwnershipEpoch,
        channel: ChannelGeneration<'_>,
        message_ids: Vec<MessageId>,
    ) -> Result<Option<MessageId>> {
        let mut orphans = OrphanedReactors { message_ids, cursor: std::mem::take(&mut cursor.reactor) };
        // An interrupted step may have removed the message that the cursor is in.
        if orphans.message_ids.first() != Some(&MessageId(cursor.message_id)) {
            orphans.cursor = ReactorCursor::default();
        }
        while !orphans.is_empty() {
            self.remove_orphans(&mut orphans, ownership, channel).await?;
            if orphans.cursor != ReactorCursor::default() {
                cursor.reactor = orphans.cursor;
                break;
            }
        }
        Ok(orphans.message_ids.first().copied())
    }

    /// Reserves the memory of `batches`, and commits them in order.
    async fn commit_batches<const N: usize>(&self, ownership: &OwnershipEpoch, batches: [WriteBatch; N]) -> Result<()> {
        let bytes: usize = batches.iter().map(|batch| batch.as_bytes().len()).sum();
        let _reservation = self.memory.queued.reserve(WRITE_COPIES * bytes)?;
        for batch in batches {
            self.committer.write_rows(ownership, batch).await?;
        }
        Ok(())
    }
}
