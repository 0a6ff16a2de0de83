//! Removes orphans: the reactor rows of deleted messages.
//!
//! A message can have a million, so a delete only lists the message in the channel's header. The channel's writer then
//! removes them in steps, between batches. Nothing reads the reactors of a message that does not exist. If the channel
//! is deleted, its purge removes the rest.

use std::ops::Bound::{Included, Unbounded};

use serde::{Deserialize, Serialize};
use throng_cluster::{Storage, decode_rows};
use throng_model::{MessageId, Result};
use throng_store::{RangeQuery, WriteBatch};

use super::index::ChannelGeneration;
use crate::schema::ReactorRow;

const MAX_REACTORS_PER_STEP: usize = 1000;
const MAX_MESSAGES_PER_STEP: usize = 32;

/// The messages that have orphans. Its field names are stored in purge checkpoints.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OrphanedReactors {
    #[serde(rename = "message_ids")]
    pub message_ids: Vec<MessageId>,
    /// The position within the first of `message_ids`.
    #[serde(rename = "last_removed")]
    pub cursor: ReactorCursor,
}

/// The next reactor to remove from a message that is partly done, or else empty. It is stored, so that no read starts
/// among the tombstones. It names a row that still exists, through which an erasure of that user finds it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReactorCursor {
    #[serde(rename = "emoji")]
    pub emoji: String,
    #[serde(rename = "user_id")]
    pub user_id: String,
}

/// One step of a removal.
pub(crate) struct RemovalStep {
    pub batch: WriteBatch,
    /// How many messages have no reactors left once `batch` is committed.
    finished_count: usize,
    cursor: ReactorCursor,
}

impl OrphanedReactors {
    pub(crate) fn is_empty(&self) -> bool {
        self.message_ids.is_empty()
    }

    /// Reads the next reactors, and returns their deletion.
    pub(crate) async fn plan_removal(&self, storage: &Storage, channel: ChannelGeneration<'_>) -> Result<RemovalStep> {
        let ChannelGeneration { channel_id, generation } = channel;
        let mut batch = WriteBatch::default();
        let mut remaining_count = MAX_REACTORS_PER_STEP;
        for (finished_count, &id) in self.message_ids.iter().take(MAX_MESSAGES_PER_STEP).enumerate() {
            let key = ReactorRow::key(channel_id, generation, id.0, &self.cursor.emoji, &self.cursor.user_id);
            let query = RangeQuery::new(ReactorRow::partition(channel_id, generation, id.0));
            let start = if finished_count == 0 { Included(key) } else { Unbounded };
            let rows = storage.read(query.from(start).limit(remaining_count + 1)).await?;
            let mut rows = decode_rows::<ReactorRow>(&rows)?;
            let next_row = if rows.len() > remaining_count { rows.pop() } else { None };
            rows.iter().for_each(|row| channel.set_reaction(&mut batch, id, row.emoji, row.user_id, false));
            remaining_count -= rows.len();
            if let Some(next) = next_row {
                let cursor = ReactorCursor { emoji: next.emoji.into(), user_id: next.user_id.into() };
                return Ok(RemovalStep { batch, finished_count, cursor });
            }
        }
        let finished_count = self.message_ids.len().min(MAX_MESSAGES_PER_STEP);
        Ok(RemovalStep { batch, finished_count, cursor: ReactorCursor::default() })
    }

    /// Moves past the reactors that `step` deletes.
    pub(crate) fn advance(&mut self, step: RemovalStep) {
        self.message_ids.drain(..step.finished_count);
        self.cursor = step.cursor;
    }
}
