//! The cache must not serve expired values, store invalidated loads, or exceed its budget.

use std::future::ready;
use std::time::Duration;

use futures_util::future::join_all;
use throng_patterns::{Aged, Cache, CacheBuilder, RunError};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::source::{MockSource, Unavailable, ms};

pub(crate) type VersionCache = Cache<u32, u32, Unavailable>;

pub(crate) fn create_cache(
    configure: impl FnOnce(CacheBuilder<u32, u32>) -> CacheBuilder<u32, u32>,
) -> (VersionCache, MockSource) {
    let source = MockSource::new();
    let inner = source.clone();
    (configure(CacheBuilder::new(1 << 20, |_, _| 0)).build(move |_| inner.read()), source)
}

pub(crate) async fn get_value(cache: &VersionCache) -> u32 {
    cache.get(&0).await.unwrap().value
}

/// Spawns a reader, and returns 10 ms into its read.
async fn spawn_reader(cache: &VersionCache) -> JoinHandle<u32> {
    let cache = cache.clone();
    let reader = tokio::spawn(async move { get_value(&cache).await });
    sleep(ms(10)).await;
    reader
}

#[tokio::test(start_paused = true)]
async fn concurrent_reads_share_one_load_and_age_counts_from_its_start() {
    let (cache, source) = create_cache(|cache| cache);
    let results = join_all((0..100).map(|_| cache.get(&0))).await;
    assert_eq!(results, vec![Ok(Aged { value: 0, age: ms(100) }); 100]);
    sleep(ms(50)).await;
    assert_eq!(cache.get(&0).await.unwrap().age, ms(150));

    let stats = cache.stats();
    assert_eq!((source.read_count(), stats.misses, stats.hits, stats.entries), (1, 100, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn returns_value_within_each_readers_max_age() {
    let (cache, source) = create_cache(|cache| cache.max_age(ms(5000)));
    get_value(&cache).await;
    source.state().version = 1;
    sleep(ms(900)).await;

    let (strict, lenient) = tokio::join!(biased; cache.get_within(&0, ms(999)), cache.get_within(&0, ms(1000)));
    assert_eq!((strict.unwrap().value, lenient.unwrap().value), (1, 0));

    sleep(ms(60_000)).await;
    source.state().version = 2;
    assert_eq!(cache.get_within(&0, Duration::MAX).await.unwrap().value, 2);
}

#[tokio::test(start_paused = true)]
async fn reader_does_not_join_load_older_than_its_max_age() {
    let (cache, source) = create_cache(|cache| cache);
    let early = spawn_reader(&cache).await;
    source.state().version = 1;

    let strict = join_all((0..100).map(|_| cache.get_within(&0, Duration::ZERO))).await;
    assert!(strict.iter().all(|read| read.as_ref().unwrap().value == 1));
    assert_eq!((early.await.unwrap(), source.read_count()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn load_completes_when_first_reader_is_cancelled() {
    let (cache, source) = create_cache(|cache| cache);
    let (first, second) = (spawn_reader(&cache).await, spawn_reader(&cache).await);
    first.abort();
    assert_eq!((second.await.unwrap(), get_value(&cache).await, source.read_count()), (0, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn shares_errors_and_panics_without_caching_them() {
    let (cache, source) = create_cache(|cache| cache);
    source.state().is_down = true;
    assert_eq!(join_all([cache.get(&0), cache.get(&0)]).await, vec![Err(RunError::Failed(Unavailable)); 2]);
    source.state().panics = true;
    assert_eq!(join_all([cache.get(&0), cache.get(&0)]).await, vec![Err(RunError::Panicked); 2]);

    source.state().is_down = false;
    source.state().panics = false;
    assert_eq!((get_value(&cache).await, source.read_count(), cache.stats().failed_loads), (0, 3, 2));
}

const FENCES: [fn(&VersionCache); 3] =
    [|cache| cache.invalidate(&0), VersionCache::invalidate_all, |cache| cache.insert(0, 1)];

#[tokio::test(start_paused = true)]
async fn load_started_before_fence_is_returned_but_not_stored() {
    for fence in FENCES {
        let (cache, source) = create_cache(|cache| cache);
        let early = spawn_reader(&cache).await;
        source.state().version = 1;
        source.state().latency = ms(10);
        fence(&cache);

        assert_eq!(get_value(&cache).await, 1);
        assert_eq!((early.await.unwrap(), get_value(&cache).await), (0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn refresh_started_before_fence_is_not_stored() {
    for fence in FENCES {
        let (cache, source) = create_cache(|cache| cache.refresh_after(ms(50)));
        get_value(&cache).await;
        get_value(&cache).await;
        sleep(ms(10)).await;
        assert_eq!(source.state().running, 1);

        source.state().version = 1;
        fence(&cache);
        sleep(ms(200)).await;
        assert_eq!(get_value(&cache).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn invalidate_does_not_affect_other_keys() {
    let (cache, source) = create_cache(|cache| cache);
    let early = spawn_reader(&cache).await;
    (1..1000).for_each(|key| cache.invalidate(&key));
    assert_eq!((early.await.unwrap(), get_value(&cache).await, source.read_count()), (0, 0, 1));
}

/// Each value's weight equals its key.
fn create_weighted_cache(max_bytes: usize) -> Cache<usize, usize, Unavailable> {
    CacheBuilder::new(max_bytes, |_, bytes| *bytes).build(|bytes| ready(Ok(bytes)))
}

#[tokio::test(start_paused = true)]
async fn oversized_value_is_returned_and_evicts_nothing() {
    let cache = create_weighted_cache(10_000);
    cache.get(&100).await.unwrap();
    assert_eq!(cache.get(&usize::MAX).await.unwrap().value, usize::MAX);
    assert_eq!((cache.stats().entries, cache.stats().evictions), (1, 0));

    cache.insert(100, 20_000);
    assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn stays_within_budget_under_random_operations() {
    let (cache, mut random) = (create_weighted_cache(20_000), fastrand::Rng::with_seed(1));
    for _ in 0..20_000 {
        let key = random.usize(..40) * 50;
        match random.u8(..4) {
            0 => cache.insert(key, random.usize(..8000)),
            1 => cache.invalidate(&key),
            _ => _ = cache.get(&key).await.unwrap(),
        }
        assert!(cache.stats().bytes <= 20_000);
    }
    (0..40).for_each(|key| cache.invalidate(&(key * 50)));
    assert_eq!((cache.stats().entries, cache.stats().bytes), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn hot_keys_survive_scan_of_new_keys() {
    let cache = CacheBuilder::new(100_000, |_, _| 0).build(|key: u32| ready(Ok::<_, Unavailable>(key)));
    for index in 0..20_000 {
        cache.get(&(index % 50)).await.unwrap();
        cache.get(&(index + 50)).await.unwrap();
    }
    assert!(cache.stats().evictions > 19_000);
    assert_eq!(cache.stats().misses, 20_050);
}

#[test]
fn allocated_memory_stays_near_budget_during_scan() {
    const BUDGET: usize = 4 << 20;
    for value_bytes in [0, 100, 4000] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let scan = async {
            let load = move |key: u32| {
                ready(if key.is_multiple_of(4) { Err(Unavailable) } else { Ok(vec![0u8; value_bytes]) })
            };
            let cache = CacheBuilder::new(BUDGET, |_, value: &Vec<u8>| value.len()).build(load);
            for key in 0..60_000 {
                // The second read schedules a refresh, so the timer's memory is measured too.
                _ = (cache.get(&key).await, cache.get(&key).await);
            }
        };
        let peak = allocation_counter::measure(|| runtime.block_on(scan)).bytes_max as usize;
        assert!((BUDGET / 2..BUDGET * 11 / 10).contains(&peak), "{peak} bytes with values of {value_bytes}");
    }
}
