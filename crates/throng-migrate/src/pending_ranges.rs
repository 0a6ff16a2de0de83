//! The unfinished token ranges of one table. A range is removed only after its work is done, so a snapshot taken at any
//! time is a valid checkpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::request_error::RequestError;
use crate::rows::Cursor;
use crate::{Progress, RangeFailure, TokenRange};

/// Identifies a range in its [`PendingRanges`].
pub(crate) type RangeId = u64;

pub(crate) struct PendingRanges {
    table: String,
    total_tokens: u128,
    progress: Progress,
    state: Mutex<State>,
}

struct State {
    pending: BTreeMap<RangeId, Cursor>,
    next_id: RangeId,
    remaining_tokens: u128,
    last_advanced_at: Instant,
    failures: Vec<RangeFailure>,
}

impl State {
    fn add(&mut self, cursor: Cursor) -> RangeId {
        self.next_id += 1;
        self.replace(self.next_id, Some(cursor));
        self.next_id
    }

    fn replace(&mut self, id: RangeId, cursor: Option<Cursor>) {
        self.remaining_tokens -= self.pending.remove(&id).map_or(0, |old| old.remaining_range().width());
        self.remaining_tokens += cursor.as_ref().map_or(0, |new| new.remaining_range().width());
        self.pending.extend(cursor.map(|cursor| (id, cursor)));
    }
}

impl PendingRanges {
    /// `total_tokens` is the width of the whole job, and `pending` its unfinished ranges.
    pub(crate) fn new(
        table: String,
        total_tokens: u128,
        pending: impl IntoIterator<Item = Cursor>,
        progress: &Progress,
    ) -> Self {
        let mut state = State {
            pending: BTreeMap::new(),
            next_id: 0,
            remaining_tokens: 0,
            last_advanced_at: Instant::now(),
            failures: Vec::new(),
        };
        for cursor in pending {
            state.add(cursor);
        }
        progress.update(|snapshot| snapshot.table.clone_from(&table));
        let pending_ranges = Self { table, total_tokens, progress: progress.clone(), state: Mutex::new(state) };
        pending_ranges.publish_progress(&pending_ranges.state.lock(), 0);
        pending_ranges
    }

    pub(crate) fn list_ids(&self) -> Vec<RangeId> {
        self.state.lock().pending.keys().copied().collect()
    }

    pub(crate) fn get_cursor(&self, id: RangeId) -> Option<Cursor> {
        self.state.lock().pending.get(&id).cloned()
    }

    pub(crate) fn list_cursors(&self) -> Vec<Cursor> {
        self.state.lock().pending.values().cloned().collect()
    }

    /// Records that range `id` is done up to `cursor`, or completely if `cursor` is `None`.
    pub(crate) fn advance(&self, id: RangeId, cursor: Option<Cursor>, row_count: u64) {
        let mut state = self.state.lock();
        state.replace(id, cursor);
        state.last_advanced_at = Instant::now();
        self.publish_progress(&state, row_count);
    }

    /// Discards the progress of range `id` after `cursor`.
    pub(crate) fn rewind(&self, id: RangeId, cursor: Cursor) {
        self.state.lock().replace(id, Some(cursor));
    }

    /// The time since any range last advanced.
    pub(crate) fn time_since_advance(&self) -> Duration {
        self.state.lock().last_advanced_at.elapsed()
    }

    pub(crate) fn split(&self, id: RangeId, subranges: impl Iterator<Item = TokenRange>) -> Vec<RangeId> {
        let mut state = self.state.lock();
        state.replace(id, None);
        subranges.map(|subrange| state.add(Cursor::start(subrange))).collect()
    }

    /// Records that `range` failed in this run. It stays pending.
    pub(crate) fn record_failure(&self, range: TokenRange, error: RequestError) {
        self.state.lock().failures.push(error.into_range_failure(&self.table, range));
    }

    /// Defers the partition at `token` to the next run, so that the rest of its range can complete.
    pub(crate) fn defer_partition(&self, token: i64, error: RequestError) {
        let (range, mut state) = (TokenRange::single(token), self.state.lock());
        if !state.failures.iter().any(|failure| failure.range == range) {
            state.add(Cursor::start(range));
            state.failures.push(error.into_range_failure(&self.table, range));
        }
    }

    pub(crate) fn failure_count(&self) -> usize {
        self.state.lock().failures.len()
    }

    pub(crate) fn list_failures(&self) -> Vec<RangeFailure> {
        self.state.lock().failures.clone()
    }

    fn publish_progress(&self, state: &State, row_count: u64) {
        self.progress.update(|snapshot| {
            snapshot.rows += row_count;
            snapshot.fraction = (1.0 - state.remaining_tokens as f64 / self.total_tokens as f64).max(0.0);
        });
    }
}
