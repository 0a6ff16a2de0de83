//! The background loops of a node on a multi-process store: lease renewal, rebalancing, lease collection and the log's.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use throng_model::Result;
use tokio::{
    sync::MutexGuard,
    time::{sleep, timeout},
};

use crate::{
    clock::ClockReading,
    cluster::Cluster,
    commit_log::spawn_log_tasks,
    control_state::{LeaseRenewer, NodeState, SlotRebalancer},
    lease::RENEWAL_INTERVAL,
    lease_gc,
    slot_map::SlotMap,
};

const REBALANCE_INTERVAL: Duration = Duration::from_millis(500);
/// The minimum time between two rebalancing passes, however often one is requested.
const MIN_REBALANCE_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) fn spawn_control_loops(cluster: &Arc<Cluster>) {
    cluster.tasks.spawn_background(run_renewal_loop(cluster.clone()));
    cluster.tasks.spawn_background(run_rebalance_loop(cluster.clone()));
    cluster.tasks.spawn_background(lease_gc::run_collector(cluster.clone()));
    spawn_log_tasks(cluster);
}

/// Renews the lease, unless the node has left the cluster.
pub(crate) async fn renew_lease(cluster: &Cluster) -> Result<()> {
    let mut renewer = cluster.renewer.lock().await;
    let has_stopped = *cluster.node_state.borrow() == NodeState::Stopped;
    if has_stopped { Ok(()) } else { renewer.renew_lease(cluster).await }
}

async fn run_renewal_loop(cluster: Arc<Cluster>) {
    let mut is_failing = false;
    loop {
        sleep(if is_failing { RENEWAL_INTERVAL / 4 } else { RENEWAL_INTERVAL }).await;
        let result = renew_lease(&cluster).await;
        match &result {
            Err(error) if !is_failing => tracing::warn!(%error, "cannot renew the lease; retrying"),
            Ok(()) if is_failing => tracing::info!("lease renewal has recovered"),
            _ => {}
        }
        is_failing = result.is_err();
        cluster.failed_renewal_count.fetch_add(is_failing.into(), Relaxed);
    }
}

async fn run_rebalance_loop(cluster: Arc<Cluster>) {
    while *cluster.node_state.borrow() != NodeState::Stopped {
        let result = cluster.rebalancer.lock().await.rebalance_slots(&cluster).await;
        if let Err(error) = result {
            tracing::debug!(%error, "cannot rebalance the slots; retrying");
            sleep(REBALANCE_INTERVAL).await;
        }
        sleep(MIN_REBALANCE_INTERVAL.mul_f32(1.0 + fastrand::f32())).await;
        _ = timeout(REBALANCE_INTERVAL, cluster.rebalance_requested.notified()).await;
    }
}

/// While this guard exists, the node neither renews its lease nor changes the slot map.
pub struct ControlLoopPauseGuard<'a> {
    cluster: &'a Arc<Cluster>,
    rebalancer: MutexGuard<'a, SlotRebalancer>,
    renewer: MutexGuard<'a, LeaseRenewer>,
    pause_start: ClockReading,
}

impl Cluster {
    /// Waits for the current renewal and rebalancing pass, and blocks further ones until the guard is dropped.
    pub async fn pause_control_loops(self: &Arc<Self>) -> ControlLoopPauseGuard<'_> {
        ControlLoopPauseGuard {
            cluster: self,
            rebalancer: self.rebalancer.lock().await,
            renewer: self.renewer.lock().await,
            pause_start: self.clock.read(),
        }
    }
}

impl ControlLoopPauseGuard<'_> {
    /// Resumes with the same ownership epochs on a new multi-process store, whose slot map is `map`. Returns once this
    /// node has a lease there.
    pub async fn resume_on_new_store(mut self, map: SlotMap) {
        let cluster = self.cluster;
        *self.rebalancer = SlotRebalancer::default();
        *self.renewer = LeaseRenewer::default();
        cluster.clock.raise_floor(map.timestamp_floor);
        cluster.reset_slot_map(map);
        if cluster.config.peer_config.clone().is_some_and(|config| cluster.peer_config.set(config).is_ok()) {
            cluster.lease.enable_expiry(self.pause_start, &cluster.clock);
            spawn_control_loops(cluster);
        }
        while self.renewer.renew_lease(cluster).await.is_err() {
            sleep(MIN_REBALANCE_INTERVAL).await;
        }
        cluster.rebalance_requested.notify_one();
    }
}
