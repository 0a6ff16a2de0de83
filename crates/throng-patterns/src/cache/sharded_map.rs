//! The shards, each behind a lock. A coalescer's lock is always acquired before a shard's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::Equivalent;
use tokio::sync::Notify;

use super::CacheStats;
use super::clock::{Clock, Nanos};
use super::shard::{CacheShard, Hit, RefreshToken, ShardConfig};
use crate::sync::{Padded, RwLock, get_shard_index};

pub(super) type Weigher<K, V> = Box<dyn Fn(&K, &V) -> usize + Send + Sync>;

struct LockedShard<K, V> {
    hits: AtomicU64,
    contents: RwLock<CacheShard<K, V>>,
    misses: AtomicU64,
}

pub(super) struct ShardedMap<K, V> {
    shards: Box<[Padded<LockedShard<K, V>>]>,
    weigh: Weigher<K, V>,
    pub(super) clock: Clock,
    /// Notified when the earliest refresh of a shard moves earlier.
    pub(super) rescheduled: Notify,
}

impl<K: Eq + Clone, V: Clone> ShardedMap<K, V> {
    /// `shard_count` is a power of two.
    pub(super) fn new(shard_count: usize, config: ShardConfig, weigh: Weigher<K, V>) -> Self {
        let shard = |_| {
            Padded(LockedShard {
                hits: 0.into(),
                contents: RwLock::new(CacheShard::new(config.clone())),
                misses: 0.into(),
            })
        };
        Self { shards: (0..shard_count).map(shard).collect(), weigh, clock: Clock::start(), rescheduled: Notify::new() }
    }

    #[inline]
    fn get_shard(&self, hash: u64) -> &LockedShard<K, V> {
        &self.shards[get_shard_index(hash, self.shards.len())].0
    }

    fn update_shard(&self, hash: u64, update: impl FnOnce(&mut CacheShard<K, V>)) {
        let mut contents = self.get_shard(hash).contents.write();
        let previous_due = contents.next_due();
        update(&mut contents);
        let is_earlier =
            contents.next_due().is_some_and(|due| previous_due.is_none_or(|previous_due| due < previous_due));
        drop(contents);
        if is_earlier {
            self.rescheduled.notify_one();
        }
    }

    /// A reader's lookup. It updates the counters and requests a refresh.
    #[inline]
    pub(super) fn get<Q>(&self, hash: u64, key: &Q, now: Nanos, max_age: Nanos) -> Option<Hit<V>>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let shard = self.get_shard(hash);
        let Some(hit) = shard.contents.read().get(hash, key, now, max_age) else {
            shard.misses.fetch_add(1, Relaxed);
            return None;
        };
        shard.hits.fetch_add(1, Relaxed);
        if hit.needs_refresh_request {
            self.request_refresh(hash, key, max_age);
        }
        Some(hit)
    }

    #[cold]
    fn request_refresh<Q: Equivalent<K> + ?Sized>(&self, hash: u64, key: &Q, max_age: Nanos) {
        self.update_shard(hash, |contents| contents.request_refresh(hash, key, max_age));
    }

    pub(super) fn peek(&self, hash: u64, key: &K, now: Nanos, max_age: Nanos) -> Option<Hit<V>> {
        self.get_shard(hash).contents.read().get(hash, key, now, max_age)
    }

    pub(super) fn put(&self, hash: u64, key: &K, value: V, started_at: Nanos) {
        let weight = (self.weigh)(key, &value);
        self.update_shard(hash, |contents| contents.put(hash, key, value, weight, started_at));
    }

    pub(super) fn remove<Q: Equivalent<K> + ?Sized>(&self, hash: u64, key: &Q) {
        self.update_shard(hash, |contents| contents.remove(hash, key));
    }

    pub(super) fn remove_if(&self, predicate: impl Fn(&K, &V) -> bool) {
        self.shards.iter().for_each(|shard| shard.0.contents.write().remove_if(&predicate));
    }

    pub(super) fn clear(&self) -> Vec<CacheShard<K, V>> {
        self.shards.iter().map(|shard| shard.0.contents.write().clear()).collect()
    }

    /// Starts the most overdue refresh. If none is due, returns the delay until the next scheduled one, if any.
    pub(super) fn begin_refresh(&self) -> Result<RefreshToken<K>, Option<Nanos>> {
        let scheduled = self.shards.iter().filter_map(|shard| Some((shard.0.contents.read().next_due()?, &shard.0)));
        let (due, shard) = scheduled.min_by_key(|&(due, _)| due).ok_or(None)?;
        let now = self.clock.now();
        shard.contents.write().begin_refresh(now).ok_or(Some(due.saturating_sub(now)))
    }

    pub(super) fn end_refresh(&self, token: &RefreshToken<K>, succeeded: bool) {
        let now = self.clock.now();
        self.update_shard(token.hash, |contents| contents.end_refresh(token, succeeded, now));
    }

    pub(super) fn stats(&self) -> CacheStats {
        self.shards.iter().fold(CacheStats::default(), |sum, Padded(shard)| {
            let shard_stats = shard.contents.read().stats();
            CacheStats {
                hits: sum.hits + shard.hits.load(Relaxed),
                misses: sum.misses + shard.misses.load(Relaxed),
                refreshes: sum.refreshes + shard_stats.refreshes,
                failed_refreshes: sum.failed_refreshes + shard_stats.failed_refreshes,
                evictions: sum.evictions + shard_stats.evictions,
                entries: sum.entries + shard_stats.entries,
                bytes: sum.bytes + shard_stats.bytes,
                ..sum
            }
        })
    }
}
