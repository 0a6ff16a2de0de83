//! Races between loads and invalidation: a value loaded before the fence is never returned after it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::join_all;
use shuttle::future::yield_now;

use super::{Cache, CacheBuilder};
use crate::sync::{explore_schedules, spawn};

type VersionCache = Cache<u8, u32, ()>;

/// A cache with no refresher, which would need a runtime.
fn create_cache(read: impl Fn() -> u32 + Send + Sync + 'static) -> VersionCache {
    let loader = CacheBuilder::new(1 << 20, |_, _| 0).build_loader(move |_| {
        let version = read();
        yield_now().map(move |()| Ok(version))
    });
    Cache { loader, refresher: Arc::default() }
}

async fn get_value(cache: VersionCache) -> u32 {
    cache.get(&0).await.unwrap().value
}

async fn write_during_concurrent_reads(fence: fn(&VersionCache)) {
    let version = Arc::new(AtomicU32::new(0));
    let source = version.clone();
    let cache = create_cache(move || source.load(SeqCst));
    let readers = [(); 3].map(|()| spawn(get_value(cache.clone())));
    yield_now().await;

    version.store(1, SeqCst);
    fence(&cache);
    assert_eq!(get_value(cache.clone()).await, 1);
    assert!(join_all(readers).await.iter().all(Result::is_ok));
    assert_eq!(get_value(cache).await, 1);
}

#[test]
fn invalidate_fences_earlier_loads() {
    explore_schedules(|| write_during_concurrent_reads(|cache| cache.invalidate(&0)));
}

#[test]
fn invalidate_all_fences_earlier_loads() {
    explore_schedules(|| write_during_concurrent_reads(VersionCache::invalidate_all));
}

#[test]
fn invalidate_if_fences_earlier_loads() {
    explore_schedules(|| write_during_concurrent_reads(|cache| cache.invalidate_if(|_, &version| version == 0)));
}

#[test]
fn insert_fences_earlier_loads() {
    explore_schedules(|| write_during_concurrent_reads(|cache| cache.insert(0, 1)));
}

#[test]
fn value_stored_between_miss_and_lock_prevents_second_load() {
    explore_schedules(|| async {
        let load_count = AtomicU32::new(0);
        let cache = create_cache(move || load_count.fetch_add(1, SeqCst));
        for value in join_all([(); 3].map(|()| spawn(get_value(cache.clone())))).await {
            assert_eq!(value.unwrap(), 0);
        }
    });
}
