//! A CLOCK cache whose entries are pinned while they are in use.
//!
//! A key has exactly one entry for as long as that is pinned, so the entry can be authoritative. The cache has many
//! small hash tables, because resizing one large table would pause its users.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use hashbrown::HashTable;
use parking_lot::Mutex;

/// The budget of one shard, which keeps a resize to a few thousand entries.
const SHARD_BYTES: usize = 512 << 10;

pub(crate) struct PinnedCache<T> {
    shards: Box<[Mutex<Shard<T>>]>,
    next_shard_index: AtomicUsize,
    bytes: AtomicUsize,
    count: AtomicUsize,
}

struct Shard<T> {
    entries: HashTable<Arc<CacheEntry<T>>>,
    /// The index of the last entry that eviction examined.
    clock_hand: usize,
}

pub(crate) struct CacheEntry<T> {
    value: T,
    hash: u64,
    bytes: AtomicUsize,
    is_referenced: AtomicBool,
}

pub(crate) struct PinResult<T> {
    pub entry: Arc<CacheEntry<T>>,
    pub is_new: bool,
}

impl<T> CacheEntry<T> {
    /// The hash of its key.
    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }
}

impl<T> Deref for CacheEntry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> PinnedCache<T> {
    /// The size of an entry without heap data: its allocation, and its bucket in a table that is half full.
    pub(crate) const ENTRY_BYTES: usize = size_of::<CacheEntry<T>>() + 16 + 18;

    /// Sizes the shards for entries that total about `budget_bytes`.
    pub(crate) fn new(budget_bytes: usize) -> Self {
        let shard = |_| Mutex::new(Shard { entries: HashTable::new(), clock_hand: 0 });
        let shards = (0..(budget_bytes / SHARD_BYTES).next_power_of_two()).map(shard).collect();
        Self { shards, next_shard_index: AtomicUsize::new(0), bytes: AtomicUsize::new(0), count: AtomicUsize::new(0) }
    }

    fn get_shard(&self, hash: u64) -> &Mutex<Shard<T>> {
        // The tables use a hash's lowest and highest bits.
        self.get_shard_at((hash >> 32) as usize)
    }

    fn get_shard_at(&self, index: usize) -> &Mutex<Shard<T>> {
        &self.shards[index & (self.shards.len() - 1)]
    }

    /// Finds an entry without marking it as referenced.
    pub(crate) fn peek(&self, hash: u64, is_match: impl Fn(&T) -> bool) -> Option<Arc<CacheEntry<T>>> {
        self.get_shard(hash).lock().entries.find(hash, |entry| is_match(entry)).cloned()
    }

    /// Finds or creates an entry, which cannot be evicted while the result is held.
    pub(crate) fn pin(
        &self,
        hash: u64,
        is_match: impl Fn(&T) -> bool,
        create_value: impl FnOnce() -> T,
    ) -> PinResult<T> {
        let mut shard = self.get_shard(hash).lock();
        if let Some(entry) = shard.entries.find(hash, |entry| is_match(entry)) {
            entry.is_referenced.store(true, Relaxed);
            return PinResult { entry: entry.clone(), is_new: false };
        }
        let bytes = AtomicUsize::new(Self::ENTRY_BYTES);
        let entry = Arc::new(CacheEntry { value: create_value(), hash, bytes, is_referenced: AtomicBool::new(false) });
        shard.entries.insert_unique(hash, entry.clone(), |entry| entry.hash);
        self.bytes.fetch_add(Self::ENTRY_BYTES, Relaxed);
        self.count.fetch_add(1, Relaxed);
        PinResult { entry, is_new: true }
    }

    /// Records what a pinned entry now holds on the heap.
    pub(crate) fn set_heap_bytes(&self, entry: &CacheEntry<T>, heap_bytes: usize) {
        let bytes = Self::ENTRY_BYTES + heap_bytes;
        self.bytes.fetch_add(bytes.wrapping_sub(entry.bytes.swap(bytes, Relaxed)), Relaxed);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn len(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// Evicts until at most `limit` bytes are held, or `max_skips` consecutive entries could not be evicted.
    pub(crate) fn evict_to(&self, limit: usize, max_skips: usize) {
        let mut skip_count = 0;
        let mut empty_shard_count = 0;
        // An entry that is skipped twice is pinned, and a few of those must not cause many passes over empty shards.
        while self.bytes() > limit
            && skip_count < max_skips.min(2 * self.len())
            && empty_shard_count < 2 * self.shards.len()
        {
            let mut shard = self.get_shard_at(self.next_shard_index.fetch_add(1, Relaxed)).lock();
            if shard.entries.is_empty() {
                empty_shard_count += 1;
                continue;
            }
            let evicted = shard.evict_next();
            drop(shard);
            match evicted {
                Some(entry) => {
                    self.record_eviction(&entry);
                    (skip_count, empty_shard_count) = (0, 0);
                }
                None => skip_count += 1,
            }
        }
    }

    /// Evicts every unpinned entry for which `is_obsolete` is true.
    pub(crate) fn evict_if(&self, is_obsolete: impl Fn(&T) -> bool) {
        for shard in &self.shards {
            let is_evictable = |entry: &mut Arc<CacheEntry<T>>| Arc::strong_count(entry) == 1 && is_obsolete(entry);
            let evicted: Vec<_> = shard.lock().entries.extract_if(is_evictable).collect();
            evicted.iter().for_each(|entry| self.record_eviction(entry));
        }
    }

    fn record_eviction(&self, entry: &CacheEntry<T>) {
        self.bytes.fetch_sub(entry.bytes.load(Relaxed), Relaxed);
        self.count.fetch_sub(1, Relaxed);
    }
}

impl<T> Shard<T> {
    /// Advances to the next entry, and evicts it unless it is pinned or referenced. The shard must not be empty.
    fn evict_next(&mut self) -> Option<Arc<CacheEntry<T>>> {
        loop {
            self.clock_hand = (self.clock_hand + 1) % self.entries.num_buckets();
            if let Ok(slot) = self.entries.get_bucket_entry(self.clock_hand) {
                // Pinning needs this shard's lock, so a count of one cannot increase.
                let is_retained = Arc::strong_count(slot.get()) > 1 || slot.get().is_referenced.swap(false, Relaxed);
                return (!is_retained).then(|| slot.remove().0);
            }
        }
    }
}
