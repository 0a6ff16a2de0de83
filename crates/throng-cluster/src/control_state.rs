//! The state that the control loops keep between iterations. Their logic is in the modules above `cluster`.

use std::sync::Arc;

use foldhash::HashMap;
use throng_store::{Register, WriteBatch};
use tokio::time::Instant;

use crate::{
    log_state::RowPin,
    slot::Slot,
    slot_map::{LogRange, LogRecord, NodeId},
};

/// A node's lifecycle state. It only advances.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NodeState {
    Serving,
    /// The node hands its slots to its peers, if it has any.
    Draining,
    /// The node releases every slot, and removes itself from the slot map.
    Stopping,
    Stopped,
}

/// Its lock also serializes a change of the node's id with the start of a lease term or of an ownership epoch.
#[derive(Clone, Copy, Default)]
pub(crate) struct FencingState {
    /// The highest rollback epoch that this node has dropped its caches for.
    pub rollback_epoch: u64,
    /// The highest lease ceiling or timestamp floor that this node has read.
    pub max_ceiling: u64,
    /// The node acquires no slot before this instant.
    pub quarantine_end: Option<Instant>,
}

/// Renews this node's lease.
#[derive(Default)]
pub(crate) struct LeaseRenewer {
    /// The id that `register` belongs to.
    pub node_id: Option<NodeId>,
    /// The last known state of the lease register.
    pub register: Register,
}

/// Reconciles the slot map with the live nodes.
#[derive(Default)]
pub(crate) struct SlotRebalancer {
    /// The id that this node had when it recorded `observations` and `recoveries`.
    pub node_id: Option<NodeId>,
    pub observations: HashMap<NodeId, LeaseObservation>,
    pub recoveries: Vec<LogRecovery>,
    pub is_recovery_failing: bool,
    /// The logs of the last slot map, from which those that a rollback removes are restored.
    pub known_logs: Vec<LogRecord>,
}

/// Entries that this node has copied to its log, for a swap whose outcome it does not know yet.
pub(crate) struct LogRecovery {
    /// The version of the slot map that the swap expects.
    pub map_version: u64,
    /// They include the slots of unreadable logs, which `range` omits.
    pub requested_slots: Vec<Slot>,
    /// The logs that were read.
    pub sources: Vec<LogRecord>,
    pub range: LogRange,
    pub entries: Vec<RecoveredEntry>,
}

pub(crate) struct RecoveredEntry {
    pub slot: Slot,
    pub batch: Arc<WriteBatch>,
    pub pin: Arc<RowPin>,
}

/// What this node has observed of a peer's lease.
#[derive(Clone)]
pub(crate) struct LeaseObservation {
    pub register: Register,
    /// When `register` was first read in this state.
    pub unchanged_since: Instant,
    /// Whether this node has observed a renewal.
    pub is_alive: bool,
}
