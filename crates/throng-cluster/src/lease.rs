//! A lease proves that no other node has acquired this node's slots.
//!
//! Each node renews its own register. Another node may acquire its slots only after it has observed that register
//! unchanged for [`LEASE_EXPIRY`] and has then fenced it, which makes every later renewal fail. So a node that renews
//! an expired lease has lost no slot, and keeps its caches.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use serde::{Deserialize, Serialize};
use throng_model::{Code, Error, Result, Timestamp};
use tokio::time::Instant;

use crate::{
    clock::{ClockReading, HybridClock},
    slot_map::NodeId,
};

pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(5);
pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// Observers add this to `LEASE_DURATION`, to allow for clocks that run at different rates.
const CLOCK_DRIFT_MARGIN: Duration = Duration::from_secs(1);
/// A lease has expired once its register has been unchanged for this long.
pub(crate) const LEASE_EXPIRY: Duration = LEASE_DURATION.saturating_add(CLOCK_DRIFT_MARGIN);
const REGISTER_PREFIX: &str = "node/";

/// This node's view of its own lease.
pub(crate) struct Lease {
    /// Set while no other process can open the store.
    never_expires: AtomicBool,
    validity: ArcSwapOption<LeaseValidity>,
}

struct LeaseValidity {
    deadline: Instant,
    /// `deadline` on the system clock, which unlike the monotonic clock advances while the machine is suspended.
    system_deadline: Timestamp,
    /// No write timestamp may exceed this.
    ceiling: u64,
}

/// The value of a node's lease register. Its JSON field names are part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LeaseRecord {
    /// The node uses no write timestamp above this.
    pub ceiling: u64,
    #[serde(rename = "fenced")]
    pub is_fenced: bool,
}

impl Lease {
    pub(crate) fn new(never_expires: bool) -> Self {
        Self { never_expires: never_expires.into(), validity: ArcSwapOption::empty() }
    }

    /// Fails unless the lease is valid now.
    pub(crate) fn check(&self, clock: &HybridClock) -> Result<()> {
        let is_valid = |validity: &Arc<LeaseValidity>| {
            let now = clock.read();
            now.monotonic < validity.deadline
                && now.system < validity.system_deadline
                && clock.peek_timestamp_at(now) < validity.ceiling
        };
        if self.never_expires.load(SeqCst) || self.validity.load().as_ref().is_some_and(is_valid) {
            return Ok(());
        }
        let detail = "this node cannot reach the database to renew its lease; it resumes automatically when it can";
        Err(Error::new(Code::Unavailable, detail))
    }

    /// Makes the lease valid for `LEASE_DURATION` from `start`, and for write timestamps below `ceiling`.
    pub(crate) fn extend(&self, start: ClockReading, ceiling: u64) {
        self.validity.store(Some(Arc::new(LeaseValidity {
            deadline: start.monotonic + LEASE_DURATION,
            system_deadline: start.system.plus(LEASE_DURATION),
            ceiling,
        })));
    }

    /// Makes a standalone node's lease expire. No peer may have observed this node before `start`.
    pub(crate) fn enable_expiry(&self, start: ClockReading, clock: &HybridClock) {
        self.extend(start, compute_ceiling(clock));
        self.never_expires.store(false, SeqCst);
    }

    pub(crate) fn revoke(&self) {
        self.validity.store(None);
    }
}

/// The timestamp ceiling of a lease that starts now.
pub(crate) fn compute_ceiling(clock: &HybridClock) -> u64 {
    clock.peek_timestamp() + LEASE_DURATION.as_micros() as u64
}

/// The name of the lease register of node `id`.
pub(crate) fn format_register_name(id: NodeId) -> String {
    format!("{REGISTER_PREFIX}{id}")
}

/// The node whose lease is in the register `name`, if that is a lease register.
pub(crate) fn parse_node_id(name: &str) -> Option<NodeId> {
    name.strip_prefix(REGISTER_PREFIX)?.parse().ok().map(NodeId)
}
