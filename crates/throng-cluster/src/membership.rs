//! Joins and leaves the cluster.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use throng_model::Result;
use tokio::time::{sleep, timeout};

use crate::{
    address_check::check_address,
    clock_sync::start_sync,
    cluster::Cluster,
    control_loops::{renew_lease, spawn_control_loops},
    control_state::NodeState,
    register::Versioned,
    slot::Slot,
    slot_map::SlotMap,
};

/// How long a node waits for the handover of its slots before it continues its shutdown.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a node applies its log before it stops. The next owners recover the rest.
const TRUNCATION_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Cluster {
    /// Joins the cluster and starts to acquire slots. A standalone node owns every slot when this returns.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let Versioned { register, value: map } = self.load_or_create_slot_map().await?;
        if let Some(state) = &map.migration {
            state.check_servable_at_start(self.config.is_cutover_confirmed)?;
        }
        self.update_slot_map(register.version, &map);
        self.fencing.lock().rollback_epoch = map.rollback_epoch;
        start_sync(self).await?;
        let Some(address) = self.address() else {
            let slots: Vec<_> = Slot::all().collect();
            self.begin_ownerships(&slots);
            self.notify_slots_acquired(&slots).await;
            self.has_converged.store(true, SeqCst);
            return Ok(());
        };
        check_address(self, address).await?;
        // If this clock is behind the peers', acquiring slots would otherwise raise it past the first lease's ceiling.
        self.clock.raise_floor(self.slot_map().timestamp_floor);
        renew_lease(self).await?;
        spawn_control_loops(self);
        Ok(())
    }

    /// Reads the slot map. The first node on a multi-process store creates it, with the cluster's secret.
    async fn load_or_create_slot_map(&self) -> Result<Versioned<SlotMap>> {
        loop {
            let map = self.read_slot_map().await?;
            if map.register.version > 0 || self.is_standalone() {
                return Ok(map);
            }
            self.storage.compare_and_swap(SlotMap::REGISTER, &map.register, &SlotMap::with_random_secret()).await?;
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Hands this node's slots to its peers. Without active peers, it keeps them until [`Self::stop`].
    pub async fn drain(&self) {
        self.advance_node_state(NodeState::Draining);
        let has_other_active_nodes =
            || self.slot_map().nodes.iter().any(|member| member.id != self.node_id() && !member.is_draining);
        let handover = async {
            while has_other_active_nodes() && self.count_owned_slots() > 0 && self.check_lease().is_ok() {
                sleep(POLL_INTERVAL).await;
            }
        };
        _ = timeout(HANDOVER_TIMEOUT, handover).await;
    }

    /// Releases the remaining slots and the lease, so that the next owner need not wait for the lease to expire.
    pub async fn stop(&self) {
        if self.check_lease().is_ok() {
            _ = timeout(TRUNCATION_TIMEOUT, self.truncate_log(self.clock.next_timestamp())).await;
        }
        self.advance_node_state(NodeState::Stopping);
        if !self.is_standalone() && self.check_lease().is_ok() {
            let leave_cluster = async {
                _ = self.node_state.subscribe().wait_for(|&state| state == NodeState::Stopped).await;
                self.renewer.lock().await.release_lease(self).await;
            };
            _ = timeout(HANDOVER_TIMEOUT, leave_cluster).await;
        }
        self.end_ownerships(Slot::all());
    }

    fn advance_node_state(&self, next: NodeState) {
        self.node_state.send_modify(|state| *state = next.max(*state));
        self.rebalance_requested.notify_one();
    }
}
