//! Reconciles the slot map and this node's ownership epochs with the set of live nodes.
//!
//! A node loses a slot in only two ways: it releases the slot, or a peer fences it. An ownership epoch begins only
//! after this node has recovered the slot's log, and its own compare-and-swap has assigned it the slot. A swap with an
//! unknown outcome begins none.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use futures_util::future::join_all;
use throng_model::Result;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::Cluster,
    control_state::{FencingState, NodeState, SlotRebalancer},
    failure_detector::{LeaseStatus, observe_lease},
    fencing::{OwnershipSnapshot, new_fenced_error},
    migration_state::MigrationState,
    register::Versioned,
    slot::Slot,
    slot_map::{Member, NodeId, SlotMap},
};

/// How long a handover waits for in-flight requests. Ending their ownership epoch earlier is safe, but fails them.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(1);

impl SlotRebalancer {
    /// Reads the slot map once, releases and acquires slots as it requires, and stores the result.
    pub(crate) async fn rebalance_slots(&mut self, cluster: &Cluster) -> Result<()> {
        let snapshot = OwnershipSnapshot::capture(cluster);
        let node_id = snapshot.node_id;
        let node_state = *cluster.node_state.borrow();
        if self.node_id.replace(node_id) != Some(node_id) {
            self.observations.clear();
            self.recoveries.clear();
        }
        let version_before_read = cluster.slot_map_version();
        let Versioned { register, value: current } = cluster.read_slot_map().await?;
        cluster.update_slot_map_after_read(version_before_read, register.version, &current);
        cluster.record_ceiling(current.timestamp_floor);
        let mut next = current.clone();
        next.restore_log_ranges(&self.known_logs);
        self.known_logs.clone_from(&next.logs);
        // This node has switched to this store, so it can read `Backfilling` only after a rollback.
        next.migration.take_if(|state| matches!(state, MigrationState::Backfilling | MigrationState::CutoverPending));
        next.migration.iter().try_for_each(MigrationState::check_servable)?;
        if let Err(error) = cluster.check_lease() {
            // No node can renew during an outage. Afterwards each peer gets a full `LEASE_EXPIRY` before it is fenced.
            self.observations.clear();
            return Err(error);
        }
        snapshot.verify_slot_map(cluster, &current)?;
        self.apply_recoveries(cluster, node_id, &current);

        let FencingState { rollback_epoch, quarantine_end, .. } = *cluster.fencing.lock();
        let is_quarantined = quarantine_end.is_some_and(|end| Instant::now() < end);
        next.rollback_epoch = next.rollback_epoch.max(rollback_epoch);
        if next.rollback_epoch > current.rollback_epoch {
            // A node may have resumed appending to a segment that this map still skips.
            next.logs.iter_mut().for_each(|log| log.skipped_mask = 0);
        }
        if register.version == 0 {
            // A rollback has undone the creation of the map.
            next.secret.clone_from(&cluster.slot_map().secret);
        }
        self.remove_expired_nodes(cluster, node_id, &mut next).await?;
        let address = cluster.address().unwrap_or_default();
        let assigned = assign_local_slots(&mut next, node_id, address, node_state, is_quarantined);
        let (to_acquire, to_release): (Vec<_>, Vec<_>) = Slot::all()
            .filter(|&slot| assigned.contains(&slot) != cluster.owns_slot(slot))
            .partition(|slot| assigned.contains(slot));
        if !to_release.is_empty() {
            release_slots(cluster, &to_release).await;
        }

        // A log is recorded before anything is copied to it, so that it is collected even if its node fails meanwhile.
        let must_record_log = current.find_log(node_id).is_none() && !current.logs.is_empty();
        let to_recover = if must_record_log { &[][..] } else { &to_acquire };
        let range = self.recover_slots(cluster, node_id, (register.version, &next), to_recover).await?;
        let acquired = range.as_ref().map_or_else(Vec::new, |range| range.slots.clone());
        let ring = cluster.log_ring();
        let skipped_mask = ring.propose_skipped_mask();
        if let Some(member) = next.nodes.iter_mut().find(|member| member.id == node_id) {
            member.slots.retain(|slot| acquired.contains(slot) || !to_acquire.contains(slot));
            next.get_or_insert_log(node_id).skipped_mask = skipped_mask;
        }
        range.into_iter().for_each(|range| next.replace_log_ranges(node_id, range));
        cluster.remove_deleted_logs(&mut next);

        // A swap also ends any earlier one whose outcome is unknown.
        if next != current || !self.recoveries.is_empty() || ring.skipped_mask() != skipped_mask {
            if ring.node_id != node_id {
                return Err(new_fenced_error());
            }
            next.timestamp_floor = next.timestamp_floor.max(cluster.clock.peek_timestamp());
            let Some(stored) = cluster.storage.compare_and_swap(SlotMap::REGISTER, &register, &next).await? else {
                cluster.rebalance_requested.notify_one();
                return Ok(());
            };
            cluster.update_slot_map(stored.version, &next);
            self.known_logs.clone_from(&next.logs);
            ring.confirm_skipped_mask(skipped_mask);
            self.apply_recoveries(cluster, node_id, &next);
            self.recoveries.clear();
            if !acquired.is_empty() {
                acquire_slots(cluster, node_id, &acquired, next.timestamp_floor).await;
            } else if must_record_log {
                cluster.rebalance_requested.notify_one();
            }
        }
        if node_state == NodeState::Stopping {
            cluster.node_state.send_replace(NodeState::Stopped);
        }
        if self.has_converged(node_id, &next) {
            cluster.has_converged.store(true, SeqCst);
        }
        Ok(())
    }

