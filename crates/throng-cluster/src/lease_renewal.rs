//! Renews and releases this node's lease.
//!
//! A rollback of the database can undo a fence or a slot assignment, so each renewal also verifies the slot map.

use throng_model::{Code, Error, Result};
use throng_store::Register;

use crate::{
    cluster::Cluster,
    control_state::LeaseRenewer,
    fencing::{FencingCause, OwnershipSnapshot, fence_node, is_rollback, new_fenced_error},
    lease::{LeaseRecord, compute_ceiling, format_register_name},
    register::decode_register,
};

impl LeaseRenewer {
    /// Renews the lease once. A node that is fenced meanwhile acquires a lease under its new id.
    pub(crate) async fn renew_lease(&mut self, cluster: &Cluster) -> Result<()> {
        loop {
            let snapshot = OwnershipSnapshot::capture(cluster);
            if self.node_id != Some(snapshot.node_id) {
                *self = Self { node_id: Some(snapshot.node_id), register: Register::default() };
            }
            match self.try_renew_lease(cluster, &snapshot).await {
                Err(_) if cluster.node_id() != snapshot.node_id => {}
                result => return result,
            }
        }
    }

    async fn try_renew_lease(&mut self, cluster: &Cluster, snapshot: &OwnershipSnapshot) -> Result<()> {
        let node_id = snapshot.node_id;
        let name = format_register_name(node_id);
        // This node counts the term from before it sends the renewal, and its peers from after they have read it.
        let start = cluster.clock.read();
        let slot_map = cluster.read_slot_map().await?.value;
        loop {
            let record: LeaseRecord = decode_register(&name, &self.register)?;
            if record.is_fenced {
                fence_node(cluster, node_id, FencingCause::LeaseExpired);
                return Err(new_fenced_error());
            }
            let ceiling = record.ceiling.max(compute_ceiling(&cluster.clock));
            let renewal = LeaseRecord { ceiling, is_fenced: false };
            if let Some(register) = cluster.storage.compare_and_swap(&name, &self.register, &renewal).await? {
                self.register = register;
                snapshot.verify_slot_map(cluster, &slot_map)?;
                let _fencing_guard = cluster.fencing.lock();
                if cluster.node_id() != node_id {
                    return Err(new_fenced_error());
                }
                cluster.lease.extend(start, ceiling);
                return Ok(());
            }
            let stored = cluster.storage.read_raw_register(&name).await?;
            if is_rollback(&self.register, &stored) {
                // `slot_map` may predate a pause during which this node was removed and its register collected.
                let current_map = cluster.read_slot_map().await?.value;
                let was_collected = stored.version == 0 && current_map.find_member(node_id).is_none();
                let cause = if was_collected { FencingCause::LeaseExpired } else { FencingCause::Rollback };
                fence_node(cluster, node_id, cause);
                return Err(new_fenced_error());
            }
            if stored == self.register {
                let detail = format!("the database rejected a renewal of lease `{name}` at version {}", stored.version);
                return Err(Error::new(Code::Unavailable, detail));
            }
            self.register = stored;
        }
    }

    /// Ends the lease of a node that has left the slot map, and removes its register.
    pub(crate) async fn release_lease(&self, cluster: &Cluster) {
        cluster.lease.revoke();
        let Some(node_id) = self.node_id else { return };
        if let Err(error) =
            cluster.storage.store().remove_register(&format_register_name(node_id), &self.register).await
        {
            tracing::debug!(%error, %node_id, "cannot remove the lease register; a peer will collect it");
        }
    }
}
