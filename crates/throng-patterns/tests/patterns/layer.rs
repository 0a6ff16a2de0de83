//! The tower layer has the coalescer's guarantees, and concurrent requests share one call to the inner service.

use futures_util::future::join_all;
use throng_patterns::CoalesceLayer;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::source::{MockSource, ms};

#[tokio::test(start_paused = true)]
async fn coalesces_requests_with_same_key_and_passes_keyless_requests() {
    let source = MockSource::new();
    let inner = source.clone();
    let service = CoalesceLayer::join(|key: &Option<u8>| *key).layer(service_fn(move |_| inner.read()));

    let responses = join_all([Some(1), Some(1), Some(2), None, None].map(|key| service.clone().oneshot(key))).await;
    assert_eq!((responses, source.read_count(), service.stats().runs), (vec![Ok(0); 5], 4, 2));
}

#[tokio::test(start_paused = true)]
async fn fresh_layer_reads_write_made_during_call() {
    let source = MockSource::new();
    let inner = source.clone();
    let service = CoalesceLayer::fresh(|(): &()| Some(())).layer(service_fn(move |()| inner.read()));

    let early = tokio::spawn(service.clone().oneshot(()));
    sleep(ms(10)).await;
    source.state().version = 1;
    assert_eq!((service.oneshot(()).await, early.await.unwrap()), (Ok(1), Ok(0)));
}
