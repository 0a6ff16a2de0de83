//! Deterministic randomness for fault injection.

use std::time::Duration;

/// A seeded random number generator that can be shared.
pub(super) struct SeededRng(parking_lot::Mutex<fastrand::Rng>);

impl SeededRng {
    pub(super) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed).into())
    }

    pub(super) fn sample_bool(&self, probability: f64) -> bool {
        self.0.lock().f64() < probability
    }

    pub(super) fn sample_index(&self, count: usize) -> usize {
        self.0.lock().usize(..count)
    }

    pub(super) fn sample_duration(&self, max_duration: Duration) -> Duration {
        max_duration.mul_f64(self.0.lock().f64())
    }
}
