//! Tracks which rows of this node's log are in use, and which of its segments are available.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::format::SEGMENT_COUNT;
use crate::{clock::HybridClock, slot_map::NodeId};

/// A segment that has failed for this long is excluded from recovery, once no row in it is pinned.
const SKIP_DELAY: Duration = Duration::from_secs(5);
/// The `min_timestamp` of a row that is known to be empty.
const EMPTY: u64 = u64::MAX;

/// The rows of the log of one node id.
pub(crate) struct LogRing {
    pub node_id: NodeId,
    state: Mutex<RingState>,
}

#[derive(Default)]
struct RingState {
    segments: [Segment; SEGMENT_COUNT],
    last_segment_index: usize,
    /// The segments that the slot map may exclude from recovery. Nothing is appended to them.
    skipped_mask: u16,
}

#[derive(Default)]
struct Segment {
    rows: Vec<RowState>,
    failing_since: Option<Instant>,
    is_clearing: bool,
}

#[derive(Clone, Copy)]
struct RowState {
    is_pinned: bool,
    /// The write timestamp of the last append to the row.
    logged_at: u64,
    /// The lowest timestamp of any mutation that the stored row may hold.
    min_timestamp: u64,
}

/// Keeps a row from being cleared or reused.
pub(crate) struct RowPin {
    pub ring: Arc<LogRing>,
    pub segment_index: usize,
    pub position: usize,
    pub logged_at: u64,
    min_timestamp: u64,
}

/// The unpinned rows of one segment, to be overwritten with empty ones at `timestamp`.
pub(crate) struct SegmentClearing {
    pub segment_index: usize,
    pub positions: Vec<usize>,
    pub timestamp: u64,
}

impl Segment {
    fn record_outcome(&mut self, is_success: bool) {
        self.failing_since = (!is_success).then(|| self.failing_since.unwrap_or_else(Instant::now));
    }
}

impl LogRing {
    pub(crate) fn new(node_id: NodeId) -> Arc<Self> {
        Arc::new(Self { node_id, state: Mutex::default() })
    }

    /// Pins the first free row of the next segment, for an append whose mutations are not below `min_timestamp`.
    pub(crate) fn allocate_row(self: &Arc<Self>, clock: &HybridClock, min_timestamp: u64) -> RowPin {
        let state = &mut *self.state.lock();
        let segment_index = (1..=SEGMENT_COUNT)
            .map(|offset| (state.last_segment_index + offset) % SEGMENT_COUNT)
            .filter(|index| state.skipped_mask >> index & 1 == 0)
            .min_by_key(|&index| state.segments[index].failing_since.is_some())
            .expect("at most half of the segments are skipped");
        state.last_segment_index = segment_index;
        // Timestamps are taken under the lock, so that the writes to one row win in the order of their decisions.
        let logged_at = clock.next_timestamp();
        let min_timestamp = min_timestamp.min(logged_at);
        let rows = &mut state.segments[segment_index].rows;
        let position = rows.iter().position(|row| !row.is_pinned).unwrap_or_else(|| {
            rows.push(RowState { is_pinned: false, logged_at, min_timestamp: EMPTY });
            rows.len() - 1
        });
        let row = &mut rows[position];
        *row = RowState { is_pinned: true, logged_at, min_timestamp: row.min_timestamp.min(min_timestamp) };
        RowPin { ring: self.clone(), segment_index, position, logged_at, min_timestamp }
    }

    /// Lists the unpinned rows that may have content, except in segments that are being cleared already.
    pub(crate) fn begin_clearings(&self, clock: &HybridClock) -> Vec<SegmentClearing> {
        let mut state = self.state.lock();
        let segments = state.segments.iter_mut().enumerate().filter(|(_, segment)| !segment.is_clearing);
        let begin_clearing = |(segment_index, segment): (usize, &mut Segment)| {
            let rows = segment.rows.iter().enumerate();
            let stale_rows = rows.filter(|(_, row)| !row.is_pinned && row.min_timestamp != EMPTY);
            let positions: Vec<_> = stale_rows.map(|(position, _)| position).collect();
            segment.is_clearing = !positions.is_empty();
            segment.is_clearing.then(|| SegmentClearing { segment_index, positions, timestamp: clock.next_timestamp() })
        };
        segments.filter_map(begin_clearing).collect()
    }

