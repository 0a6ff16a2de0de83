//! The index of a channel's buckets.
//!
//! A bucket is one partition of the messages table. It is closed by size, so a quiet channel is one read and a busy one
//! has no oversized partition. An empty bucket is removed from the index, so no read scans its tombstones.

use std::collections::BTreeMap;

use throng_model::MessageId;

/// A message has a weight of one, plus one for each multiple of this size.
const BYTES_PER_WEIGHT: usize = 2048;
/// The newest bucket's row may exclude fewer messages than this, and fewer bytes than [`MAX_UNFLUSHED_BYTES`]. A load
/// reads at least that much, and counts them again.
pub(crate) const MAX_UNFLUSHED_MESSAGES: usize = 32;
pub(crate) const MAX_UNFLUSHED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bucket {
    /// The number of messages in it.
    pub message_count: u64,
    /// The total weight of the messages written to it. Deleted ones count, since a scan reads their tombstones.
    pub written_weight: u64,
}

impl Bucket {
    pub(crate) fn add_message(&mut self, bytes: usize) {
        self.message_count += 1;
        self.written_weight += get_message_weight(bytes);
    }
}

pub(crate) fn get_message_weight(bytes: usize) -> u64 {
    1 + (bytes / BYTES_PER_WEIGHT) as u64
}

/// The messages that the newest bucket's row does not count yet.
#[derive(Clone, Copy, Default)]
pub(crate) struct UnflushedCounts {
    pub message_count: usize,
    pub bytes: usize,
}

/// The non-empty buckets, in ascending order. Each is identified by its lowest id, and extends to the next.
#[derive(Clone, Default)]
pub(crate) struct BucketIndex {
    entries: Vec<(MessageId, Bucket)>,
    message_count: u64,
}

/// The part of one bucket that a read may need.
#[derive(Clone, Copy)]
pub(crate) struct BucketSpan {
    pub bucket: MessageId,
    pub low: MessageId,
    pub high: MessageId,
    pub message_count: u64,
}

impl BucketIndex {
    /// The number of messages in the channel.
    pub(crate) fn message_count(&self) -> u64 {
        self.message_count
    }

    pub(crate) fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<(MessageId, Bucket)>()
    }

    pub(crate) fn get_newest(&self) -> Option<(MessageId, Bucket)> {
        self.entries.last().copied()
    }

    /// The bucket that `id` falls in. There is none below the first.
    pub(crate) fn find_bucket(&self, id: MessageId) -> Option<(MessageId, Bucket)> {
        self.entries[..self.count_buckets_through(id)].last().copied()
    }

    /// The start of the first bucket that begins above `id`.
    pub(crate) fn find_next_start(&self, id: MessageId) -> Option<MessageId> {
        self.entries.get(self.count_buckets_through(id)).map(|&(start, _)| start)
    }

    /// Whether an entire bucket is at or below `id`, which proves that a message is.
    pub(crate) fn has_bucket_below(&self, id: MessageId) -> bool {
        self.count_buckets_through(id.next()) > 1
    }

    /// Replaces or inserts buckets, and removes those without messages.
    pub(crate) fn update(&mut self, changes: &BTreeMap<MessageId, Bucket>) {
        for (&start, &bucket) in changes {
            self.message_count += bucket.message_count;
            let index = self.entries.partition_point(|&(other, _)| other < start);
            if self.entries.get(index).is_some_and(|&(other, _)| other == start) {
                self.message_count -= self.entries.remove(index).1.message_count;
            }
            if bucket.message_count > 0 {
                self.entries.reserve_exact(usize::from(self.entries.is_empty()));
                self.entries.insert(index, (start, bucket));
            }
        }
    }

    /// The spans that hold the `count` messages from `high` downwards, nearest first.
    pub(crate) fn list_spans_descending(&self, high: MessageId, count: usize) -> Vec<BucketSpan> {
        let indexes = (0..self.count_buckets_through(high)).rev();
        take_spans(indexes.map(|index| self.get_span(index, MessageId::ZERO, high)), count)
    }

    /// The spans that hold the `count` messages from `low` upwards and no higher than `high`, nearest first.
    pub(crate) fn list_spans_ascending(&self, low: MessageId, high: MessageId, count: usize) -> Vec<BucketSpan> {
        let indexes = self.count_buckets_through(low).saturating_sub(1)..self.count_buckets_through(high);
        take_spans(indexes.map(|index| self.get_span(index, low, high)), count)
    }

    /// The span of the entire bucket that begins at `start`.
    pub(crate) fn get_full_span(&self, start: MessageId) -> Option<BucketSpan> {
        let index = self.entries.binary_search_by_key(&start, |&(start, _)| start).ok()?;
        Some(self.get_span(index, MessageId::ZERO, MessageId::MAX))
    }

    fn count_buckets_through(&self, id: MessageId) -> usize {
        self.entries.partition_point(|&(start, _)| start <= id)
    }

    fn get_span(&self, index: usize, low: MessageId, high: MessageId) -> BucketSpan {
        let (bucket, Bucket { message_count, .. }) = self.entries[index];
        let end = self.entries.get(index + 1).map_or(MessageId::MAX, |&(next, _)| next.previous());
        BucketSpan { bucket, low: low.max(bucket), high: high.min(end), message_count }
    }
}

