//! Runs the phases of a move, and restarts from its stored progress after any failure.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use throng_cluster::{MigrationState, NodeId, SlotMap, StoreProxy, Versioned};
use throng_model::{Code, MovePhase, MoveStatus, Result};
use throng_store::{Register, Store};
use tokio::time::sleep;

use crate::{
    backfill::run_backfill,
    error::{new_membership_changed_error, new_no_move_error, new_target_lag_error},
    migration::{MigrationConfig, StoreMigration},
    progress::Progress,
    protocol::{MigrationAck, MigrationCommand},
    registers::{overwrite_register, read_register, read_slot_map, swap_slot_map},
    target::{claim_target, write_target_slot_map},
    throttled_io::ThrottledIo,
    verify::compare_stores,
};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The time between two attempts. It keeps failing cutovers from pausing the nodes for most of the time.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

struct MigrationCoordinator<'a> {
    migration: &'a Arc<StoreMigration>,
    target_name: &'a str,
    source: Arc<dyn Store>,
    progress: Mutex<Progress>,
}

struct VerificationAttempt {
    id: u64,
    /// Its members run dual writes. It must not change before the cutover.
    slot_map: SlotMap,
    timestamp_floor: u64,
}

/// Coordinates the move to `target_name`. Returns once the source is decommissioned, or if the progress cannot be read.
pub(crate) async fn coordinate_move(migration: &Arc<StoreMigration>, target_name: &str) {
    let source = migration.store.active_store();
    let Ok(progress) = read_register::<Progress>(&*source, Progress::REGISTER).await else { return };
    let coordinator = MigrationCoordinator { migration, target_name, source, progress: progress.value.into() };
    let attempts = async {
        while let Err(error) = coordinator.run_attempt().await {
            coordinator.set_problem(error.detail);
            sleep(RETRY_INTERVAL).await;
        }
        // This node may not have observed the cutover yet, and must not coordinate again until it has.
        drop(migration.backend_lock.lock().await);
    };
    tokio::select! {
        biased;
        () = attempts => {}
        () = coordinator.run_save_loop() => {}
    }
}

