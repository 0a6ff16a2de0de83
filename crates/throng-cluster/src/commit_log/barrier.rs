//! Waits for rows that other nodes have committed and not yet applied.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use throng_model::Result;
use throng_patterns::Backoff;
use throng_store::Key;

use crate::{
    cluster::Cluster,
    request::NodeRequest,
    slot::{SLOT_COUNT, Slot},
    slot_map::{Member, NodeId},
};

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(10);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Applies a node's rows of an encoded partition key. Responds with the slots whose rows that has covered.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FlushPartition(Vec<u8>);

impl NodeRequest for FlushPartition {
    type Handler = Cluster;
    type Response = Vec<Slot>;
    const NAME: &str = "FlushPartition";

    async fn handle(self, cluster: &Arc<Cluster>) -> Result<Vec<Slot>> {
        let ownerships: Vec<_> = Slot::all().filter_map(|slot| Some((slot, cluster.get_ownership(slot)?))).collect();
        cluster.storage.wait_for_partition(&self.0).await?;
        cluster.check_lease()?;
        Ok(ownerships.into_iter().filter(|(_, ownership)| !ownership.has_ended()).map(|(slot, _)| slot).collect())
    }
}

/// Applies and clears everything that a node has logged so far. Responds with the node's id, which names that log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TruncateLog;

impl NodeRequest for TruncateLog {
    type Handler = Cluster;
    type Response = NodeId;
    const NAME: &str = "TruncateLog";

    async fn handle(self, cluster: &Arc<Cluster>) -> Result<NodeId> {
        cluster.run_with_timeout(1, cluster.truncate_log(cluster.clock.next_timestamp())).await?;
        Ok(cluster.node_id())
    }
}

impl Cluster {
    /// Returns once every row in the partition of `key` that any node has acknowledged so far is applied. It times out if
    /// a slot has no reachable owner.
    pub async fn flush_partition(self: &Arc<Self>, key: &Key) -> Result<()> {
        if self.storage.capabilities().atomic_batches {
            return Ok(());
        }
        let flush = async {
            let mut backoff = Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY);
            let mut flushed_slots = HashSet::default();
            loop {
                let results = self.broadcast(self, FlushPartition(key.partition().to_vec())).await;
                flushed_slots.extend(results.into_iter().flatten().flatten());
                if flushed_slots.len() == SLOT_COUNT {
                    return;
                }
                self.rebalance_requested.notify_one();
                backoff.wait().await;
            }
        };
        self.run_with_timeout(1, flush).await
    }

    /// Returns once everything that any node has committed so far is applied, and is in no log.
    pub async fn truncate_logs(self: &Arc<Self>) -> Result<()> {
        if self.storage.capabilities().atomic_batches {
            return Ok(());
        }
        let truncate = async {
            let mut backoff = Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY);
            while !self.try_truncate_logs().await? {
                backoff.wait().await;
            }
            Ok(())
        };
        self.run_with_timeout(2, truncate).await?
    }

    /// Returns false if the slot map has changed, since a recovery may have copied entries to a truncated log.
    async fn try_truncate_logs(self: &Arc<Self>) -> Result<bool> {
        let before = self.read_slot_map().await?;
        if !before.value.are_logs_recovered() {
            return Ok(false);
        }
        let truncate_member = async |member: &Member| {
            let node_id = if member.id == self.node_id() {
                TruncateLog.handle(self).await?
            } else {
                self.send_to_node(&member.address, TruncateLog).await?
            };
            Result::<_>::Ok(node_id == member.id)
        };
        let are_ids_current = try_join_all(before.value.nodes.iter().map(truncate_member)).await?;
        Ok(!are_ids_current.contains(&false) && self.read_slot_map().await?.register == before.register)
    }
}
