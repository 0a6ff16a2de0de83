//! Exponential backoff with jitter.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// The delays between the attempts of one operation: exponential, with jitter.
///
/// ```
/// use std::time::Duration;
/// use throng_patterns::Backoff;
///
/// # async fn connect() -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
/// let mut backoff =
///     Backoff::new(Duration::from_millis(25), Duration::from_secs(5)).with_timeout(Duration::from_secs(60));
/// while let Err(error) = connect().await {
///     if !backoff.wait().await {
///         return Err(error);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
    timeout: Option<Duration>,
    failure_count: u32,
    first_failure_at: Option<Instant>,
}

impl Backoff {
    /// A backoff whose delay doubles from `initial_delay` up to `max_delay`. It has no timeout.
    pub const fn new(initial_delay: Duration, max_delay: Duration) -> Self {
        Self { initial_delay, max_delay, timeout: None, failure_count: 0, first_failure_at: None }
    }

    /// Makes [`wait`](Self::wait) return `false` once `timeout` has elapsed since the first failure.
    #[must_use]
    pub const fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Records a failure and returns the delay before the next attempt. Jitter shortens it by up to 25%.
    pub fn next_delay(&mut self) -> Duration {
        self.first_failure_at.get_or_insert_with(Instant::now);
        self.failure_count = self.failure_count.saturating_add(1);
        self.delay_after(self.failure_count)
    }

    /// Sleeps for [`next_delay`](Self::next_delay) and returns `true`. Once the timeout has elapsed, it returns `false`
    /// without sleeping.
    pub async fn wait(&mut self) -> bool {
        let elapsed = self.first_failure_at.get_or_insert_with(Instant::now).elapsed();
        if self.timeout.is_some_and(|timeout| elapsed >= timeout) {
            return false;
        }
        sleep(self.next_delay()).await;
        true
    }

    /// Restores the initial delay and restarts the timeout. Call it after a success.
    pub fn reset(&mut self) {
        self.failure_count = 0;
        self.first_failure_at = None;
    }

    /// The delay after `failure_count` consecutive failures, for a caller that keeps one count for each of many keys.
    pub(crate) fn delay_after(&self, failure_count: u32) -> Duration {
        let factor = 2u32.saturating_pow(failure_count.saturating_sub(1));
        apply_jitter(self.initial_delay.saturating_mul(factor).min(self.max_delay))
    }
}

/// The default initial delay after a failed refresh.
pub(crate) const REFRESH_INITIAL_DELAY: Duration = Duration::from_millis(100);
/// The default maximum delay after a failed refresh.
pub(crate) const REFRESH_MAX_DELAY: Duration = Duration::from_secs(10);

/// Shortens `interval` by a random 0 to 25%, so that `interval` remains an upper bound.
pub(crate) fn apply_jitter(interval: Duration) -> Duration {
    interval - (interval / 4).mul_f64(fastrand::f64())
}
