//! Finds the stored messages that the messages of an import duplicate, or whose ids they could collide with.

use std::collections::BTreeMap;

use compact_str::CompactString;
use foldhash::HashMap;
use throng_cluster::{MemoryLimiter, Reservation};
use throng_model::{MessageId, MessageRecord, Result, Timestamp};

use crate::{
    channel::{entry::SharedChannel, state::ChannelState},
    history::{MAX_SCAN_BYTES, ScanPlan, decode_message, decode_message_id},
    schema::MessageRow,
};

/// The most stored messages that one read returns.
const MAX_ROWS_PER_READ: usize = 1000;
/// The memory of one entry in each collection of [`ExistingIds`], with spare capacity.
const ID_RUN_BYTES: usize = 40;
const MESSAGE_BYTES: usize = 160;

/// The ids in use near a batch's messages.
pub(in crate::channel) struct ExistingIds {
    generation: u64,
    /// The inclusive ranges of ids to scan, in order and without overlap.
    ranges: Vec<(MessageId, MessageId)>,
    /// The ids below this have been scanned.
    next_id: MessageId,
    rows_per_read: usize,
    /// The runs of consecutive ids in use, from their first id to the id after their last.
    id_runs: BTreeMap<MessageId, MessageId>,
    /// The highest id in use for each of the batch's milliseconds. A millisecond with many messages overflows into the
    /// ids of the next.
    pub highest_ids: HashMap<i64, Option<MessageId>>,
    /// The id of each of the batch's (millisecond, external id).
    identities: HashMap<(i64, CompactString), Option<MessageId>>,
    reservation: Reservation,
}

/// The inclusive range of ids that `message` may have: its own, or those of its `created_at`.
pub(in crate::channel) fn get_id_range(message: &MessageRecord) -> (MessageId, MessageId) {
    match (message.id, message.created_at) {
        (Some(id), _) => (id, id),
        (None, created_at) => {
            let first = MessageId::at(created_at.unwrap_or(Timestamp::MIN));
            (first, first.end_of_ties())
        }
    }
}

/// The millisecond and external id of a message that has no id.
fn get_identity(message: &MessageRecord) -> Option<(i64, CompactString)> {
    let created_at = message.created_at.filter(|_| message.id.is_none())?;
    Some((created_at.as_millis(), message.external_id.as_deref().unwrap_or_default().into()))
}

impl ExistingIds {
    pub(in crate::channel) fn new(messages: &[MessageRecord], limiter: &MemoryLimiter) -> Result<Self> {
        let get_size = |message: &MessageRecord| MESSAGE_BYTES + message.external_id.as_ref().map_or(0, String::len);
        let reservation = limiter.reserve(messages.iter().map(get_size).sum())?;
        // A message is identified by its millisecond, whichever id in that it has.
        let get_scan_range = |message: &MessageRecord| match (message.id, message.created_at) {
            (None, Some(time)) => (MessageId::at(Timestamp::from_millis(time.as_millis())), get_id_range(message).1),
            _ => get_id_range(message),
        };
        let mut ranges: Vec<_> = messages.iter().map(get_scan_range).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, previous| {
            let overlaps = next.0 <= previous.1;
            if overlaps {
                previous.1 = previous.1.max(next.1);
            }
            overlaps
        });
        let identities: HashMap<_, _> = messages.iter().filter_map(get_identity).map(|key| (key, None)).collect();
        Ok(Self {
            generation: 0,
            ranges,
            next_id: MessageId::ZERO,
            rows_per_read: MAX_ROWS_PER_READ.min(messages.len() * 8),
            id_runs: BTreeMap::new(),
            highest_ids: identities.keys().map(|&(millis, _)| (millis, None)).collect(),
            identities,
            reservation,
        })
    }

    /// The first range that ends at or above `id`.
    fn find_range(&self, id: MessageId) -> Option<(MessageId, MessageId)> {
        self.ranges.get(self.ranges.partition_point(|&(_, high)| high < id)).copied()
    }

    pub(in crate::channel) fn add_row(&mut self, row: &MessageRow) {
        let id = MessageId(row.id);
        if self.find_range(id).is_some_and(|(low, _)| low <= id) {
            match self.id_runs.range_mut(..=id).next_back() {
                Some((_, end)) if *end >= id => *end = id.next().max(*end),
                _ => _ = self.id_runs.insert(id, id.next()),
            }
        }
        let millis = row.created_at.unwrap_or_else(|| id.time().as_millis());
        let Some(highest_ids) = self.highest_ids.get_mut(&millis) else { return };
        if id <= MessageId::at(Timestamp::from_micros(millis * 1000)).end_of_ties() {
            *highest_ids = Some(id).max(*highest_ids);
        }
        if !row.external_id.is_empty()
            && let Some(stored_id) = self.identities.get_mut(&(millis, row.external_id.into()))
        {
            *stored_id = Some(id);
        }
    }

    pub(in crate::channel) fn find_id(&self, message: &MessageRecord) -> Option<MessageId> {
        match message.id {
            Some(id) => (self.find_free_id(id) != id).then_some(id),
            None => *self.identities.get(&get_identity(message)?)?,
        }
    }

    pub(in crate::channel) fn find_free_id(&self, mut from: MessageId) -> MessageId {
        while let Some((_, &end)) = self.id_runs.range(..=from).next_back().filter(|&(_, &end)| end > from) {
            from = end;
        }
        from
    }

    /// The next read and the highest id that it covers. It skips the history between the ranges.
    fn plan_read(&mut self, state: &ChannelState) -> Option<(ScanPlan, MessageId)> {
        if self.generation != state.header.generation {
            self.generation = state.header.generation;
            self.next_id = MessageId::ZERO;
            self.id_runs.clear();
            self.highest_ids.values_mut().chain(self.identities.values_mut()).for_each(|id| *id = None);
        }
        let low = self.find_range(self.next_id)?.0.max(self.next_id);
        let high = self.ranges.last()?.1.min(state.header.head);
        (low <= high).then(|| (ScanPlan::ascending(&state.buckets, low, high, self.rows_per_read), high))
    }

    /// Continues the scan up to the head of `channel`, whose state must be loaded.
    pub(in crate::channel) async fn scan_to_head(&mut self, channel: &SharedChannel) -> Result<()> {
        while let Some(((plan, high), snapshot)) =
            channel.with_state(|state| self.plan_read(state).map(|read| (read, state.create_snapshot())))?
        {
            let result = plan.read_snapshot(channel.at_snapshot(&snapshot), MAX_SCAN_BYTES).await?;
            let run_count = self.id_runs.len();
            for raw in result.iter() {
                let id = decode_message_id(raw)?;
                self.add_row(&decode_message(&channel.id, id, raw.value)?);
                self.next_id = id.next();
            }
            self.reservation.grow((self.id_runs.len() - run_count) * ID_RUN_BYTES)?;
            if !result.is_truncated {
                self.next_id = high.next();
            }
        }
        Ok(())
    }
}
