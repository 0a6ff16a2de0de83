//! Ends a node's membership, after which it rejoins under a new id.
//!
//! A node is fenced when its lease has expired and another node has marked it, or when the database has rolled back.
//! A rollback can lose rows, fences, ceilings and slot assignments, so it has these further effects:
//!
//! - Every node drops its caches. The node that detects the rollback increments `rollback_epoch` to notify its peers.
//! - No slot is acquired until a lease that the map may no longer record has expired.
//! - Write timestamps skip past any that a lost ceiling covered.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use throng_model::{Code, Error, Result};
use throng_store::Register;
use tokio::time::Instant;

use crate::{
    clock::MAX_SKEW,
    cluster::Cluster,
    lease::{LEASE_DURATION, LEASE_EXPIRY},
    log_state::LogRing,
    ownership::OwnershipEpoch,
    slot::Slot,
    slot_map::{NodeId, SlotMap},
};

pub(crate) enum FencingCause {
    LeaseExpired,
    /// This node has observed a rollback.
    Rollback,
    /// A peer has observed a rollback, and has stored this rollback epoch.
    NewEpoch(u64),
}

pub(crate) fn new_fenced_error() -> Error {
    Error::new(Code::Unavailable, "this node was fenced, and is rejoining the cluster")
}

/// Whether `current`, which was read after `previous` was known, shows a rollback.
pub(crate) fn is_rollback(previous: &Register, current: &Register) -> bool {
    current.version <= previous.version && current != previous
}

/// Fences this node if its id is still `node_id`.
pub(crate) fn fence_node(cluster: &Cluster, node_id: NodeId, cause: FencingCause) {
    let mut state = cluster.fencing.lock();
    if cluster.node_id() != node_id {
        return;
    }
    cluster.lease.revoke();
    cluster.end_ownerships(Slot::all());
    let new_node_id = NodeId::random();
    cluster.log_ring.store(LogRing::new(new_node_id));
    cluster.storage.unapplied_rows().clear();
    cluster.node_id.store(new_node_id.0, SeqCst);
    cluster.spawn_eviction();
    match cause {
        FencingCause::LeaseExpired => {
            return tracing::warn!(
                old_node_id = %node_id,
                %new_node_id,
                "lease fenced by another node; releasing all slots and rejoining"
            );
        }
        FencingCause::NewEpoch(epoch) => state.rollback_epoch = state.rollback_epoch.max(epoch),
        FencingCause::Rollback => state.rollback_epoch += 1,
    }
    // Two nodes' times differ by at most twice `MAX_SKEW`, and a ceiling is one `LEASE_DURATION` above its node's time.
    let margin_micros = (MAX_SKEW * 2 + LEASE_DURATION).as_micros() as u64;
    cluster.clock.raise_floor(cluster.clock.peek_timestamp().max(state.max_ceiling) + margin_micros);
    state.quarantine_end = Some(Instant::now() + LEASE_EXPIRY);
    tracing::warn!(
        epoch = state.rollback_epoch,
        "the database has rolled back; this node drops its caches and rejoins"
    );
    drop(state);
    cluster.has_converged.store(false, SeqCst);
    cluster.storage.proxy().on_rollback();
    cluster.list_listeners().iter().for_each(|listener| listener.on_rollback());
}

/// The id and the ownership epochs of this node, captured before it reads the slot map.
pub(crate) struct OwnershipSnapshot {
    pub node_id: NodeId,
    ownerships: Vec<(Slot, Arc<OwnershipEpoch>)>,
}

impl OwnershipSnapshot {
    pub(crate) fn capture(cluster: &Cluster) -> Self {
        Self {
            node_id: cluster.node_id(),
            ownerships: Slot::all().filter_map(|slot| Some((slot, cluster.get_ownership(slot)?))).collect(),
        }
    }

    /// Fences the node if `map` has a new rollback epoch or omits one of its slots. The caller must have confirmed its
    /// lease after reading `map`: only a rollback removes a slot from a node whose lease is valid.
    pub(crate) fn verify_slot_map(&self, cluster: &Cluster, map: &SlotMap) -> Result<()> {
        let slots = map.find_member(self.node_id).map_or(&[][..], |member| &member.slots);
        let known_epoch = cluster.fencing.lock().rollback_epoch;
        if map.rollback_epoch > known_epoch {
            fence_node(cluster, self.node_id, FencingCause::NewEpoch(map.rollback_epoch));
        } else if self.ownerships.iter().any(|(slot, ownership)| !ownership.has_ended() && !slots.contains(slot)) {
            fence_node(cluster, self.node_id, FencingCause::Rollback);
        }
        if cluster.node_id() == self.node_id { Ok(()) } else { Err(new_fenced_error()) }
    }
}
