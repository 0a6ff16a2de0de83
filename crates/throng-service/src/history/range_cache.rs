//! Caches recently read ranges of messages below the tail buffer. Readers who scroll back rarely request the same page,
//! but any page within the cached ranges needs no read of the store.
//!
//! The key includes the bucket's version, so a change below the tail invalidates the ranges of one bucket. The cache
//! has only the memory that channels and read states do not use.

use std::ops::Range;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use quick_cache::{Weighter, sync::Cache};
use throng_model::MessageId;
use throng_store::{RangeQuery, RawRow, Rows};

use super::{buckets::BucketSpan, encoded_message::decode_message_id};

/// A shard must hold many buckets, and a full bucket takes a few megabytes.
const SHARD_BYTES: usize = 32 << 20;

/// Every message from `low` to `high`, newest first. Keys are truncated to their ids.
#[derive(Clone)]
struct CachedRange {
    low: MessageId,
    high: MessageId,
    rows: Arc<Rows>,
}

/// The cached ranges of one bucket, in order and without overlap.
#[derive(Clone, Default)]
struct BucketRanges {
    ranges: Arc<[CachedRange]>,
    bytes: usize,
}

#[derive(Clone)]
struct ByteWeigher;

impl Weighter<(u64, MessageId), BucketRanges> for ByteWeigher {
    fn weight(&self, _: &(u64, MessageId), bucket: &BucketRanges) -> u64 {
        bucket.bytes as u64 + 128
    }
}

pub(crate) struct RangeCache {
    /// By version and bucket.
    cache: Cache<(u64, MessageId), BucketRanges, ByteWeigher>,
    /// A copy of the cache's capacity, which can be read without locking its shards.
    capacity: AtomicUsize,
}

impl RangeCache {
    pub(crate) fn new(max_bytes: usize) -> Self {
        let options = quick_cache::OptionsBuilder::new()
            .shards((max_bytes / SHARD_BYTES).clamp(1, 64))
            .estimated_items_capacity(max_bytes / (64 << 10) + 64)
            .weight_capacity(max_bytes as u64)
            .build()
            .expect("every option is set");
        let cache = Cache::with_options(options, ByteWeigher, Default::default(), Default::default());
        Self { cache, capacity: max_bytes.into() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.cache.weight() as usize
    }

    /// Limits the cache to `bytes`. The capacity changes by at least `step`, since a change locks every shard.
    pub(crate) fn set_capacity(&self, bytes: usize, step: usize) {
        let capacity = self.capacity.load(Relaxed);
        if capacity > bytes || capacity + 2 * step < bytes {
            self.capacity.store(bytes.saturating_sub(step), Relaxed);
            self.cache.set_capacity(bytes.saturating_sub(step) as u64);
        }
    }

    /// Returns the result of `query`, which reads `span`, if all of it is cached.
    pub(crate) fn get_range(&self, version: u64, span: &BucketSpan, query: &RangeQuery) -> Option<Rows> {
        let ranges = self.cache.get(&(version, span.bucket))?.ranges;
        let is_ascending = query.reverse;
        let mut rows = Rows::with_capacity(query.limit);
        let mut next = if is_ascending { span.low } else { span.high };
        loop {
            let range = ranges.get(ranges.partition_point(|range| range.high < next))?;
            if range.low > next {
                return None;
            }
            let indexes = range.find_indexes(span);
            let remaining_count = query.limit - rows.len();
            if is_ascending {
                indexes.rev().take(remaining_count).for_each(|index| rows.extend_from(&range.rows, index..index + 1));
            } else {
                rows.extend_from(&range.rows, indexes.start..indexes.end.min(indexes.start + remaining_count));
            }
            if query.is_filled_by(&rows) {
                // Only the store determines where a read of large messages is truncated.
                return (rows.value_bytes() < query.max_bytes).then_some(rows);
            }
            next = match is_ascending {
                true if range.high < span.high => range.high.next(),
                false if range.low > span.low => range.low.previous(),
                _ => return Some(rows),
            };
        }
    }

    /// Caches the uncached parts of `rows`, the store's result for `query`. Of two concurrent calls, one may be lost.
    pub(crate) fn insert_range(&self, version: u64, span: &BucketSpan, query: &RangeQuery, rows: &Rows) {
        if self.capacity.load(Relaxed) == 0 {
            return;
        }
        let BucketSpan { mut low, mut high, .. } = *span;
        let mut descending_rows = Vec::from_iter(rows.raw());
        if query.is_filled_by(rows) {
            let Some(&last) = descending_rows.last() else { return };
            *if query.reverse { &mut high } else { &mut low } = get_id(last);
        }
        if query.reverse {
            descending_rows.reverse();
        }
        let key = (version, span.bucket);
        let BucketRanges { ranges: old, mut bytes } = self.cache.get(&key).unwrap_or_default();
        let mut create_range = |low, high| {
            let range = CachedRange::new(&descending_rows, low, high);
            // With its other allocations, and the allocator's rounding.
            bytes += range.rows.heap_bytes() * 9 / 8 + size_of::<CachedRange>() + size_of::<Rows>() + 32;
            range
        };
        let mut new = Vec::with_capacity(old.len() + 2);
        let mut uncached_from = Some(low);
        for range in old.iter() {
            if let Some(from) = uncached_from.filter(|&from| from <= range.high) {
                if from < range.low {
                    new.push(create_range(from, high.min(range.low.previous())));
                }
                uncached_from = (range.high < high).then(|| range.high.next());
            }
            new.push(range.clone());
        }
        new.extend(uncached_from.map(|from| create_range(from, high)));
        self.cache.insert(key, BucketRanges { ranges: new.into(), bytes });
    }
}

impl CachedRange {
    fn new(descending_rows: &[RawRow], low: MessageId, high: MessageId) -> Self {
        let included_rows = descending_rows.iter().filter(|&&row| (low..=high).contains(&get_id(row)));
        let rows = included_rows.map(|row| RawRow { key: &row.key[row.key.len() - size_of::<MessageId>()..], ..*row });
        Self { low, high, rows: Arc::new(Rows::packed(rows)) }
    }

