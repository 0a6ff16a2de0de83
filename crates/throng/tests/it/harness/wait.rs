//! Waiting for a condition.

use std::time::{Duration, Instant};

/// The limit on any wait in a test. It is long because the machine may be busy.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls `condition` until it is true, and panics after [`TIMEOUT`].
pub(crate) async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started_at = Instant::now();
    while !condition().await {
        assert!(started_at.elapsed() < TIMEOUT, "timed out after {TIMEOUT:?} waiting until {description}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
