//! Deletes the logs of nodes that have left, once other nodes have recovered all their slots.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use throng_model::Result;
use throng_store::WriteBatch;
use tokio::time::sleep;

use super::reader::read_segment;
use crate::{
    cluster::Cluster,
    log_state::{LogRow, SEGMENT_COUNT, format_segment_name},
    slot::Slot,
    slot_map::{NodeId, SlotMap},
};

const PASS_INTERVAL: Duration = Duration::from_millis(500);

/// Only one node collects: the owner of the slot of `SlotMap::REGISTER`.
pub(super) async fn run_collector(cluster: Arc<Cluster>) {
    loop {
        sleep(PASS_INTERVAL).await;
        if cluster.owns_slot(Slot::from_key(SlotMap::REGISTER)) && cluster.check_lease().is_ok() {
            let map = cluster.slot_map();
            cluster.deleted_logs.lock().retain(|&node_id| map.find_log(node_id).is_some());
            let logs = map.logs.iter().filter(|log| map.is_log_obsolete(log));
            join_all(logs.map(|log| collect_log(&cluster, log.node_id, map.timestamp_floor))).await;
        }
    }
}

/// `timestamp_floor` is at or above every timestamp of `node_id`, so the deletes also win over its delayed appends.
async fn collect_log(cluster: &Cluster, node_id: NodeId, timestamp_floor: u64) {
    if cluster.deleted_logs.lock().contains(&node_id) {
        return;
    }
    let timestamp = cluster.clock.next_timestamp().max(timestamp_floor + 1);
    let deletions = (0..SEGMENT_COUNT).map(|index| delete_segment(cluster, node_id, index, timestamp));
    match try_join_all(deletions).await {
        Ok(_) => {
            cluster.deleted_logs.lock().push(node_id);
            cluster.rebalance_requested.notify_one();
        }
        Err(error) => tracing::debug!(%error, %node_id, "cannot delete a commit log; retrying"),
    }
}

async fn delete_segment(cluster: &Cluster, node_id: NodeId, index: usize, timestamp: u64) -> Result<()> {
    let segment = format_segment_name(node_id, index);
    // An append takes the first free row, so a delayed one is at most one position past the stored rows.
    let mut last_position = 0;
    read_segment(&cluster.storage, &segment, |row| {
        last_position = row.position + 1;
        Ok(())
    })
    .await?;
    let mut batch = WriteBatch::default();
    (0..=last_position).for_each(|position| batch.delete(&LogRow::key(&segment, position)));
    cluster.storage.write_once(Arc::new(batch), timestamp).await
}

impl Cluster {
    /// Removes the logs that this node has deleted from `map`.
    pub(crate) fn remove_deleted_logs(&self, map: &mut SlotMap) {
        let deleted_logs = self.deleted_logs.lock();
        map.logs.retain(|log| !(log.ranges.is_empty() && deleted_logs.contains(&log.node_id)));
    }
}
