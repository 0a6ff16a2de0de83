//! The entries of one shard, with their sizes and refresh timers.
//!
//! A hit requests one refresh. So a key that is not read again costs at most one more load, and a key that is read only
//! once costs none.

use std::collections::BTreeSet;
use std::time::Duration;

use hashbrown::{Equivalent, HashTable};

use super::CacheStats;
use super::clock::{Nanos, to_nanos};
use super::sieve::{Id, Sieve};
use crate::backoff::{Backoff, apply_jitter};

const NOT_REQUESTED: Nanos = Nanos::MAX;

#[derive(Clone)]
pub(super) struct ShardConfig {
    pub(super) shard_bytes: usize,
    pub(super) refresh_after: Nanos,
    pub(super) backoff: Backoff,
}

#[derive(Clone, Copy, PartialEq)]
enum RefreshState {
    Idle,
    Due(Nanos),
    /// The sequence number distinguishes this refresh from one of an earlier entry with the same key.
    Running(u64),
}

struct Entry<K, V> {
    key: K,
    value: V,
    started_at: Nanos,
    /// The smallest maximum age among the hits since the last refresh began.
    requested_max_age: Nanos,
    hash: u64,
    bytes: usize,
    refresh: RefreshState,
    failure_count: u32,
    retry_at: Nanos,
}

pub(super) struct Hit<V> {
    pub(super) value: V,
    pub(super) started_at: Nanos,
    /// No refresh is scheduled early enough for this reader: call [`CacheShard::request_refresh`].
    pub(super) needs_refresh_request: bool,
}

/// A started refresh. Its result must be reported to [`CacheShard::end_refresh`].
pub(super) struct RefreshToken<K> {
    pub(super) key: K,
    pub(super) hash: u64,
    sequence_number: u64,
    requested_max_age: Nanos,
}

pub(super) struct CacheShard<K, V> {
    index: HashTable<Id>,
    entries: Sieve<Entry<K, V>>,
    timers: BTreeSet<(Nanos, Id)>,
    bytes: usize,
    config: ShardConfig,
    counters: CacheStats,
}

impl<K: Eq + Clone, V: Clone> CacheShard<K, V> {
    /// An entry's slab slot, counted twice because the slab doubles, plus its share of the index and the timers.
    const OVERHEAD_BYTES: usize = 2 * Sieve::<Entry<K, V>>::NODE_BYTES + 64;

    pub(super) fn new(config: ShardConfig) -> Self {
        let counters = CacheStats::default();
        Self { index: HashTable::new(), entries: Sieve::new(), timers: BTreeSet::new(), bytes: 0, config, counters }
    }

    pub(super) fn stats(&self) -> CacheStats {
        CacheStats { entries: self.index.len() as u64, bytes: self.bytes as u64, ..self.counters }
    }

    #[inline]
    fn find<Q: Equivalent<K> + ?Sized>(&self, hash: u64, key: &Q) -> Option<Id> {
        self.index.find(hash, |&id| key.equivalent(&self.entries[id].key)).copied()
    }

