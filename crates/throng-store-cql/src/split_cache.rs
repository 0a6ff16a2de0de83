//! Remembers how to split the ranges in which a read has exceeded Cassandra's `tombstone_failure_threshold`.
//!
//! A point only ends one request and starts the next. No part is ever skipped, so a stale point cannot hide a row.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use throng_store::Table;
use tokio::time::Instant;

use crate::key_space::{KeyRange, KeySpace, Split};

/// The oldest splits are evicted above this size. A typical split takes 15 KiB.
const MAX_BYTES: usize = 4 << 20;
/// After this a range is requested whole again, in case its tombstones have been compacted away.
const SPLIT_TTL: Duration = Duration::from_mins(10);

pub(crate) struct SplitCache {
    /// Oldest first. It is empty until a read fails.
    entries: RwLock<VecDeque<Entry>>,
    /// The key of a recently read row, by table id. It is empty if no row has been read.
    sample_keys: Vec<Mutex<Vec<u8>>>,
}

struct Entry {
    split: Split,
    size_bytes: usize,
    expires_at: Instant,
}

impl Entry {
    /// Returns the points that are strictly inside `range`, ascending.
    fn get_points_within(&self, range: &KeyRange) -> &[Vec<u8>] {
        if self.split.range.end <= range.start || range.end <= self.split.range.start {
            return &[];
        }
        let points = if Instant::now() < self.expires_at { &self.split.points } else { &self.split.end_points };
        let points = &points[points.partition_point(|point| *point <= range.start)..];
        &points[..points.partition_point(|point| *point < range.end)]
    }
}

impl SplitCache {
    pub(crate) fn new() -> Self {
        Self { entries: RwLock::default(), sample_keys: (0..=u8::MAX).map(|_| Mutex::default()).collect() }
    }

    /// Returns the lowest point that is strictly inside `range`, or the highest if `reverse`.
    pub(crate) fn find_next_point(&self, range: &KeyRange, reverse: bool) -> Option<Vec<u8>> {
        let entries = self.entries.read();
        let points = entries.iter().map(|entry| entry.get_points_within(range));
        if reverse { points.filter_map(<[_]>::last).max() } else { points.filter_map(<[_]>::first).min() }.cloned()
    }

    /// Adds points inside `range`, whose read has failed, unless a concurrent read has added some. Returns `false` if
    /// `range` cannot be split. See [`KeySpace::split_range`] for the other parameters.
    ///
    /// The new split replaces those that contain it, whose other parts are usually empty. So the next read, or the
    /// retry of a cancelled one, goes directly to the narrowest range that has failed.
    pub(crate) fn split_range(&self, space: &KeySpace, range: &KeyRange, sample_columns: Option<&[u8]>) -> bool {
        let Some(split) = space.split_range(range, sample_columns) else { return false };
        let mut entries = self.entries.write();
        if entries.iter().any(|entry| !entry.get_points_within(&split.range).is_empty()) {
            return true;
        }
        entries.retain(|entry| split.range.start < entry.split.range.start || entry.split.range.end < split.range.end);
        let size_bytes = split.points.iter().map(|point| size_of_val(point) + point.capacity()).sum();
        let mut total_bytes = size_bytes + entries.iter().map(|entry| entry.size_bytes).sum::<usize>();
        while let Some(evicted) = entries.pop_front_if(|_| total_bytes > MAX_BYTES) {
            total_bytes -= evicted.size_bytes;
        }
        entries.push_back(Entry { split, size_bytes, expires_at: Instant::now() + SPLIT_TTL });
        true
    }

    /// Records the `key` of a row that was read from `table`. It never blocks.
    pub(crate) fn set_sample_key(&self, table: &Table, key: &[u8]) {
        if let Some(mut sample_key) = self.sample_keys[usize::from(table.id)].try_lock() {
            key.clone_into(&mut sample_key);
        }
    }

    /// Returns the key of a row that was recently read from any partition of `table`.
    pub(crate) fn get_sample_key(&self, table: &Table) -> Option<Vec<u8>> {
        Some(self.sample_keys[usize::from(table.id)].lock().clone()).filter(|key| !key.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_range(range: std::ops::Range<u64>) -> KeyRange {
        range.start.to_be_bytes().to_vec()..range.end.to_be_bytes().to_vec()
    }

    fn split_range(cache: &SplitCache, range: std::ops::Range<u64>) {
        assert!(cache.split_range(&KeySpace::for_integer(&[]), &encode_range(range), None));
    }

    fn list_points(cache: &SplitCache) -> Vec<u64> {
        let find_next_point = |&start: &u64| {
            let point = cache.find_next_point(&encode_range(start..u64::MAX), false)?;
            Some(u64::from_be_bytes(point.try_into().unwrap()))
        };
        std::iter::successors(find_next_point(&0), find_next_point).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn keeps_the_narrowest_split_and_only_its_ends_after_the_ttl() {
        let cache = SplitCache::new();
        split_range(&cache, 1..1 << 40);
        split_range(&cache, 100..104);
        assert_eq!(list_points(&cache), [100, 101, 102, 103, 104]);
        split_range(&cache, 1..1 << 40);
        assert_eq!(list_points(&cache), [100, 101, 102, 103, 104]);
        assert_eq!(cache.find_next_point(&encode_range(0..103), true).unwrap(), 102u64.to_be_bytes());

        tokio::time::advance(SPLIT_TTL).await;
        assert_eq!(list_points(&cache), [100, 104]);
        split_range(&cache, 100..104);
        assert_eq!(list_points(&cache), [100, 101, 102, 103, 104]);
    }

    #[test]
    fn evicts_the_oldest_splits_above_max_bytes() {
        let cache = SplitCache::new();
        (1..=1500).for_each(|index| split_range(&cache, index * 1000..index * 1000 + 128));
        assert!(cache.entries.read().iter().map(|entry| entry.size_bytes).sum::<usize>() <= MAX_BYTES);
        assert!(cache.find_next_point(&encode_range(1000..1128), false).is_none());
        assert!(cache.find_next_point(&encode_range(1_500_000..1_500_128), false).is_some());
    }
}