    /// A failed append leaves a row to clear, so a clearing also detects that its segment is available again.
    pub(crate) fn finish_clearing(&self, clearing: &SegmentClearing, is_success: bool) {
        let segment = &mut self.state.lock().segments[clearing.segment_index];
        segment.is_clearing = false;
        segment.record_outcome(is_success);
        for &position in clearing.positions.iter().filter(|_| is_success) {
            let row = &mut segment.rows[position];
            if row.logged_at < clearing.timestamp {
                row.min_timestamp = EMPTY;
            }
        }
    }

    /// Whether a row may hold a mutation at or below `timestamp`.
    pub(crate) fn has_content_through(&self, timestamp: u64) -> bool {
        let state = self.state.lock();
        state.segments.iter().flat_map(|segment| &segment.rows).any(|row| row.min_timestamp <= timestamp)
    }

    /// Returns the segments that recovery need not read, and stops appending to them. They are used again only after
    /// [`Self::confirm_skipped_mask`], because a swap with an unknown outcome may still record them.
    pub(crate) fn propose_skipped_mask(&self) -> u16 {
        let mut state = self.state.lock();
        let mut mask = 0;
        for index in 0..SEGMENT_COUNT {
            let Segment { rows, failing_since, .. } = &state.segments[index];
            if failing_since.is_some_and(|start| start.elapsed() >= SKIP_DELAY)
                && !rows.iter().any(|row| row.is_pinned)
                && (state.skipped_mask | 1 << index).count_ones() as usize <= SEGMENT_COUNT / 2
            {
                mask |= 1 << index;
                state.skipped_mask |= mask;
            }
        }
        mask
    }

    /// The segments that the slot map may exclude from recovery.
    pub(crate) fn skipped_mask(&self) -> u16 {
        self.state.lock().skipped_mask
    }

    /// Records that a swap has stored `mask`.
    pub(crate) fn confirm_skipped_mask(&self, mask: u16) {
        self.state.lock().skipped_mask = mask;
    }
}

impl RowPin {
    /// Records whether the append to this row has succeeded.
    pub(crate) fn record_outcome(&self, is_success: bool) {
        let segment = &mut self.ring.state.lock().segments[self.segment_index];
        segment.record_outcome(is_success);
        if is_success {
            segment.rows[self.position].min_timestamp = self.min_timestamp;
        }
    }

    pub(crate) fn is_segment_failing(&self) -> bool {
        self.ring.state.lock().segments[self.segment_index].failing_since.is_some()
    }
}

impl Drop for RowPin {
    fn drop(&mut self) {
        self.ring.state.lock().segments[self.segment_index].rows[self.position].is_pinned = false;
    }
}

#[cfg(test)]
mod tests {
    use throng_model::Timestamp;

    use super::*;

    #[test]
    fn row_that_is_reused_during_its_clearing_keeps_its_content() {
        let clock = HybridClock::new(Arc::new(Timestamp::now));
        let ring = LogRing::new(NodeId(1));
        let append_to_each_segment = || (0..SEGMENT_COUNT).for_each(|_| drop(ring.allocate_row(&clock, u64::MAX)));
        let finish_all = |clearings: Vec<_>| clearings.iter().for_each(|clearing| ring.finish_clearing(clearing, true));

        append_to_each_segment();
        let clearings = ring.begin_clearings(&clock);
        append_to_each_segment();
        finish_all(clearings);
        assert!(ring.has_content_through(clock.next_timestamp()));

        let pin = ring.allocate_row(&clock, 5);
        finish_all(ring.begin_clearings(&clock));
        assert!(ring.has_content_through(5));
        drop(pin);
        finish_all(ring.begin_clearings(&clock));
        assert!(!ring.has_content_through(clock.next_timestamp()));
    }
}
