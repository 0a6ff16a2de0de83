//! The retry policy and delays of a request.

use std::time::Duration;

use throng_patterns::Backoff;

use crate::{Code, Error};

pub(crate) const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));

/// Which errors a request is retried after.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RetryPolicy {
    /// Retry after any transient error.
    Idempotent,
    /// Retry only if the request is known to have had no effect.
    IfNotApplied,
    /// Never retry: the caller is checking the server's current state.
    Never,
}

impl RetryPolicy {
    pub(crate) fn allows_retry(self, error: &Error) -> bool {
        match error {
            Error::Unreachable { .. } | Error::Unexpected { status: 429, .. } => self != Self::Never,
            Error::Lost { .. } | Error::Unexpected { status: 502..=504, .. } => self == Self::Idempotent,
            _ => match error.code() {
                Some(Code::Overloaded | Code::RequestTimeout) => self != Self::Never,
                Some(Code::Unavailable | Code::Timeout) => self == Self::Idempotent,
                _ => false,
            },
        }
    }
}

/// The delay before the next attempt, which is at least the server's `Retry-After`.
///
/// Jitter lengthens `retry_after` by up to 50%, so that clients that were rejected together do not retry together.
pub(crate) fn next_retry_delay(backoff: &mut Backoff, retry_after: Option<Duration>) -> Duration {
    backoff.next_delay().max(retry_after.unwrap_or_default().mul_f64(1.0 + fastrand::f64() / 2.0))
}
