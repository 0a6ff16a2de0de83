//! The commands that the coordinator sends to every node.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use throng_cluster::{NodeId, NodeRequest, SlotMap, StoreProxy, register_requests};
use throng_model::Result;
use tokio::time::{sleep, timeout};

use crate::{
    dual_write::DualWriter,
    error::{new_membership_changed_error, new_target_lag_error},
    migration::StoreMigration,
    switchable_store::ActiveBackend,
    verify::compare_sampled_reads,
};

/// The time that writes with timestamps below a new floor get to complete.
const FLOOR_GRACE_PERIOD: Duration = Duration::from_millis(250);
/// How long a node waits for its pending dual writes before it reports that the target lags.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

register_requests!(StoreMigration { slot: [], node: [MigrationCommand] });

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum MigrationCommand {
    /// Keeps the target's URL in memory, because a later coordinator needs its credentials.
    SetTargetUrl(String),
    /// Replicates every write to `url`, and begins an attempt.
    StartDualWrites { url: String, attempt_id: u64 },
    /// Makes later timestamps exceed `timestamp_floor`, and waits for the writes at or below it.
    SetTimestampFloor { attempt_id: u64, timestamp_floor: u64 },
    /// Fails if the attempt is no longer valid.
    CheckAttempt { attempt_id: u64 },
    /// Repeats the sampled reads on both stores.
    CompareReads { attempt_id: u64 },
    /// Fails if the target lags behind the dual writes.
    PrepareCutover { attempt_id: u64 },
    /// Pauses until the slot map is above `map_version`, and then commits or cancels the cutover as that map records.
    Pause { attempt_id: u64, map_version: u64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MigrationAck {
    node_id: NodeId,
    /// The node has used no timestamp above this.
    pub max_timestamp: u64,
    pub reads_compared: u64,
}

impl NodeRequest for MigrationCommand {
    type Handler = StoreMigration;
    type Response = MigrationAck;
    const NAME: &str = "MigrationCommand";

    async fn handle(self, migration: &Arc<StoreMigration>) -> Result<MigrationAck> {
        let StoreMigration { cluster, clock, .. } = &**migration;
        let mut reads_compared = 0;
        match self {
            Self::SetTargetUrl(url) => migration.target.set_url(&url),
            Self::StartDualWrites { url, attempt_id } => {
                migration.start_dual_writes(&url).await?.begin_attempt(attempt_id)
            }
            Self::SetTimestampFloor { attempt_id, timestamp_floor } => {
                let dual_writer = migration.get_dual_writer(attempt_id)?;
                clock.raise_floor(timestamp_floor);
                sleep(FLOOR_GRACE_PERIOD).await;
                // A logged mutation keeps its timestamp, so a later apply or replay could lose to a repair.
                cluster.run_with_timeout(1, cluster.truncate_log(timestamp_floor)).await?;
                dual_writer.raise_timestamp_floor(timestamp_floor);
                // This waits for the calls in flight, which include any write that has just passed the floor check.
                migration.attach_dual_writer(&dual_writer).await?;
                wait_for_catch_up(&dual_writer, timestamp_floor).await?;
            }
            Self::CheckAttempt { attempt_id } => _ = migration.get_dual_writer(attempt_id)?,
            Self::CompareReads { attempt_id } => {
                reads_compared = compare_sampled_reads(&*migration.get_dual_writer(attempt_id)?).await?;
            }
            Self::PrepareCutover { attempt_id } => {
                wait_for_catch_up(&*migration.get_dual_writer(attempt_id)?, clock.peek_timestamp()).await?;
            }
            Self::Pause { attempt_id, map_version } => migration.pause_for_cutover(attempt_id, map_version).await?,
        }
        Ok(MigrationAck { node_id: cluster.node_id(), max_timestamp: clock.peek_timestamp(), reads_compared })
    }
}

async fn wait_for_catch_up(dual_writer: &DualWriter, timestamp: u64) -> Result<()> {
    timeout(CATCH_UP_TIMEOUT, dual_writer.wait_for_writes(timestamp)).await.map_err(|_| new_target_lag_error())
}

impl StoreMigration {
    /// Runs `command` on each member of `map`. Fails unless each responds with the id that it has in `map`.
    pub(crate) async fn send_to_members(
        self: &Arc<Self>,
        map: &SlotMap,
        command: MigrationCommand,
    ) -> Result<Vec<MigrationAck>> {
        let own_id = self.cluster.node_id();
        let remote_calls = map.nodes.iter().filter(|member| member.id != own_id).map(async |member| {
            let result = self.cluster.send_to_node(&member.address, command.clone()).await;
            let ack = result.map_err(|error| error.at(format_args!("the node at {}", member.address)))?;
            if ack.node_id == member.id { Ok(ack) } else { Err(new_membership_changed_error()) }
        });
        let (local_result, remote_results) = tokio::join!(command.clone().handle(self), join_all(remote_calls));
        [local_result].into_iter().chain(remote_results).collect()
    }

    /// Sends `url`, with its credentials, to every reachable node.
    pub(crate) async fn broadcast_target_url(self: &Arc<Self>, url: &str) {
        self.cluster.broadcast(self, MigrationCommand::SetTargetUrl(url.into())).await;
    }

    /// Returns once every write that the source accepts is replicated to `url`.
    async fn start_dual_writes(&self, url: &str) -> Result<Arc<DualWriter>> {
        let name = self.target.get_name(url)?;
        let dual_writer = match self.store.dual_writer().filter(|writer| writer.target_name == name) {
            Some(dual_writer) => dual_writer,
            None => {
                let target = self.target.connect(url).await?;
                let source = self.store.active_store();
                let cancellation = self.tasks.closed.child_token();
                let max_bytes = self.config.dual_write_bytes;
                Arc::new(DualWriter::new(source, target, name, &self.clock, cancellation, max_bytes).await?)
            }
        };
        self.attach_dual_writer(&dual_writer).await.map(|()| dual_writer)
    }

    /// Sends new writes through `dual_writer`, and waits for the calls that began earlier.
    async fn attach_dual_writer(&self, dual_writer: &Arc<DualWriter>) -> Result<()> {
        {
            let _backend_guard = self.backend_lock.lock().await;
            // A delayed command can arrive after an abort, or after the cutover.
            if dual_writer.cancellation.is_cancelled() || !Arc::ptr_eq(&self.store.active_store(), &dual_writer.source)
            {
                return Err(new_membership_changed_error());
            }
            if let Some(previous) = self.store.dual_writer().filter(|previous| !Arc::ptr_eq(previous, dual_writer)) {
                previous.cancellation.cancel();
            }
            self.store.set_backend(ActiveBackend::with_dual_writes(dual_writer));
        }
        self.store.wait_for_previous_calls().await;
        Ok(())
    }
}
