//! Request coalescing: concurrent calls with one key share one run.
//!
//! `in_flight` is the state machine of a shard, under one lock. `call` drives it, and runs callers' code outside the
//! lock.

mod call;
mod error;
mod in_flight;
mod layer;
#[cfg(test)]
mod shuttle_tests;
mod stats;
mod waiters;

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::Equivalent;

use self::call::Shard;
pub use self::error::RunError;
use self::error::RunResult;
pub(crate) use self::in_flight::Mode;
use self::in_flight::{InFlightTable, OnComplete};
pub use self::layer::{Coalesce, CoalesceLayer};
pub use self::stats::CoalescerStats;
use self::waiters::Wakeups;
use crate::sync::{Mutex, Padded, get_shard_index};

const SHARD_COUNT: usize = 32;

/// Lets concurrent calls with one key share one run, and its value or error. No result is cached.
///
/// A run continues while any caller waits for it, and is dropped when none does. Its first caller polls it until a
/// second caller joins, and it then moves to its own task, so it must not use task-local values. Give it a timeout:
/// under steady traffic some caller is always waiting.
///
/// Clones share their runs.
///
/// ```
/// use std::time::Duration;
/// use throng_patterns::Coalescer;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let pages = Coalescer::<u32, String, ()>::new();
/// let fetch = || async {
///     tokio::time::sleep(Duration::from_millis(100)).await;
///     Ok("Call me Ishmael.".to_owned())
/// };
///
/// let (first, second) = tokio::join!(pages.join(1, fetch), pages.join(1, fetch));
/// assert_eq!(first, second);
/// assert_eq!(pages.stats().runs, 1);
/// # }
/// ```
pub struct Coalescer<K, V, E> {
    shards: Arc<[Shard<K, V, E>; SHARD_COUNT]>,
    hasher: RandomState,
}

impl<K, V, E> Coalescer<K, V, E>
where
    K: Hash + Eq + Send + 'static,
    V: Clone + Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    /// A coalescer with nothing in flight.
    pub fn new() -> Self {
        Self::with_on_complete(None)
    }

    /// Shares any run in flight for `key`, or else calls `start` and runs what it returns.
    ///
    /// The run may have begun before this call, and so may miss a write that the caller has just made. Where that
    /// matters, use [`fresh`](Self::fresh).
    pub fn join<F>(&self, key: K, start: impl FnOnce() -> F) -> impl Future<Output = Result<V, RunError<E>>>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        self.call(self.hash(&key), key, Mode::Join, start)
    }

    /// Shares only a run that starts after this call, and so sees every write made before it.
    ///
    /// All calls made during a run share the next run. So a key has one run at a time, and a caller waits for at most
    /// two. The `start` of one of those callers is called when the next run starts, not before.
    pub fn fresh<F>(&self, key: K, start: impl FnOnce() -> F) -> impl Future<Output = Result<V, RunError<E>>>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        self.call(self.hash(&key), key, Mode::Fresh, start)
    }

    /// Prevents later callers from joining the run in flight for `key`. Its current callers still receive its result.
    pub fn forget<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) {
        self.forget_and(self.hash(key), key, || ());
    }

    /// A snapshot of the counters.
    pub fn stats(&self) -> CoalescerStats {
        self.shards.iter().fold(CoalescerStats::default(), |sum, shard| {
            let shard = shard.0.lock().stats();
            CoalescerStats {
                calls: sum.calls + shard.calls,
                runs: sum.runs + shard.runs,
                failed: sum.failed + shard.failed,
                panicked: sum.panicked + shard.panicked,
                abandoned: sum.abandoned + shard.abandoned,
                in_flight: sum.in_flight + shard.in_flight,
            }
        })
    }

    /// `on_complete` receives the result of each run that was not forgotten, under the lock that `forget` acquires.
    pub(crate) fn with_on_complete(on_complete: Option<OnComplete<K, RunResult<V, E>>>) -> Self {
        let shards = std::array::from_fn(|_| Arc::new(Padded(Mutex::new(InFlightTable::new(on_complete.clone())))));
        Self { shards: Arc::new(shards), hasher: RandomState::default() }
    }

    #[inline]
    pub(crate) fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        self.hasher.hash_one(key)
    }

    pub(crate) fn call<F>(
        &self,
        hash: u64,
        key: K,
        mode: Mode,
        start: impl FnOnce() -> F,
    ) -> impl Future<Output = RunResult<V, E>>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        call::call(&self.shards[get_shard_index(hash, SHARD_COUNT)], hash, key, mode, start)
    }

    /// Forgets `key` and calls `action` atomically: no run of `key` starts or ends in between.
    pub(crate) fn forget_and<Q, T>(&self, hash: u64, key: &Q, action: impl FnOnce() -> T) -> T
    where
        Q: Equivalent<K> + ?Sized,
    {
        let mut table = self.shards[get_shard_index(hash, SHARD_COUNT)].0.lock();
        let (wakeups, output) = (table.forget(hash, key), action());
        drop(table);
        wakeups.wake();
        output
    }

    /// Like [`forget_and`](Self::forget_and), for every key.
    pub(crate) fn forget_all_and<T>(&self, action: impl FnOnce() -> T) -> T {
        let mut tables: Vec<_> = self.shards.iter().map(|shard| shard.0.lock()).collect();
        let wakeups: Vec<_> = tables.iter_mut().flat_map(|table| table.forget_all()).collect();
        let output = action();
        drop(tables);
        wakeups.into_iter().for_each(Wakeups::wake);
        output
    }
}

impl<K, V, E> Default for Coalescer<K, V, E>
where
    K: Hash + Eq + Send + 'static,
    V: Clone + Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V, E> Clone for Coalescer<K, V, E> {
    fn clone(&self) -> Self {
        Self { shards: self.shards.clone(), hasher: self.hasher.clone() }
    }
}

impl<K, V, E> fmt::Debug for Coalescer<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coalescer").finish_non_exhaustive()
    }
}
