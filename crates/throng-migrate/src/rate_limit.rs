//! A rate limit, independent of CQL.

use std::num::NonZeroU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// The maximum idle time that accumulates as burst capacity.
const MAX_BURST: Duration = Duration::from_millis(250);

/// A limit on units per second, shared by any number of tasks.
#[derive(Debug)]
pub struct RateLimit {
    per_second: NonZeroU64,
    reserved_until: Mutex<Instant>,
}

impl RateLimit {
    /// Starts with no burst capacity, so the limit applies immediately.
    pub fn new(per_second: NonZeroU64) -> Self {
        Self { per_second, reserved_until: Mutex::new(Instant::now()) }
    }

    /// Waits until the limit allows `units` more units.
    pub async fn acquire(&self, units: u64) {
        let deadline = {
            let mut reserved_until = self.reserved_until.lock();
            let excess_idle_time = reserved_until.elapsed().saturating_sub(MAX_BURST);
            *reserved_until += excess_idle_time + Duration::from_secs_f64(units as f64 / self.per_second.get() as f64);
            *reserved_until
        };
        sleep_until(deadline).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idle_time_accumulates_bounded_burst() {
        let limit = RateLimit::new(NonZeroU64::new(100).unwrap());
        tokio::time::advance(Duration::from_secs(60)).await;
        let start = Instant::now();
        tokio::join!(limit.acquire(100), limit.acquire(200));
        assert_eq!(start.elapsed(), Duration::from_secs(3) - MAX_BURST);
    }
}
