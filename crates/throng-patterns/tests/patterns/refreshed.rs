//! `Refreshed` must serve its value during an outage, and report its age correctly.

use throng_patterns::{Aged, Refreshed, RunError};
use tokio::time::{Instant, sleep};

use crate::source::{MockSource, Unavailable, ms};

fn create_refreshed() -> (Refreshed<u32, Unavailable>, MockSource) {
    let source = MockSource::new();
    let inner = source.clone();
    (Refreshed::every(ms(1000), move || inner.read()), source)
}

#[tokio::test(start_paused = true)]
async fn only_first_read_waits() {
    let (value, source) = create_refreshed();
    assert_eq!(value.peek(), None);
    assert_eq!(value.get().await, Ok(Aged { value: 0, age: ms(100) }));

    for version in 1..20 {
        source.state().version = version;
        sleep(ms(1101)).await;
        let requested_at = Instant::now();
        assert_eq!((value.get().await.unwrap().value, requested_at.elapsed()), (version, ms(0)));
    }
    assert!(source.read_intervals().iter().all(|interval| (ms(750)..=ms(1000)).contains(interval)));
}

#[tokio::test(start_paused = true)]
async fn serves_last_value_while_source_is_down() {
    let (value, source) = create_refreshed();
    value.get().await.unwrap();
    source.state().is_down = true;
    sleep(ms(59_900)).await;

    assert_eq!(value.get().await, Ok(Aged { value: 0, age: ms(60_000) }));
    assert_eq!(value.last_error(), Some(RunError::Failed(Unavailable)));
    assert!((10..16).contains(&value.stats().failing), "{:?}", value.stats());

    source.state().is_down = false;
    source.state().version = 1;
    sleep(ms(10_300)).await;
    assert_eq!((value.get().await.unwrap().value, value.last_error(), value.stats().failing), (1, None, 0));
}

#[tokio::test(start_paused = true)]
async fn returns_panic_error_until_load_succeeds() {
    let (value, source) = create_refreshed();
    source.state().panics = true;
    assert_eq!(value.get().await, Err(RunError::Panicked));

    source.state().panics = false;
    sleep(ms(201)).await;
    assert_eq!(value.get().await.unwrap().value, 0);
}

#[tokio::test(start_paused = true)]
async fn slow_loads_complete_without_overlapping() {
    let (value, source) = create_refreshed();
    source.state().latency = ms(3000);
    sleep(ms(9500)).await;
    assert_eq!((value.stats().loads, source.state().max_running), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn stops_refreshing_when_last_clone_is_dropped() {
    let (value, source) = create_refreshed();
    drop(value.clone());
    sleep(ms(1200)).await;
    drop(value);
    sleep(ms(10_000)).await;
    assert_eq!(source.read_count(), 2);
}
