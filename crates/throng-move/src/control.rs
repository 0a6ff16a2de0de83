//! Starts, reports and aborts a move, and follows its state in the slot map.

use std::{sync::Arc, time::Duration};

use throng_cluster::{MigrationState, Slot, SlotMap, StoreProxy, Versioned};
use throng_model::{Code, MovePhase, MoveStatus, Result};
use tokio::time::sleep;

use crate::{
    coordinator::coordinate_move,
    error::{new_conflict_error, new_no_move_error},
    migration::StoreMigration,
    progress::Progress,
    registers::{overwrite_register, read_register, read_slot_map, swap_slot_map},
    switchable_store::ActiveBackend,
    target::claim_target,
};

/// How often a node checks its cached slot map.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl StoreMigration {
    /// Starts a move to `url`. If that move is in progress or complete, it only distributes the credentials in `url`.
    pub async fn start(self: &Arc<Self>, url: &str) -> Result<MoveStatus> {
        let name = self.target.get_name(url)?;
        let source = self.store.active_store();
        match self.get_status().await {
            Ok(status) if status.target == name => {
                self.broadcast_target_url(url).await;
                return Ok(status);
            }
            Err(error) if error.code != Code::NotFound => return Err(error),
            _ if self.cluster.configured_address().is_none() => {
                return Err(new_conflict_error(
                    "a node on a keyspace needs an address that its peers can reach: restart with --advertise HOST:PORT",
                ));
            }
            _ => {}
        }
        loop {
            let Versioned { register, value: mut map } = read_slot_map(&*source).await?;
            match &map.migration {
                Some(MigrationState::Source(target) | MigrationState::Decommissioned(target)) => {
                    if *target == name {
                        return self.get_status().await;
                    }
                    let detail = format!("a move to {target} is in progress; end it with `throng move --abort`");
                    return Err(new_conflict_error(detail));
                }
                // The target identifies its source by the secret, so the secret is stored first.
                _ if map.secret.is_empty() => map = SlotMap::with_random_secret(),
                _ => {
                    let result = claim_target(&*self.target.connect(url).await?, self.config.schema, &map.secret).await;
                    if let Err(error) = result {
                        // The target's keyspace may be dropped before the next request.
                        self.target.disconnect().await;
                        return Err(error);
                    }
                    self.broadcast_target_url(url).await;
                    overwrite_register(&*source, Progress::REGISTER, &Progress::default()).await?;
                    map.migration = Some(MigrationState::Source(name.clone()));
                }
            }
            if swap_slot_map(&*source, &register, &map).await? {
                self.cluster.update_slot_map(register.version + 1, &map);
            }
        }
    }

    /// The status of the move that is in progress, or of the one that led to the active store.
    pub async fn get_status(&self) -> Result<MoveStatus> {
        let store = self.store.active_store();
        let (map, progress) =
            tokio::try_join!(read_slot_map(&*store), read_register::<Progress>(&*store, Progress::REGISTER))?;
        let status = progress.value.status;
        match map.value.migration {
            Some(MigrationState::Source(target) | MigrationState::Decommissioned(target)) => {
                Ok(MoveStatus { target, ..status })
            }
            Some(MigrationState::CutoverPending) => Ok(MoveStatus { phase: MovePhase::Switching, ..status }),
            _ if status.phase == MovePhase::Done => Ok(status),
            _ => Err(new_no_move_error()),
        }
    }

    /// Ends a move before its cutover.
    pub async fn abort(&self) -> Result<()> {
        let source = self.store.active_store();
        loop {
            let Versioned { register, value: mut map } = read_slot_map(&*source).await?;
            if !matches!(map.migration.take(), Some(MigrationState::Source(_))) {
                let target = self.get_status().await?.target;
                return Err(new_conflict_error(format!(
                    "it is too late to abort: the server has switched to {target}"
                )));
            }
            if swap_slot_map(&*source, &register, &map).await? {
                self.cluster.update_slot_map(register.version + 1, &map);
                return Ok(());
            }
        }
    }

    /// Follows the migration state in the slot map, and never returns. Spawn it once, after the cluster has started.
    pub async fn run_migration_loop(self: Arc<Self>) {
        loop {
            sleep(POLL_INTERVAL).await;
            if let Some(target_name) = self.get_coordinated_target() {
                let coordinator_changed = async {
                    while self.get_coordinated_target().as_ref() == Some(&target_name) {
                        sleep(POLL_INTERVAL).await;
                    }
                };
                tokio::select! {
                    biased;
                    () = coordinator_changed => {}
                    () = coordinate_move(&self, &target_name) => {}
                }
            }
            let map = self.cluster.slot_map();
            match &map.migration {
                Some(MigrationState::Source(_)) => {}
                // The peers had fenced this node, and completed the cutover without it.
                Some(state @ MigrationState::Decommissioned(_)) => {
                    if let Err(error) = state.check_servable() {
                        self.storage.set_fatal_error(error);
                    }
                }
                _ => self.stop_dual_writes().await,
            }
        }
    }

    /// The target's name, if a move is in progress and this node coordinates it: it owns the progress register's slot.
    fn get_coordinated_target(&self) -> Option<String> {
        match &self.cluster.slot_map().migration {
            Some(MigrationState::Source(target)) if self.cluster.owns_slot(Slot::from_key(Progress::REGISTER)) => {
                Some(target.clone())
            }
            _ => None,
        }
    }

    /// Detaches the dual writer after an abort.
    async fn stop_dual_writes(&self) {
        let Some(dual_writer) = self.store.dual_writer() else { return };
        // The cached slot map may predate the start of the move.
        if !read_slot_map(&*dual_writer.source).await.is_ok_and(|map| map.value.migration.is_none()) {
            return;
        }
        {
            let _backend_guard = self.backend_lock.lock().await;
            if !self.store.dual_writer().is_some_and(|attached| Arc::ptr_eq(&attached, &dual_writer)) {
                return;
            }
            self.store.set_backend(ActiveBackend::new(dual_writer.source.clone()));
            dual_writer.cancellation.cancel();
        }
        self.target.disconnect().await;
    }
}
