//! Loads and refreshes, and the fence between them and invalidation.
//!
//! Every load is a shared call of one coalescer. Its value is stored only if the call is still in the key index when it
//! completes. An invalidation removes the call from the index and the entry from the cache under the same lock. So the
//! fence needs no state of its own, and a failed or cancelled load leaves none.

use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::clock::Nanos;
use super::shard::RefreshToken;
use super::sharded_map::ShardedMap;
use crate::coalesce::Mode;
use crate::{Aged, Coalescer, RunError};

pub(super) type LoadFn<K, V, E> = Box<dyn Fn(K) -> Pin<Box<dyn Future<Output = Result<V, E>> + Send>> + Send + Sync>;

#[derive(Clone)]
pub(super) struct LoadedValue<V> {
    value: V,
    started_at: Nanos,
    /// False if the value was already cached.
    is_new: bool,
}

pub(super) struct CacheLoader<K, V, E> {
    pub(super) store: Arc<ShardedMap<K, V>>,
    pub(super) coalescer: Coalescer<K, LoadedValue<V>, E>,
    pub(super) max_age: Nanos,
    load: LoadFn<K, V, E>,
}

impl<K, V, E> CacheLoader<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    pub(super) fn new(store: ShardedMap<K, V>, max_age: Nanos, load: LoadFn<K, V, E>) -> Self {
        let store = Arc::new(store);
        let target_map = store.clone();
        let coalescer = Coalescer::with_on_complete(Some(Arc::new(move |hash, key, outcome| {
            if let Ok(LoadedValue { value, started_at, is_new: true }) = outcome {
                target_map.put(hash, key, V::clone(value), *started_at);
            }
        })));
        Self { store, coalescer, max_age, load }
    }

    /// Loads a value whose load started at most `max_age` before `requested_at`.
    pub(super) async fn load_on_miss(
        &self,
        hash: u64,
        key: K,
        requested_at: Nanos,
        max_age: Nanos,
    ) -> Result<Aged<V>, RunError<E>> {
        let mut mode = Mode::Join;
        loop {
            // Another load may have completed between the miss and the start of this one.
            let start = || {
                self.start_load(
                    &key,
                    self.store.peek(hash, &key, requested_at, max_age).map(|hit| (hit.value, hit.started_at)),
                )
            };
            let LoadedValue { value, started_at, .. } = self.coalescer.call(hash, key.clone(), mode, start).await?;
            if requested_at.saturating_sub(started_at) <= max_age {
                return Ok(Aged {
                    value,
                    age: Duration::from_nanos(self.store.clock.now().saturating_sub(started_at)),
                });
            }
            mode = Mode::Fresh;
        }
    }

    fn start_load(
        &self,
        key: &K,
        cached: Option<(V, Nanos)>,
    ) -> impl Future<Output = Result<LoadedValue<V>, E>> + use<K, V, E> {
        let cached = cached.ok_or_else(|| (self.store.clock.now(), (self.load)(key.clone())));
        async move {
            match cached {
                Ok((value, started_at)) => Ok(LoadedValue { value, started_at, is_new: false }),
                Err((started_at, load)) => Ok(LoadedValue { value: load.await?, started_at, is_new: true }),
            }
        }
    }

    /// Starts each refresh when it is due, up to `max_refreshes` concurrently. Dropping the future cancels them all.
    pub(super) async fn run_refresh_loop(self: Arc<Self>, max_refreshes: usize) {
        let mut running = JoinSet::new();
        loop {
            while running.try_join_next().is_some() {}
            if running.len() >= max_refreshes {
                running.join_next().await;
            }
            match self.store.begin_refresh() {
                Ok(token) => _ = running.spawn(self.clone().refresh(token)),
                Err(Some(delay)) => _ = timeout(Duration::from_nanos(delay), self.store.rescheduled.notified()).await,
                Err(None) => self.store.rescheduled.notified().await,
            }
        }
    }

    /// Times out after `max_age`: the value would be too old to serve, and the load must not occupy a slot
    /// indefinitely.
    async fn refresh(self: Arc<Self>, token: RefreshToken<K>) {
        let load = self.coalescer.call(token.hash, token.key.clone(), Mode::Join, || self.start_load(&token.key, None));
        let is_loaded = matches!(timeout(Duration::from_nanos(self.max_age), load).await, Ok(Ok(_)));
        self.store.end_refresh(&token, is_loaded);
    }
}
