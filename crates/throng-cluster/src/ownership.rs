//! One continuous period of owning a slot. Cached state is valid only within the epoch that loaded it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use throng_model::{Code, Error};
use tokio::time::Instant;

/// One continuous period in which this node owns a slot.
pub struct OwnershipEpoch {
    /// Every write timestamp of an earlier epoch is below this, and every one of this epoch is above it.
    pub start_timestamp: u64,
    /// When this node acquired the slot.
    pub start_time: Instant,
    in_flight_count: AtomicUsize,
    is_closed: AtomicBool,
    has_ended: AtomicBool,
}

/// Counts one request as in flight. A handover waits for such requests.
pub(crate) struct InFlightGuard(pub Arc<OwnershipEpoch>);

impl OwnershipEpoch {
    pub(crate) fn new(start_timestamp: u64) -> Self {
        Self {
            start_timestamp,
            start_time: Instant::now(),
            in_flight_count: AtomicUsize::new(0),
            is_closed: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
        }
    }

    /// Admits a request, unless the slot is being handed over.
    pub(crate) fn admit_request(self: Arc<Self>) -> Option<InFlightGuard> {
        self.in_flight_count.fetch_add(1, SeqCst);
        Some(InFlightGuard(self)).filter(|guard| !guard.0.is_closed.load(SeqCst))
    }

    /// Stops admitting requests.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight_count.load(SeqCst) == 0
    }

    pub(crate) fn end(&self) {
        self.close();
        self.has_ended.store(true, SeqCst);
    }

    /// Whether this node has released or lost the slot.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }
}

impl Drop for InFlightGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.in_flight_count.fetch_sub(1, SeqCst);
    }
}

/// The error of a request whose ownership epoch ended while it ran.
pub fn new_not_owner_error() -> Error {
    Error::new(Code::Unavailable, "the slot's owner changed during this request; retry it")
}
