//! One node's part in the cutover.
//!
//! A paused node has no call to the source's rows in flight, and the target has accepted all of its writes. It stays
//! paused until the slot map has a new version. The coordinator's swap decommissions the source, and any other swap
//! cancels the cutover. So a node whose pause times out makes its own swap, and all nodes observe the same outcome.

use std::{sync::Arc, time::Duration};

use throng_cluster::{ControlLoopPauseGuard, MigrationState, SlotMap, Versioned};
use throng_model::Result;
use throng_store::Store;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use crate::{
    dual_write::DualWriter,
    error::{new_membership_changed_error, new_target_lag_error},
    migration::StoreMigration,
    registers::{read_slot_map, swap_slot_map},
    switchable_store::ActiveBackend,
};

/// The time for in-flight calls to complete, and for the target to accept their dual writes.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// After this long a node cancels the cutover, so that a paused request can still be served within 2 s.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

impl StoreMigration {
    /// Returns once this node is ready for the cutover. The pause continues in a background task.
    pub(crate) async fn pause_for_cutover(self: &Arc<Self>, attempt_id: u64, map_version: u64) -> Result<()> {
        let (ready_sender, ready_receiver) = oneshot::channel();
        let migration = self.clone();
        self.tasks.spawn_background(async move { migration.run_cutover(attempt_id, map_version, ready_sender).await });
        ready_receiver.await.unwrap_or_else(|_| Err(new_membership_changed_error()))
    }

    async fn run_cutover(&self, attempt_id: u64, map_version: u64, ready_sender: oneshot::Sender<Result<()>>) {
        let _backend_guard = self.backend_lock.lock().await;
        // The control loops pause before the store does, because a rebalancing pass may be waiting for a write.
        let Ok(pause_guard) = timeout(PAUSE_TIMEOUT, self.cluster.pause_control_loops()).await else { return };
        let dual_writer = match self.get_dual_writer(attempt_id) {
            Ok(dual_writer) => dual_writer,
            Err(error) => return drop(ready_sender.send(Err(error))),
        };
        let pause_start = Instant::now();
        self.store.set_backend(ActiveBackend::with_dual_writes(&dual_writer).into_paused());
        let drain = timeout(DRAIN_TIMEOUT, async {
            self.store.wait_for_previous_calls().await;
            dual_writer.wait_for_writes(u64::MAX).await;
        });
        let result =
            drain.await.map_err(|_| new_target_lag_error()).and_then(|()| dual_writer.check_attempt(attempt_id));
        // The coordinator cannot commit unless this node has reported that it is ready.
        let is_ready = result.is_ok();
        _ = ready_sender.send(result);
        let decision =
            if is_ready { Some(wait_for_decision(&*dual_writer.source, map_version, pause_start).await) } else { None };
        if let Some(map) = decision.filter(|map| matches!(map.migration, Some(MigrationState::Decommissioned(_)))) {
            self.switch_to_target(&dual_writer, pause_guard, map).await;
            tracing::info!(
                store = dual_writer.target_name,
                paused = ?pause_start.elapsed(),
                "switched to the target store; pass it as --store at the next restart"
            );
            dual_writer.cancellation.cancel();
            self.target.disconnect().await;
            dual_writer.source.close().await;
        } else {
            self.store.set_backend(ActiveBackend::with_dual_writes(&dual_writer));
        }
    }

    async fn switch_to_target(&self, dual_writer: &DualWriter, pause_guard: ControlLoopPauseGuard<'_>, map: SlotMap) {
        let was_standalone = !dual_writer.source.capabilities().multi_process;
        // No row is accessed until this node has a lease on the target, where its peers now read that lease.
        self.store.set_backend(ActiveBackend::new(dual_writer.target.clone()).into_paused());
        pause_guard.resume_on_new_store(SlotMap { migration: None, ..map }).await;
        self.store.set_backend(ActiveBackend::new(dual_writer.target.clone()));
        if was_standalone {
            self.cluster.notify_peers_enabled().await;
        }
    }
}

/// Returns the first slot map that is read above `map_version`. After `PAUSE_TIMEOUT`, it tries to cancel the cutover.
async fn wait_for_decision(source: &dyn Store, map_version: u64, pause_start: Instant) -> SlotMap {
    loop {
        if let Ok(Versioned { register, value: map }) = read_slot_map(source).await
            && (register.version > map_version
                || (pause_start.elapsed() >= PAUSE_TIMEOUT && swap_slot_map(source, &register, &map).await == Ok(true)))
        {
            return map;
        }
        sleep(POLL_INTERVAL).await;
    }
}
