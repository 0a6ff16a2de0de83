//! Limits the requests in flight, without letting those to stalled partitions hold every permit.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

const MAX_REQUESTS: usize = 512;
/// A request that takes longer exchanges its permit for one of `MAX_SLOW_REQUESTS`, if one is free.
const SLOW_THRESHOLD: Duration = Duration::from_millis(250);
const MAX_SLOW_REQUESTS: usize = 8192;

pub(crate) struct ConcurrencyLimiter {
    permits: Semaphore,
    slow_permits: Semaphore,
}

impl ConcurrencyLimiter {
    pub(crate) fn new() -> Self {
        Self { permits: Semaphore::new(MAX_REQUESTS), slow_permits: Semaphore::new(MAX_SLOW_REQUESTS) }
    }

    /// Runs `request` once a permit is free. Returns `None` if the limiter is closed first.
    pub(crate) async fn run_request<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let permit = self.permits.acquire().await.ok()?;
        let mut request = pin!(request);
        if let Ok(response) = timeout(SLOW_THRESHOLD, &mut request).await {
            return Some(response);
        }
        let _permit = match self.slow_permits.try_acquire() {
            Ok(slow_permit) => {
                drop(permit);
                slow_permit
            }
            Err(_) => permit,
        };
        Some(request.await)
    }

    pub(crate) fn close(&self) {
        self.permits.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.permits.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::Arc;

    use super::*;

    /// Starts `stalled_count` requests that never finish, and returns whether a later one runs within a minute.
    async fn is_admitted_behind(stalled_count: usize) -> bool {
        let limiter = Arc::new(ConcurrencyLimiter::new());
        for limiter in vec![limiter.clone(); stalled_count] {
            tokio::spawn(async move { limiter.run_request(pending::<()>()).await });
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
        timeout(Duration::from_secs(60), limiter.run_request(async {})).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_requests_release_their_permits_up_to_a_limit() {
        assert!(is_admitted_behind(4 * MAX_REQUESTS).await);
        assert!(!is_admitted_behind(MAX_REQUESTS + MAX_SLOW_REQUESTS).await);
    }
}
