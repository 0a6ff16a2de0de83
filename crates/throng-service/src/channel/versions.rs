//! The versions by which caches detect that a channel has changed.
//!
//! Versions increase, and none is used twice, by any channel. Changes in the tail buffer share one version. Below it,
//! each bucket has its own.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use throng_model::MessageId;

use crate::history::BucketIndex;

/// The parts of a channel whose messages a batch changes.
#[derive(Default)]
pub(super) struct ChangeSet {
    /// Whether a message was added above all the others.
    pub has_appends: bool,
    /// Whether any other message was added, changed or deleted within the tail buffer.
    pub has_tail_changes: bool,
    /// The starts of the buckets that were split, or that changed below the tail buffer.
    pub buckets: BTreeSet<MessageId>,
}

impl ChangeSet {
    pub(super) fn is_empty(&self) -> bool {
        !self.has_appends && self.is_append_only()
    }

    pub(super) fn is_append_only(&self) -> bool {
        !self.has_tail_changes && self.buckets.is_empty()
    }
}

/// The version of the last change of each kind.
pub(super) struct CacheVersions {
    /// The version at which the state was created, which identifies it.
    pub initial: u64,
    /// The last change of any message.
    pub latest: u64,
    /// The last change other than an append.
    pub non_append: u64,
    /// The last append.
    pub append: u64,
    /// The last other change within the tail buffer.
    pub tail: u64,
    /// The last changes below the tail buffer, in ascending order of id. Each entry covers the ids up to the next, and
    /// ids below the first have `initial`. They are not stored in the bucket index, since they outlive emptied buckets.
    history: Vec<(MessageId, u64)>,
}

fn allocate_version() -> u64 {
    static NEXT_VERSION: AtomicU64 = AtomicU64::new(1);
    NEXT_VERSION.fetch_add(1, Relaxed)
}

impl CacheVersions {
    pub(super) fn new() -> Self {
        let initial = allocate_version();
        Self { initial, latest: initial, non_append: initial, append: initial, tail: initial, history: Vec::new() }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.history.capacity() * size_of::<(MessageId, u64)>()
    }

    /// The version of the messages below the tail buffer in the bucket that begins at `start`.
    pub(super) fn get_bucket_version(&self, start: MessageId) -> u64 {
        self.get_history_version(&(start..=start))
    }

    /// The version of the last change below the tail buffer that may have affected one of `ids`.
    pub(super) fn get_history_version(&self, ids: &RangeInclusive<MessageId>) -> u64 {
        let first_index = self.count_entries_through(*ids.start()).saturating_sub(1);
        let entries = self.history[first_index..].iter().take_while(|(low, _)| low <= ids.end());
        entries.map(|&(_, version)| version).max().unwrap_or(self.initial)
    }

    /// Records a batch. `buckets` is the index after it, and `tail_floor` is the floor before it.
    pub(super) fn record_changes(&mut self, changes: &ChangeSet, buckets: &BucketIndex, tail_floor: MessageId) {
        if changes.is_empty() {
            return;
        }
        self.latest = allocate_version();
        if changes.has_appends {
            self.append = self.latest;
        }
        if changes.has_tail_changes {
            self.tail = self.latest;
        }
        if !changes.is_append_only() {
            self.non_append = self.latest;
        }
        for &start in changes.buckets.range(..tail_floor) {
            let end = buckets.find_next_start(start).map_or(tail_floor, |next_start| next_start.min(tail_floor));
            let replaced = self.history.partition_point(|&(low, _)| low < start)..self.count_entries_through(end);
            let version_at_end = self.get_history_version(&(end..=end));
            self.history.splice(replaced, [(start, self.latest), (end, version_at_end)]);
        }
    }

    /// Records that the tail buffer was extended down to `tail_floor`. Later changes to the added messages have only
    /// the tail's version, so this invalidates what was cached of their buckets.
    pub(super) fn record_tail_extension(&mut self, buckets: &BucketIndex, tail_floor: MessageId) {
        let start = buckets.find_bucket(tail_floor).map_or(MessageId::ZERO, |(start, _)| start);
        self.latest = allocate_version();
        self.history.retain(|&(low, _)| low < start);
        self.history.push((start, self.latest));
    }

    fn count_entries_through(&self, id: MessageId) -> usize {
        self.history.partition_point(|&(low, _)| low <= id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Bucket;

    fn create_index(starts: &[u64]) -> BucketIndex {
        let mut index = BucketIndex::default();
        let bucket = Bucket { message_count: 1, written_weight: 1 };
        index.update(&starts.iter().map(|&start| (MessageId(start), bucket)).collect());
        index
    }

    fn record_change(versions: &mut CacheVersions, start: u64, buckets: &BucketIndex, tail_floor: u64) -> u64 {
        let changes = ChangeSet { buckets: [MessageId(start)].into(), ..ChangeSet::default() };
        versions.record_changes(&changes, buckets, MessageId(tail_floor));
        versions.latest
    }

    fn get_version(versions: &CacheVersions, low: u64, high: u64) -> u64 {
        versions.get_history_version(&(MessageId(low)..=MessageId(high)))
    }

    #[test]
    fn a_change_affects_only_the_part_of_its_bucket_below_the_tail() {
        let buckets = create_index(&[100, 200, 300]);
        let mut versions = CacheVersions::new();
        let initial = versions.initial;
        let first = record_change(&mut versions, 300, &buckets, 350);
        let second = record_change(&mut versions, 200, &buckets, 350);
        let actual = [199, 200, 299, 300, 349, 350].map(|id| get_version(&versions, id, id));
        assert_eq!(actual, [initial, second, second, first, first, initial]);
        assert_eq!((get_version(&versions, 0, 999), versions.tail, versions.append), (second, initial, initial));
    }

    #[test]
    fn the_version_of_an_emptied_bucket_remains_and_spares_its_predecessor() {
        let mut versions = CacheVersions::new();
        let version = record_change(&mut versions, 200, &create_index(&[100, 300]), 350);
        assert_eq!(get_version(&versions, 250, 250), version);
        assert_eq!(versions.get_bucket_version(MessageId(100)), versions.initial);
    }

    #[test]
    fn a_moving_tail_floor_adds_no_entries() {
        let buckets = create_index(&[100]);
        let mut versions = CacheVersions::new();
        for tail_floor in 200..300 {
            record_change(&mut versions, 100, &buckets, tail_floor);
        }
        assert_eq!(versions.history.len(), 2);
        for tail_floor in (200..300).rev() {
            versions.record_tail_extension(&buckets, MessageId(tail_floor));
        }
        assert_eq!(versions.history, [(MessageId(100), versions.latest)]);
    }
}