    /// The indexes of its rows within `span`. It searches only where a bound of `span` is inside the range.
    fn find_indexes(&self, span: &BucketSpan) -> Range<usize> {
        let start = if span.high < self.high { self.rows.partition_point(|row| get_id(row) > span.high) } else { 0 };
        let end = if span.low > self.low {
            self.rows.partition_point(|row| get_id(row) >= span.low)
        } else {
            self.rows.len()
        };
        start..end
    }
}

fn get_id(row: RawRow) -> MessageId {
    decode_message_id(row).expect("a store returns complete keys")
}

#[cfg(test)]
mod tests {
    use throng_store::Row;

    use super::*;
    use crate::schema::MessageRow;

    const VERSION: u64 = 7;

    /// A read of a bucket in which every even id exists.
    struct Read {
        span: BucketSpan,
        query: RangeQuery,
        expected_ids: Vec<u64>,
    }

    impl Read {
        fn new(low: u64, high: u64, limit: usize, is_ascending: bool) -> Self {
            let mut expected_ids: Vec<_> = (low..=high).filter(|id| id % 2 == 0).collect();
            if !is_ascending {
                expected_ids.reverse();
            }
            expected_ids.truncate(limit);
            let span =
                BucketSpan { bucket: MessageId::ZERO, low: MessageId(low), high: MessageId(high), message_count: 50 };
            let query = RangeQuery::new(MessageRow::partition("c", 0, 0)).limit(limit).reverse(is_ascending);
            Self { span, query, expected_ids }
        }

        fn insert_into(&self, cache: &RangeCache) {
            let mut rows = Rows::default();
            for &id in &self.expected_ids {
                let mut key = Vec::new();
                MessageRow { channel_id: "c", id, ..MessageRow::default() }.put_key(&mut key);
                rows.push(RawRow { key: &key, value: b"value" });
            }
            cache.insert_range(VERSION, &self.span, &self.query, &rows);
        }

        fn get_from(&self, cache: &RangeCache, version: u64) -> Option<Vec<u64>> {
            Some(cache.get_range(version, &self.span, &self.query)?.raw().map(|row| get_id(row).0).collect())
        }
    }

    #[test]
    fn serves_a_read_across_adjacent_ranges_of_its_version_only() {
        let cache = RangeCache::new(1 << 20);
        let read = Read::new(12, 38, 100, true);
        Read::new(10, 19, 100, false).insert_into(&cache);
        Read::new(21, 40, 100, false).insert_into(&cache);
        assert_eq!(read.get_from(&cache, VERSION), None);
        Read::new(15, 25, 100, false).insert_into(&cache);
        assert_eq!(read.get_from(&cache, VERSION), Some(read.expected_ids.clone()));
        assert_eq!(read.get_from(&cache, VERSION + 1), None);
    }

    #[test]
    fn returns_what_the_store_would_for_random_reads() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut hit_count = 0;
        for _ in 0..100 {
            let cache = RangeCache::new(1 << 20);
            for _ in 0..30 {
                let low = rng.u64(1..100);
                let read = Read::new(low, rng.u64(low..100), rng.usize(1..10), rng.bool());
                match read.get_from(&cache, VERSION) {
                    Some(ids) => {
                        assert_eq!(ids, read.expected_ids);
                        hit_count += 1;
                    }
                    None => read.insert_into(&cache),
                }
            }
        }
        assert!(hit_count > 300, "{hit_count} reads were served from the cache");
    }
}