    /// Whether each slot in `map` is assigned to its target owner, and that node is known to be alive.
    fn has_converged(&self, own_id: NodeId, map: &SlotMap) -> bool {
        let is_alive = |member: &Member| {
            member.id == own_id || self.observations.get(&member.id).is_some_and(|observation| observation.is_alive)
        };
        Slot::all().all(|slot| {
            map.get_current_owner(slot)
                .is_some_and(|owner| is_alive(owner) && map.get_target_owner(slot) == Some(owner))
        })
    }

    /// Removes the peers whose leases have expired from `map`.
    async fn remove_expired_nodes(&mut self, cluster: &Cluster, own_id: NodeId, map: &mut SlotMap) -> Result<()> {
        let peer_ids: Vec<_> = map.nodes.iter().map(|member| member.id).filter(|&id| id != own_id).collect();
        self.observations.retain(|id, _| peer_ids.contains(id));
        let statuses =
            join_all(peer_ids.iter().map(|id| observe_lease(cluster, *id, self.observations.get(id).cloned()))).await;
        for (peer_id, status) in peer_ids.into_iter().zip(statuses) {
            match status? {
                LeaseStatus::Active(observation) => _ = self.observations.insert(peer_id, observation),
                LeaseStatus::Fenced { ceiling } => {
                    map.timestamp_floor = map.timestamp_floor.max(ceiling);
                    map.nodes.retain(|member| member.id != peer_id);
                }
            }
        }
        Ok(())
    }
}

/// Updates the entry of node `id` in `map` for its `state`, and returns the slots that it should now own.
fn assign_local_slots(
    map: &mut SlotMap,
    id: NodeId,
    address: &str,
    state: NodeState,
    is_quarantined: bool,
) -> Vec<Slot> {
    if state >= NodeState::Stopping {
        map.nodes.retain(|member| member.id != id);
        return Vec::new();
    }
    let index = map.nodes.iter().position(|member| member.id == id).unwrap_or_else(|| {
        map.nodes.push(Member { id, address: address.into(), is_draining: false, slots: Vec::new() });
        map.nodes.len() - 1
    });
    map.nodes[index].is_draining = state == NodeState::Draining;
    let is_local = |member: &Member| member.id == id;
    let slots: Vec<_> = Slot::all()
        .filter(|&slot| {
            !is_quarantined
                && map.get_target_owner(slot).is_some_and(is_local)
                && map.get_current_owner(slot).is_none_or(is_local)
        })
        .collect();
    map.nodes[index].slots.clone_from(&slots);
    slots
}

async fn acquire_slots(cluster: &Cluster, node_id: NodeId, slots: &[Slot], timestamp_floor: u64) {
    cluster.clock.raise_floor(timestamp_floor);
    cluster.list_listeners().iter().for_each(|listener| listener.before_slots_acquired());
    {
        let _fencing_guard = cluster.fencing.lock();
        if cluster.node_id() != node_id {
            // The node was fenced during the swap, so the slots belong to its previous id.
            return;
        }
        cluster.begin_ownerships(slots);
    }
    tracing::info!(acquired = slots.len(), owned = cluster.count_owned_slots(), "acquired slots");
    cluster.notify_slots_acquired(slots).await;
}

async fn release_slots(cluster: &Cluster, slots: &[Slot]) {
    let ownerships: Vec<_> = slots.iter().filter_map(|&slot| cluster.get_ownership(slot)).collect();
    ownerships.iter().for_each(|ownership| ownership.close());
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    while !ownerships.iter().all(|ownership| ownership.is_idle()) && Instant::now() < deadline {
        sleep(DRAIN_POLL_INTERVAL).await;
    }
    for listener in cluster.list_listeners() {
        listener.before_slots_released(&ownerships).await;
    }
    cluster.end_ownerships(slots.iter().copied());
    cluster.list_listeners().iter().for_each(|listener| listener.on_slots_released());
    tracing::info!(released = slots.len(), owned = cluster.count_owned_slots(), "released slots");
    cluster.spawn_eviction();
}
