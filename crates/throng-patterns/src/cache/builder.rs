//! The settings of a cache.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::Cache;
use super::clock::to_nanos;
use super::loader::CacheLoader;
use super::shard::ShardConfig;
use super::sharded_map::{ShardedMap, Weigher};
use crate::backoff::{Backoff, REFRESH_INITIAL_DELAY, REFRESH_MAX_DELAY};

const MAX_SHARDS: usize = 32;
const MIN_SHARD_BYTES: usize = 2 << 20;

/// The settings of a [`Cache`].
#[must_use]
pub struct CacheBuilder<K, V> {
    max_bytes: usize,
    weigh: Weigher<K, V>,
    max_age: Duration,
    refresh_after: Duration,
    max_refreshes: usize,
    backoff: Backoff,
}

impl<K, V> CacheBuilder<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// A cache of at most `max_bytes`. `weigh` returns the heap size of a key and its value, in bytes. The cache adds
    /// its own overhead.
    ///
    /// The budget is split among up to 32 shards of at least 2 MiB. A value larger than a shard is returned but not
    /// cached.
    pub fn new(max_bytes: usize, weigh: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        Self {
            max_bytes,
            weigh: Box::new(weigh),
            max_age: Duration::from_secs(60),
            refresh_after: Duration::MAX,
            max_refreshes: 64,
            backoff: Backoff::new(REFRESH_INITIAL_DELAY, REFRESH_MAX_DELAY),
        }
    }

    /// The maximum age of a returned value, whatever its reader accepts. The default is one minute.
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age, ..self }
    }

    /// The age at which a key in use is refreshed, if that is earlier than the default: half of the smallest maximum
    /// age that its readers accept. An outage shorter than the rest of that age causes no miss.
    pub fn refresh_after(self, refresh_after: Duration) -> Self {
        Self { refresh_after, ..self }
    }

    /// The maximum number of concurrent refreshes; 64 by default. Loads that a reader waits for are not limited.
    ///
    /// # Panics
    /// If it is zero.
    pub fn max_refreshes(self, max_refreshes: usize) -> Self {
        assert!(max_refreshes > 0, "`max_refreshes` is 0; it must be at least 1");
        Self { max_refreshes, ..self }
    }

    /// The delay after a failed refresh, which doubles from `initial_delay` to `max_delay`; by default 100 ms to 10 s.
    pub fn backoff(self, initial_delay: Duration, max_delay: Duration) -> Self {
        Self { backoff: Backoff::new(initial_delay, max_delay), ..self }
    }

    /// Starts the cache, with `load` as its source. Give `load` a timeout: a key has one load at a time.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn build<E, F>(self, load: impl Fn(K) -> F + Send + Sync + 'static) -> Cache<K, V, E>
    where
        E: Clone + Send + Sync + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        let mut refresher = JoinSet::new();
        let max_refreshes = self.max_refreshes;
        let loader = self.build_loader(load);
        refresher.spawn(loader.clone().run_refresh_loop(max_refreshes));
        Cache { loader, refresher: Arc::new(refresher) }
    }

    pub(super) fn build_loader<E, F>(self, load: impl Fn(K) -> F + Send + Sync + 'static) -> Arc<CacheLoader<K, V, E>>
    where
        E: Clone + Send + Sync + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        let shard_count = 1 << (self.max_bytes / MIN_SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2();
        let (shard_bytes, refresh_after) = (self.max_bytes / shard_count, to_nanos(self.refresh_after));
        let store =
            ShardedMap::new(shard_count, ShardConfig { shard_bytes, refresh_after, backoff: self.backoff }, self.weigh);
        // `Nanos::MAX` is reserved for `NOT_REQUESTED`.
        let max_age = to_nanos(self.max_age).min(u64::MAX - 1);
        Arc::new(CacheLoader::new(store, max_age, Box::new(move |key| Box::pin(load(key)))))
    }
}

impl<K, V> fmt::Debug for CacheBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder").field("max_bytes", &self.max_bytes).finish_non_exhaustive()
    }
}