/// Takes spans until they hold `count` messages. The first may hold none within its bounds, so it is not counted.
fn take_spans(mut spans: impl Iterator<Item = BucketSpan>, count: usize) -> Vec<BucketSpan> {
    let first = spans.next();
    let mut message_count = 0;
    let rest = spans.take_while(|span| {
        let is_needed = message_count < count as u64;
        message_count += span.message_count;
        is_needed
    });
    first.into_iter().chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update_counts(index: &mut BucketIndex, counts: &[(u64, u64)]) {
        let to_entry = |&(start, message_count)| (MessageId(start), Bucket { message_count, written_weight: 10 });
        index.update(&counts.iter().map(to_entry).collect());
    }

    fn create_index() -> BucketIndex {
        let mut index = BucketIndex::default();
        update_counts(&mut index, &[(100, 5), (200, 5), (300, 5), (400, 5)]);
        index
    }

    fn list_bounds(spans: Vec<BucketSpan>) -> Vec<(u64, u64)> {
        spans.iter().map(|span| (span.low.0, span.high.0)).collect()
    }

    #[test]
    fn finds_the_bucket_that_covers_an_id() {
        let index = create_index();
        let starts = [99, 100, 199, 200, 999].map(|id| index.find_bucket(MessageId(id)).map(|(start, _)| start.0));
        assert_eq!(starts, [None, Some(100), Some(100), Some(200), Some(400)]);
        assert!(!index.has_bucket_below(MessageId(198)) && index.has_bucket_below(MessageId(199)));
    }

    #[test]
    fn removes_an_emptied_bucket_and_extends_its_predecessor() {
        let mut index = create_index();
        update_counts(&mut index, &[(200, 0), (300, 2)]);
        assert_eq!(index.message_count(), 12);
        assert!(index.get_full_span(MessageId(200)).is_none());
        assert_eq!(index.get_full_span(MessageId(100)).unwrap().high, MessageId(299));
    }

    #[test]
    fn lists_enough_spans_without_counting_the_first() {
        let index = create_index();
        assert_eq!(list_bounds(index.list_spans_descending(MessageId(450), 5)), [(400, 450), (300, 399)]);
        assert_eq!(index.list_spans_descending(MessageId(450), 6).len(), 3);
        let spans = index.list_spans_ascending(MessageId(150), MessageId(320), 100);
        assert_eq!(list_bounds(spans), [(150, 199), (200, 299), (300, 320)]);
    }
}
