//! A mock source whose value, latency and failures a test controls.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Unavailable;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) version: u32,
    pub(crate) latency: Duration,
    pub(crate) is_down: bool,
    pub(crate) panics: bool,
    pub(crate) starts: Vec<Instant>,
    pub(crate) running: usize,
    pub(crate) max_running: usize,
}

#[derive(Clone)]
pub(crate) struct MockSource(Arc<Mutex<State>>);

struct RunningGuard(MockSource);

impl Drop for RunningGuard {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl MockSource {
    /// Each read takes 100 ms.
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(State { latency: ms(100), ..State::default() })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub(crate) fn read_count(&self) -> usize {
        self.state().starts.len()
    }

    /// The time from the start of each read to the start of the next.
    pub(crate) fn read_intervals(&self) -> Vec<Duration> {
        self.state().starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// Returns the current version after the configured latency.
    pub(crate) fn read(&self) -> impl Future<Output = Result<u32, Unavailable>> + use<> {
        let mut state = self.state();
        state.starts.push(Instant::now());
        state.running += 1;
        state.max_running = state.max_running.max(state.running);
        let State { version, latency, is_down, panics, .. } = *state;
        let running = RunningGuard(self.clone());
        async move {
            let _running = running;
            sleep(latency).await;
            assert!(!panics, "injected panic in the source");
            if is_down { Err(Unavailable) } else { Ok(version) }
        }
    }
}
