//! Refreshes must prevent misses, limit the load on the source, and stop for unused keys.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use throng_patterns::RunError;
use tokio::time::sleep;

use crate::cache::{create_cache, get_value};
use crate::source::{Unavailable, ms};

#[tokio::test(start_paused = true)]
async fn hot_key_has_no_miss_after_first_load() {
    for read_interval in [1, 30, 260, 490, 510, 700, 890] {
        let (cache, source) = create_cache(|cache| cache);
        for _ in 0..60_000 / read_interval.max(10) {
            assert!(cache.get_within(&0, ms(1000)).await.unwrap().age <= ms(1000));
            sleep(ms(read_interval)).await;
        }
        assert_eq!(cache.stats().misses, 1, "with a read every {read_interval} ms");
        assert!(source.read_intervals().iter().all(|interval| *interval >= ms(375)));
    }
}

#[tokio::test(start_paused = true)]
async fn smaller_max_age_moves_refresh_earlier() {
    let (cache, source) = create_cache(|cache| cache);
    get_value(&cache).await;
    get_value(&cache).await;
    sleep(ms(10)).await;
    cache.get_within(&0, ms(1000)).await.unwrap();
    sleep(ms(400)).await;
    assert_eq!(source.read_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn stops_refreshing_unread_key() {
    let (cache, source) = create_cache(|cache| cache.refresh_after(ms(1000)));
    get_value(&cache).await;
    sleep(ms(10_000)).await;
    assert_eq!(source.read_count(), 1);

    get_value(&cache).await;
    sleep(ms(600_000)).await;
    assert_eq!(source.read_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn refresh_slower_than_interval_completes() {
    let (cache, source) = create_cache(|cache| cache.refresh_after(ms(100)));
    get_value(&cache).await;
    source.state().latency = ms(1000);
    source.state().version = 1;
    for _ in 0..105 {
        get_value(&cache).await;
        sleep(ms(10)).await;
    }
    assert_eq!((get_value(&cache).await, cache.stats().misses, source.state().max_running), (1, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn failing_refresh_backs_off_and_does_not_extend_max_age() {
    let (cache, source) =
        create_cache(|cache| cache.refresh_after(ms(1000)).max_age(ms(30_000)).backoff(ms(400), ms(4000)));
    get_value(&cache).await;
    source.state().is_down = true;
    for tenth in 1..=300 {
        assert_eq!(cache.get(&0).await.unwrap().age, ms(tenth * 100));
        sleep(ms(100)).await;
    }
    let retries = source.read_intervals().split_off(1);
    assert!(retries.len() >= 6);
    for (interval, backoff) in retries.into_iter().zip([400, 800, 1600, 3200, 4000, 4000]) {
        assert!(
            (ms(backoff * 3 / 4)..=ms(backoff + 1)).contains(&(interval - ms(100))),
            "{interval:?} for {backoff} ms"
        );
    }
    assert_eq!(cache.get(&0).await, Err(RunError::Failed(Unavailable)));
}

#[tokio::test(start_paused = true)]
async fn retries_failed_refresh_without_reads_until_max_age() {
    let (cache, source) = create_cache(|cache| cache.refresh_after(ms(1000)));
    get_value(&cache).await;
    get_value(&cache).await;
    source.state().panics = true;
    sleep(ms(2000)).await;
    source.state().panics = false;
    source.state().version = 1;
    sleep(ms(5000)).await;
    assert_eq!((get_value(&cache).await, cache.stats().misses), (1, 1));

    source.state().is_down = true;
    sleep(ms(80_000)).await;
    let read_count = source.read_count();
    sleep(ms(600_000)).await;
    assert_eq!(source.read_count(), read_count);
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_refreshes_of_keys_loaded_together() {
    let (cache, source) = create_cache(|cache| cache.refresh_after(ms(10_000)).max_refreshes(1000));
    let keys: Vec<u32> = (0..1000).collect();
    for _ in 0..2 {
        join_all(keys.iter().map(|key| cache.get(key))).await;
    }
    sleep(ms(10_000)).await;

    let starts = source.state().starts.clone();
    let mut by_tenth = BTreeMap::<_, u32>::new();
    starts[1000..].iter().for_each(|start| *by_tenth.entry((*start - starts[0]).as_millis() / 100).or_default() += 1);
    assert_eq!(starts.len(), 2000);
    assert!(by_tenth.values().all(|&refreshes| refreshes < 100), "{by_tenth:?}");
}

#[tokio::test(start_paused = true)]
async fn limits_concurrent_refreshes_and_completes_all() {
    let (cache, source) = create_cache(|cache| cache.refresh_after(ms(100)).max_refreshes(3));
    for key in 0..50 {
        cache.insert(key, 0);
        cache.get(&key).await.unwrap();
    }
    sleep(ms(5000)).await;
    assert_eq!((source.read_count(), source.state().max_running), (50, 3));
}

#[tokio::test(start_paused = true)]
async fn hanging_refresh_times_out() {
    let (cache, source) = create_cache(|cache| cache.max_age(ms(1000)));
    get_value(&cache).await;
    get_value(&cache).await;
    source.state().latency = ms(1_000_000);
    sleep(ms(2000)).await;
    assert_eq!((source.state().running, cache.stats().failed_refreshes), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn dropping_cache_cancels_its_tasks() {
    let (cache, source) = create_cache(|cache| cache.refresh_after(ms(50)));
    get_value(&cache).await;
    get_value(&cache).await;
    sleep(ms(10)).await;
    assert_eq!(source.state().running, 1);

    drop(cache);
    sleep(ms(1)).await;
    assert_eq!((source.state().running, tokio::runtime::Handle::current().metrics().num_alive_tasks()), (0, 0));
}
