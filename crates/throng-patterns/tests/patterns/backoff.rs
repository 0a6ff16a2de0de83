use std::time::Duration;

use throng_patterns::Backoff;
use tokio::time::{Instant, advance};

const INITIAL_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);

#[test]
fn delay_doubles_up_to_maximum_and_jitter_only_shortens() {
    let mut backoff = Backoff::new(INITIAL_DELAY, MAX_DELAY);
    for expected in [100, 200, 400].into_iter().chain([500; 100]).map(Duration::from_millis) {
        let delay = backoff.next_delay();
        assert!((expected * 3 / 4..=expected).contains(&delay), "{delay:?} for {expected:?}");
    }
    assert!((0..100).any(|_| backoff.next_delay() < MAX_DELAY));
    backoff.reset();
    assert!(backoff.next_delay() <= INITIAL_DELAY);
}

#[tokio::test(start_paused = true)]
async fn timeout_runs_from_first_failure_until_reset() {
    let mut backoff = Backoff::new(INITIAL_DELAY, MAX_DELAY).with_timeout(TIMEOUT);
    advance(TIMEOUT).await;
    let first_failure_at = Instant::now();
    assert!(backoff.wait().await);
    assert!(first_failure_at.elapsed() >= INITIAL_DELAY * 3 / 4);

    advance(TIMEOUT).await;
    let expired_at = Instant::now();
    assert!(!backoff.wait().await);
    assert_eq!(expired_at.elapsed(), Duration::ZERO);

    backoff.reset();
    assert!(backoff.wait().await);
}

#[tokio::test(start_paused = true)]
async fn has_no_timeout_by_default() {
    let mut backoff = Backoff::new(INITIAL_DELAY, MAX_DELAY);
    assert!(backoff.wait().await);
    advance(Duration::from_hours(24 * 365)).await;
    assert!(backoff.wait().await);
}