impl MigrationCoordinator<'_> {
    async fn run_attempt(&self) -> Result<()> {
        let MigrationConfig { schema, largest_table, .. } = self.migration.config;
        let mut attempt = self.begin_attempt().await?;
        let dual_writer = self.migration.get_dual_writer(attempt.id)?;
        let io = ThrottledIo::new(&dual_writer, &self.progress);
        if self.progress.lock().status.phase == MovePhase::Copying {
            self.update_status(|status| status.problem = None);
            run_backfill(&io, schema, largest_table).await;
            self.update_status(|status| {
                status.phase = MovePhase::Comparing;
                status.fraction = 0.0;
            });
            attempt = self.begin_attempt().await?;
        }

        if !attempt.slot_map.are_logs_recovered() {
            return Err(new_membership_changed_error());
        }
        let VerificationAttempt { id: attempt_id, timestamp_floor, .. } = attempt;
        self.send_command(&attempt, MigrationCommand::SetTimestampFloor { attempt_id, timestamp_floor }).await?;
        self.update_status(|status| {
            status.phase = MovePhase::Comparing;
            status.fraction = 0.0;
            status.rows_compared = 0;
            status.problem = None;
        });
        tokio::select! {
            biased;
            result = compare_stores(&io, schema, timestamp_floor) => result?,
            result = self.wait_for_invalidation(&attempt) => result?,
        }
        let acks =
            self.retry_step(|| self.send_command(&attempt, MigrationCommand::CompareReads { attempt_id })).await?;
        self.update_status(|status| {
            status.reads_compared = acks.iter().map(|ack| ack.reads_compared).sum();
            status.phase = MovePhase::Switching;
            status.fraction = 1.0;
            status.problem = None;
        });
        self.retry_step(|| self.commit_cutover(&attempt, &*dual_writer.target)).await
    }

    /// Claims the target, and starts dual writes on every node under a new attempt id.
    async fn begin_attempt(&self) -> Result<VerificationAttempt> {
        let migration = self.migration;
        let slot_map = read_slot_map(&*self.source).await?.value;
        if slot_map.migration != Some(MigrationState::Source(self.target_name.into())) {
            return Err(new_no_move_error());
        }
        let url = migration.target.get_url(self.target_name);
        let id = NodeId::random().0;
        claim_target(&*migration.target.connect(&url).await?, migration.config.schema, &slot_map.secret).await?;
        let acks =
            migration.send_to_members(&slot_map, MigrationCommand::StartDualWrites { url, attempt_id: id }).await?;
        Ok(VerificationAttempt { id, timestamp_floor: get_max_timestamp(&slot_map, &acks), slot_map })
    }

    /// Returns only when `attempt` is invalidated, with the cause as its error.
    async fn wait_for_invalidation(&self, attempt: &VerificationAttempt) -> Result<()> {
        loop {
            sleep(CHECK_INTERVAL).await;
            self.retry_step(|| self.send_command(attempt, MigrationCommand::CheckAttempt { attempt_id: attempt.id }))
                .await?;
        }
    }

    async fn commit_cutover(&self, attempt: &VerificationAttempt, target: &dyn Store) -> Result<()> {
        let mut final_progress = self.progress.lock().clone();
        final_progress.status.phase = MovePhase::Done;
        final_progress.status.target = self.target_name.into();
        final_progress.status.problem = None;
        // These two calls show that the target is healthy before any node pauses for it.
        overwrite_register(target, Progress::REGISTER, &final_progress).await?;
        self.send_command(attempt, MigrationCommand::PrepareCutover { attempt_id: attempt.id }).await?;

        let register = self.check_slot_map_unchanged(attempt).await?;
        let result = self.pause_and_decommission(attempt, target, &register).await;
        if result.is_err() {
            // A swap to the same value ends the pause at once. If it fails, the source may have been decommissioned.
            _ = swap_slot_map(&*self.source, &register, &attempt.slot_map).await;
            self.check_slot_map_unchanged(attempt).await?;
        }
        result
    }

    /// Pauses every node, and then decommissions the source if its slot map still equals `register`.
    async fn pause_and_decommission(
        &self,
        attempt: &VerificationAttempt,
        target: &dyn Store,
        register: &Register,
    ) -> Result<()> {
        let migration = self.migration;
        let pause = MigrationCommand::Pause { attempt_id: attempt.id, map_version: register.version };
        let acks = migration.send_to_members(&attempt.slot_map, pause).await?;
        let mut map = SlotMap {
            timestamp_floor: get_max_timestamp(&attempt.slot_map, &acks),
            migration: Some(MigrationState::CutoverPending),
            ..attempt.slot_map.clone()
        };
        if let Some(address) = migration.cluster.configured_address()
            && !self.source.capabilities().multi_process
        {
            map.assign_all_slots(migration.cluster.node_id(), address);
        }
        // The target is written first, so that a decommissioned source always has a complete successor.
        write_target_slot_map(target, migration.config.schema, &map).await?;
        map.migration = Some(MigrationState::Decommissioned(self.target_name.into()));
        if swap_slot_map(&*self.source, register, &map).await? { Ok(()) } else { Err(new_target_lag_error()) }
    }

    /// Returns the register of the slot map. Fails if the map has changed since `attempt` began.
    async fn check_slot_map_unchanged(&self, attempt: &VerificationAttempt) -> Result<Register> {
        let Versioned { register, value: map } = read_slot_map(&*self.source).await?;
        if map == attempt.slot_map { Ok(register) } else { Err(new_membership_changed_error()) }
    }

    async fn send_command(
        &self,
        attempt: &VerificationAttempt,
        command: MigrationCommand,
    ) -> Result<Vec<MigrationAck>> {
        self.check_slot_map_unchanged(attempt).await?;
        self.migration.send_to_members(&attempt.slot_map, command).await
    }

    /// Repeats `step` until it succeeds or fails with a conflict, so that a transient error does not discard a
    /// comparison.
    async fn retry_step<T, F: Future<Output = Result<T>>>(&self, step: impl Fn() -> F) -> Result<T> {
        loop {
            match step().await {
                Err(error) if error.code != Code::Conflict => self.set_problem(error.detail),
                result => return result,
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    fn update_status(&self, update: impl FnOnce(&mut MoveStatus)) {
        update(&mut self.progress.lock().status);
    }

    fn set_problem(&self, problem: String) {
        self.update_status(|status| status.problem = Some(problem));
    }

    /// Stores the progress whenever it has changed.
    async fn run_save_loop(&self) {
        let mut stored = Progress::default();
        loop {
            sleep(SAVE_INTERVAL).await;
            let mut current = self.progress.lock().clone();
            let write_error = self.migration.store.dual_writer().and_then(|writer| writer.last_error());
            current.status.problem = write_error.or(current.status.problem);
            if current != stored && overwrite_register(&*self.source, Progress::REGISTER, &current).await.is_ok() {
                if let Some(problem) = &current.status.problem
                    && current.status.problem != stored.status.problem
                {
                    tracing::warn!(problem, "the move is blocked");
                }
                stored = current;
            }
        }
    }
}

/// An upper bound of the timestamps of all current and former members.
fn get_max_timestamp(map: &SlotMap, acks: &[MigrationAck]) -> u64 {
    acks.iter().map(|ack| ack.max_timestamp).fold(map.timestamp_floor, u64::max)
}
