//! The callbacks through which the cluster reports changes of ownership.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{ownership::OwnershipEpoch, slot::Slot};

/// A component that holds state for the slots of this node. Listeners are called in the order of their registration.
#[async_trait]
pub trait ClusterListener: Send + Sync + 'static {
    /// Called before this node starts to serve slots that another node may have owned.
    fn before_slots_acquired(&self) {}

    /// Called once this node owns `slots`. Rebalancing waits for it.
    async fn on_slots_acquired(self: Arc<Self>, _slots: &[Slot]) {}

    /// Called when `ownerships` admit no more requests, and can still write. The handover waits for it.
    async fn before_slots_released(self: Arc<Self>, _ownerships: &[Arc<OwnershipEpoch>]) {}

    /// Called after a handover has ended its ownership epochs.
    fn on_slots_released(&self) {}

    /// Drops the state of ended ownership epochs. Called in a background task after a handover or a fencing.
    fn evict_ended_ownerships(&self) {}

    /// Called when the database has lost acknowledged writes, so that any copy of its data may be wrong.
    fn on_rollback(&self) {}

    /// Called when a standalone node has moved to a multi-process store, on which peers can join.
    async fn on_peers_enabled(self: Arc<Self>) {}
}
