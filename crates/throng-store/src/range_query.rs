//! A query for a range of rows in one partition.

use std::ops::{Bound, Range};

use crate::key::Key;
use crate::rows::Rows;

/// A query for a contiguous range of rows in one partition.
///
/// The bounds are in stored order, so in a descending table `from` is the higher value. A bound that is a prefix
/// includes or excludes all rows with that prefix. If `from` is after `to`, the range is empty.
#[derive(Clone, Debug)]
pub struct RangeQuery {
    /// The partition, or a longer prefix that all the rows share.
    pub within: Key,
    /// The start of the range.
    pub from: Bound<Key>,
    /// The end of the range.
    pub to: Bound<Key>,
    /// Whether to read from `to` towards `from`.
    pub reverse: bool,
    /// The maximum number of rows to read.
    pub limit: usize,
    /// Reading stops after the row that brings [`Rows::value_bytes`](crate::Rows::value_bytes) up to this.
    pub max_bytes: usize,
}

impl RangeQuery {
    /// Selects every row whose key starts with `within`.
    pub fn new(within: Key) -> Self {
        let from = Bound::Unbounded;
        let to = Bound::Unbounded;
        Self { within, from, to, reverse: false, limit: usize::MAX, max_bytes: usize::MAX }
    }

    /// Sets the start of the range.
    pub fn from(self, from: Bound<Key>) -> Self {
        Self { from, ..self }
    }

    /// Starts after `key`, if it is `Some`.
    pub fn after(self, key: Option<Key>) -> Self {
        self.from(key.map_or(Bound::Unbounded, Bound::Excluded))
    }

    /// Sets the end of the range.
    pub fn to(self, to: Bound<Key>) -> Self {
        Self { to, ..self }
    }

    /// Reads backwards, if `reverse`.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// Reads at most `limit` rows.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Stops once `max_bytes` have been read.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// Returns the start and end bounds, each intersected with `within`, or `None` if the range is empty.
    pub fn get_bounds(&self) -> Option<(Bound<&Key>, Bound<&Key>)> {
        let range = self.get_key_range()?;
        let within = Bound::Included(&self.within);
        let first = if range.start == self.within.as_bytes() { within } else { self.from.as_ref() };
        let last = if range.end == get_prefix_end(&self.within) { within } else { self.to.as_ref() };
        Some((first, last))
    }

    /// Returns the range of encoded keys, or `None` if it is empty.
    pub fn get_key_range(&self) -> Option<Range<Vec<u8>>> {
        let mut start = self.within.as_bytes().to_vec();
        let mut end = get_prefix_end(&self.within);
        match &self.from {
            Bound::Included(key) => start = start.max(key.as_bytes().to_vec()),
            Bound::Excluded(key) => start = start.max(get_prefix_end(key)),
            Bound::Unbounded => {}
        }
        match &self.to {
            Bound::Included(key) => end = end.min(get_prefix_end(key)),
            Bound::Excluded(key) => end = end.min(key.as_bytes().to_vec()),
            Bound::Unbounded => {}
        }
        (start < end && self.limit > 0).then_some(start..end)
    }

    /// Whether `rows` have reached `limit` or `max_bytes`.
    pub fn is_filled_by(&self, rows: &Rows) -> bool {
        rows.len() >= self.limit || (!rows.is_empty() && rows.value_bytes() >= self.max_bytes)
    }
}

/// Returns the lowest byte string above every key that starts with `prefix`.
fn get_prefix_end(prefix: &Key) -> Vec<u8> {
    let last = prefix.as_bytes().iter().rposition(|&byte| byte < u8::MAX).expect("a table's id is under 128");
    let mut bytes = prefix.as_bytes()[..=last].to_vec();
    bytes[last] += 1;
    bytes
}
