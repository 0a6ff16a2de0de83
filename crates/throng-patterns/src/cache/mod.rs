//! A keyed cache that refreshes ahead.
//!
//! `sharded_map` holds the shards, `shard` the entries and timers of one, and `sieve` their eviction order. `loader`
//! fills them, and fences loads against invalidation.

mod builder;
mod clock;
mod loader;
mod shard;
mod sharded_map;
#[cfg(test)]
mod shuttle_tests;
mod sieve;
mod stats;

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

pub use self::builder::CacheBuilder;
use self::clock::to_nanos;
use self::loader::CacheLoader;
pub use self::stats::CacheStats;
use crate::{Aged, RunError};

/// A cache bounded in bytes, that loads each key once for all its readers and refreshes the keys still in use.
///
/// - Each read specifies a maximum age, and receives the value's age. A failed refresh changes neither, so during an
///   outage a value is served up to that age and no longer. Errors are shared and never cached.
/// - A value whose load started before an [`invalidate`](Self::invalidate) or [`insert`](Self::insert) is never stored
///   after it, nor returned to a later reader.
/// - An expired value occupies memory until it is replaced, invalidated or evicted.
///
/// Values are cloned, weighed and dropped under a lock: put a large one in an `Arc`, and do not call the cache from
/// there. Clones share the cache, and refreshing ends when the last is dropped.
///
/// ```
/// use std::time::Duration;
/// use throng_patterns::CacheBuilder;
///
/// # async fn search(query: String) -> Result<String, ()> { Ok(format!("films about {query}")) }
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let results = CacheBuilder::new(64 << 20, |query: &String, page: &String| query.len() + page.len())
///     .refresh_after(Duration::from_secs(10))
///     .max_age(Duration::from_secs(300))
///     .build(search);
///
/// assert_eq!(results.get("whales").await.unwrap().value, "films about whales");
///
/// tokio::time::sleep(Duration::from_secs(3)).await;
/// assert_eq!(results.get("whales").await.unwrap().age.as_secs(), 3);
/// assert_eq!(results.get_within("whales", Duration::from_secs(1)).await.unwrap().age.as_secs(), 0);
/// # }
/// ```
pub struct Cache<K, V, E> {
    loader: Arc<CacheLoader<K, V, E>>,
    refresher: Arc<JoinSet<()>>,
}

impl<K, V, E> Cache<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    /// The value for `key`, no older than the cache's [`max_age`](CacheBuilder::max_age).
    pub fn get<Q>(&self, key: &Q) -> impl Future<Output = Result<Aged<V>, RunError<E>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.get_within(key, Duration::MAX)
    }

    /// The value for `key`, from a load that began no more than `max_age` before this call.
    ///
    /// After waiting for a load, the returned age can exceed `max_age` by at most that wait.
    #[inline]
    pub async fn get_within<Q>(&self, key: &Q, max_age: Duration) -> Result<Aged<V>, RunError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let loader = &*self.loader;
        let (now, max_age) = (loader.store.clock.now(), to_nanos(max_age).min(loader.max_age));
        let hash = loader.coalescer.hash(key);
        if let Some(hit) = loader.store.get(hash, key, now, max_age) {
            return Ok(Aged { value: hit.value, age: Duration::from_nanos(now.saturating_sub(hit.started_at)) });
        }
        loader.load_on_miss(hash, key.to_owned(), now, max_age).await
    }

    /// Stores `value` with age zero. It replaces any value for `key` that is cached or being loaded.
    pub fn insert(&self, key: K, value: V) {
        let CacheLoader { coalescer, store, .. } = &*self.loader;
        let hash = coalescer.hash(&key);
        coalescer.forget_and(hash, &key, || store.put(hash, &key, value, store.clock.now()));
    }

    /// Removes the value for `key`. A running load returns its value only to the readers that already wait for it.
    pub fn invalidate<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let CacheLoader { coalescer, store, .. } = &*self.loader;
        let hash = coalescer.hash(key);
        coalescer.forget_and(hash, key, || store.remove(hash, key));
    }

    /// Invalidates every key.
    pub fn invalidate_all(&self) {
        drop(self.loader.coalescer.forget_all_and(|| self.loader.store.clear()));
    }

    /// Invalidates the entries for which `predicate` is true. No running load stores its value, whatever its key.
    pub fn invalidate_if(&self, predicate: impl Fn(&K, &V) -> bool) {
        self.loader.coalescer.forget_all_and(|| ());
        self.loader.store.remove_if(predicate);
    }

    /// A snapshot of the counters.
    pub fn stats(&self) -> CacheStats {
        let coalescer = self.loader.coalescer.stats();
        CacheStats { failed_loads: coalescer.failed + coalescer.panicked, ..self.loader.store.stats() }
    }
}

impl<K, V, E> Clone for Cache<K, V, E> {
    fn clone(&self) -> Self {
        Self { loader: self.loader.clone(), refresher: self.refresher.clone() }
    }
}

impl<K, V, E> fmt::Debug for Cache<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}
