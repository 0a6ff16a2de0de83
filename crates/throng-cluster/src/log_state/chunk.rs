//! Committed mutations of one partition, which are applied in one write.

use std::{ops::Range, sync::Arc};

use throng_store::{Mutation, WriteBatch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::ring::RowPin;
use crate::slot::Slot;

/// The memory of an empty chunk: its buffers, its partition's entry and its entry in the queue.
const CHUNK_OVERHEAD_BYTES: usize = 768;

pub(super) struct Chunk {
    /// Later chunks have higher ids.
    pub id: u64,
    pub created_at: Instant,
    pub batch: Arc<WriteBatch>,
    pub min_timestamp: u64,
    last_timestamp: u64,
    pub parts: Vec<Part>,
    /// Whether it is applied as soon as its partition has no write in flight.
    pub is_due: bool,
    /// Wakes the waiters when the chunk is dropped.
    waiters: Option<DropGuard>,
}

/// The mutations of one slot that one row of the log holds.
pub(super) struct Part {
    pub slot: Slot,
    /// Its bytes in the chunk's batch. They begin with a timestamp.
    pub range: Range<usize>,
    pub pin: Arc<RowPin>,
    /// Whether it was appended again because its partition is stalled.
    pub is_rewritten: bool,
}

impl Chunk {
    pub(super) fn new(id: u64) -> Self {
        Self {
            id,
            created_at: Instant::now(),
            batch: Arc::default(),
            min_timestamp: u64::MAX,
            last_timestamp: 0,
            parts: Vec::new(),
            is_due: false,
            waiters: None,
        }
    }

    /// Its memory, with half as much again for the spare capacity of its buffers.
    pub(super) fn bytes(&self) -> usize {
        CHUNK_OVERHEAD_BYTES + (self.batch.as_bytes().len() + size_of_val(&*self.parts)) * 3 / 2
    }

    /// Adds a `mutation` of `slot` that the row of `pin` holds.
    pub(super) fn push(&mut self, slot: Slot, pin: &Arc<RowPin>, mutation: Mutation) {
        let batch = Arc::make_mut(&mut self.batch);
        let start = batch.as_bytes().len();
        let timestamp = mutation.timestamp.unwrap_or(pin.logged_at);
        let last_part = self.parts.last_mut().filter(|part| part.slot == slot && Arc::ptr_eq(&part.pin, pin));
        let is_timestamp_current = last_part.is_some() && timestamp == self.last_timestamp;
        batch.push_mutation(Mutation { timestamp: (!is_timestamp_current).then_some(timestamp), ..mutation });
        let end = batch.as_bytes().len();
        match last_part {
            Some(part) => part.range.end = end,
            None => self.parts.push(Part { slot, range: start..end, pin: pin.clone(), is_rewritten: false }),
        }
        self.last_timestamp = timestamp;
        self.min_timestamp = self.min_timestamp.min(timestamp);
    }

    /// Returns a token that is cancelled once the chunk has been applied or discarded.
    pub(super) fn subscribe(&mut self) -> CancellationToken {
        self.waiters.get_or_insert_with(|| CancellationToken::new().drop_guard()).token().clone()
    }
}
