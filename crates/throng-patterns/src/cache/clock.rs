//! Time as a plain integer, which keeps entries small and a hit's comparisons cheap.

use std::time::Duration;

use tokio::time::Instant;

/// A duration, or a time since the creation of the cache, in nanoseconds.
pub(super) type Nanos = u64;

#[inline]
pub(super) fn to_nanos(duration: Duration) -> Nanos {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

/// Read on every hit. A time cached by a timer would be faster, but lags when the process stalls, and a value would
/// then be served past its maximum age.
pub(super) struct Clock(Instant);

impl Clock {
    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        to_nanos(self.0.elapsed())
    }
}
