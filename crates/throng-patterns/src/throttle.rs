//! An adaptive concurrency limit.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// A latency above this multiple of the minimum latency indicates queueing in the server.
const LATENCY_TOLERANCE_FACTOR: u32 = 3;

/// An adaptive limit on in-flight requests, which leaves the server capacity for its other clients.
///
/// A window is as many responses as the limit. After each window, the limit rises by one if it was reached and latency
/// was low, and falls by 25% if latency was high. An overload halves it.
#[derive(Debug)]
pub struct Throttle {
    permits: Semaphore,
    max_limit: usize,
    latency_threshold: Duration,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    limit: usize,
    /// The number of acquired permits to discard on release, because the limit has decreased.
    excess_permits: usize,
    /// When the limit last decreased. Responses to earlier requests are ignored.
    decreased_at: Option<Instant>,
    min_latency: Duration,
    window: SampleWindow,
}

#[derive(Debug, Default)]
struct SampleWindow {
    response_count: u32,
    latency: Duration,
    is_saturated: bool,
}

impl Throttle {
    /// Allows at most `max_limit` concurrent requests. A latency below `latency_threshold` never reduces the limit.
    pub fn new(max_limit: usize, latency_threshold: Duration) -> Self {
        let max_limit = max_limit.max(1);
        let limit = max_limit.min(4);
        let state = State {
            limit,
            excess_permits: 0,
            decreased_at: None,
            min_latency: Duration::MAX,
            window: SampleWindow::default(),
        };
        Self { permits: Semaphore::new(limit), max_limit, latency_threshold, state: Mutex::new(state) }
    }

    /// Waits for a permit. Callers are admitted in FIFO order.
    pub async fn admit(&self) -> Permit<'_> {
        let permit = self.permits.acquire().await.expect("the semaphore is never closed");
        Permit {
            throttle: self,
            permit: Some(permit),
            sent_at: Instant::now(),
            is_last_permit: self.permits.available_permits() == 0,
        }
    }

    /// The current limit.
    pub fn limit(&self) -> usize {
        self.state.lock().limit
    }

    fn set_limit(&self, state: &mut State, limit: usize) {
        let limit = limit.clamp(1, self.max_limit);
        if limit < state.limit {
            let excess = state.limit - limit;
            state.excess_permits += excess - self.permits.forget_permits(excess);
            state.decreased_at = Some(Instant::now());
        } else {
            self.permits.add_permits(limit - state.limit);
        }
        state.limit = limit;
        state.window = SampleWindow::default();
    }
}

/// A permit for one request. Dropping it without reporting a result leaves the limit unchanged.
#[derive(Debug)]
pub struct Permit<'a> {
    throttle: &'a Throttle,
    permit: Option<SemaphorePermit<'a>>,
    sent_at: Instant,
    is_last_permit: bool,
}

impl Permit<'_> {
    /// Reports that the server responded.
    pub fn record_success(self) {
        let mut state = self.throttle.state.lock();
        if state.decreased_at.is_some_and(|decreased_at| self.sent_at < decreased_at) {
            return;
        }
        state.window.response_count += 1;
        state.window.latency += self.sent_at.elapsed();
        state.window.is_saturated |= self.is_last_permit;
        if (state.window.response_count as usize) < state.limit {
            return;
        }
        let latency = state.window.latency / state.window.response_count;
        // At a limit of 1, no request queues behind another of this client, so its latency is the new baseline.
        state.min_latency = if state.limit == 1 { latency } else { state.min_latency.min(latency) };
        let is_slow = latency > self.throttle.latency_threshold.max(state.min_latency * LATENCY_TOLERANCE_FACTOR);
        let limit = if is_slow { state.limit * 3 / 4 } else { state.limit + usize::from(state.window.is_saturated) };
        self.throttle.set_limit(&mut state, limit);
    }

    /// Reports a timeout or an overload error.
    pub fn record_overload(self) {
        let mut state = self.throttle.state.lock();
        if state.decreased_at.is_none_or(|decreased_at| self.sent_at >= decreased_at) {
            let half = state.limit / 2;
            self.throttle.set_limit(&mut state, half);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.throttle.state.lock();
        if let Some(permit) = self.permit.take_if(|_| state.excess_permits > 0) {
            state.excess_permits -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// Sends requests to a simulated server that handles `cores` requests concurrently, each in `service_time`.
    async fn send_requests(throttle: &Throttle, cores: usize, service_time: Duration) {
        let server = Semaphore::new(cores);
        join_all((0..5000).map(|_| async {
            let permit = throttle.admit().await;
            let core = server.acquire().await;
            sleep(service_time).await;
            drop(core);
            permit.record_success();
        }))
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn limit_adapts_to_server_capacity() {
        let (throttle, service_time) = (Throttle::new(64, Duration::ZERO), Duration::from_millis(10));
        send_requests(&throttle, 100, service_time).await;
        assert_eq!(throttle.limit(), 64);
        send_requests(&throttle, 4, service_time).await;
        assert!((4..=16).contains(&throttle.limit()), "{}", throttle.limit());
        send_requests(&throttle, 100, service_time * 20).await;
        assert_eq!(throttle.limit(), 64, "a server that is slower but not queueing gets the full load again");
    }

    #[tokio::test(start_paused = true)]
    async fn burst_of_overloads_halves_limit_once() {
        let throttle = Throttle::new(4, Duration::ZERO);
        let permits = join_all((0..4).map(|_| throttle.admit())).await;
        sleep(Duration::from_millis(1)).await;
        permits.into_iter().for_each(Permit::record_overload);
        assert_eq!((throttle.limit(), throttle.permits.available_permits()), (2, 2));
    }
}