    /// The value, if its load began no more than `max_age` before `now`.
    #[inline]
    pub(super) fn get<Q>(&self, hash: u64, key: &Q, now: Nanos, max_age: Nanos) -> Option<Hit<V>>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let id = self.find(hash, key)?;
        let entry = &self.entries[id];
        self.entries.visit(id);
        (now.saturating_sub(entry.started_at) <= max_age).then(|| Hit {
            value: entry.value.clone(),
            started_at: entry.started_at,
            needs_refresh_request: max_age < entry.requested_max_age,
        })
    }

    /// Schedules a refresh early enough for readers that accept `max_age`.
    pub(super) fn request_refresh<Q: Equivalent<K> + ?Sized>(&mut self, hash: u64, key: &Q, max_age: Nanos) {
        if let Some(id) = self.find(hash, key).filter(|&id| max_age < self.entries[id].requested_max_age) {
            self.entries[id].requested_max_age = max_age;
            self.schedule_refresh(id);
        }
    }

    pub(super) fn put(&mut self, hash: u64, key: &K, value: V, weight: usize, started_at: Nanos) {
        let bytes = weight.saturating_add(Self::OVERHEAD_BYTES);
        if bytes > self.config.shard_bytes {
            return self.remove(hash, key);
        }
        if let Some(id) = self.find(hash, key) {
            let entry = &mut self.entries[id];
            self.bytes = self.bytes - entry.bytes + bytes;
            (entry.bytes, entry.started_at, entry.failure_count, entry.retry_at) = (bytes, started_at, 0, 0);
            entry.value = value;
            self.schedule_refresh(id);
            return self.evict_to_fit(0);
        }
        self.evict_to_fit(bytes);
        let (key, requested_max_age, refresh) = (key.clone(), NOT_REQUESTED, RefreshState::Idle);
        let id = self.entries.push(Entry {
            key,
            value,
            started_at,
            requested_max_age,
            hash,
            bytes,
            refresh,
            failure_count: 0,
            retry_at: 0,
        });
        self.index.insert_unique(hash, id, |&id| self.entries[id].hash);
        self.bytes += bytes;
    }

    pub(super) fn remove<Q: Equivalent<K> + ?Sized>(&mut self, hash: u64, key: &Q) {
        if let Some(id) = self.find(hash, key) {
            self.remove_entry(id);
        }
    }

    pub(super) fn remove_if(&mut self, predicate: impl Fn(&K, &V) -> bool) {
        let is_match = |&id: &Id| predicate(&self.entries[id].key, &self.entries[id].value);
        let ids: Vec<_> = self.index.iter().copied().filter(is_match).collect();
        ids.into_iter().for_each(|id| self.remove_entry(id));
    }

    /// Returns the previous contents, which the caller must drop after releasing the locks.
    pub(super) fn clear(&mut self) -> Self {
        let empty = Self { counters: self.counters, ..Self::new(self.config.clone()) };
        std::mem::replace(self, empty)
    }

    pub(super) fn next_due(&self) -> Option<Nanos> {
        self.timers.first().map(|&(due, _)| due)
    }

    pub(super) fn begin_refresh(&mut self, now: Nanos) -> Option<RefreshToken<K>> {
        let &(_, id) = self.timers.first().filter(|&&(due, _)| due <= now)?;
        self.timers.pop_first();
        self.counters.refreshes += 1;
        let (entry, sequence_number) = (&mut self.entries[id], self.counters.refreshes);
        entry.refresh = RefreshState::Running(sequence_number);
        let requested_max_age = std::mem::replace(&mut entry.requested_max_age, NOT_REQUESTED);
        Some(RefreshToken { key: entry.key.clone(), hash: entry.hash, sequence_number, requested_max_age })
    }

    /// A failed refresh is retried without a new hit, while the value is within the requested maximum age.
    pub(super) fn end_refresh(&mut self, token: &RefreshToken<K>, succeeded: bool, now: Nanos) {
        self.counters.failed_refreshes += u64::from(!succeeded);
        let is_same_entry = |&id: &Id| self.entries[id].refresh == RefreshState::Running(token.sequence_number);
        let Some(id) = self.find(token.hash, &token.key).filter(is_same_entry) else { return };
        let entry = &mut self.entries[id];
        entry.refresh = RefreshState::Idle;
        if !succeeded {
            entry.failure_count = entry.failure_count.saturating_add(1);
            entry.retry_at = now.saturating_add(to_nanos(self.config.backoff.delay_after(entry.failure_count)));
            if now.saturating_sub(entry.started_at) < token.requested_max_age {
                entry.requested_max_age = entry.requested_max_age.min(token.requested_max_age);
            }
        }
        self.schedule_refresh(id);
    }

    /// Leaves half of the requested maximum age for the load and its retries.
    fn schedule_refresh(&mut self, id: Id) {
        let entry = &mut self.entries[id];
        match entry.refresh {
            RefreshState::Running(_) => return,
            RefreshState::Idle if entry.requested_max_age == NOT_REQUESTED => return,
            RefreshState::Idle => {}
            RefreshState::Due(due) => _ = self.timers.remove(&(due, id)),
        }
        let interval = apply_jitter(Duration::from_nanos(self.config.refresh_after.min(entry.requested_max_age / 2)));
        let due = entry.started_at.saturating_add(to_nanos(interval)).max(entry.retry_at);
        entry.refresh = RefreshState::Due(due);
        self.timers.insert((due, id));
    }

    fn evict_to_fit(&mut self, bytes: usize) {
        while self.bytes > self.config.shard_bytes - bytes
            && let Some(victim) = self.entries.select_victim()
        {
            self.counters.evictions += 1;
            self.remove_entry(victim);
        }
    }

    fn remove_entry(&mut self, id: Id) {
        let entry = self.entries.remove(id);
        if let Ok(indexed) = self.index.find_entry(entry.hash, |&other| other == id) {
            indexed.remove();
        }
        if let RefreshState::Due(due) = entry.refresh {
            self.timers.remove(&(due, id));
        }
        self.bytes -= entry.bytes;
    }
}
