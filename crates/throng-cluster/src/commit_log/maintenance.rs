//! Removes applied entries from this node's log.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use throng_store::WriteBatch;
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    log_state::{LogRow, create_write_backoff, format_segment_name},
};

const CLEARING_INTERVAL: Duration = Duration::from_secs(1);
const REWRITE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn run_clearing_loop(cluster: Arc<Cluster>) {
    loop {
        sleep(CLEARING_INTERVAL).await;
        spawn_clearings(&cluster);
    }
}

/// Overwrites each unpinned row with an empty one.
fn spawn_clearings(cluster: &Cluster) {
    let ring = cluster.log_ring();
    if cluster.check_lease().is_err() {
        return;
    }
    for clearing in ring.begin_clearings(&cluster.clock) {
        if !cluster.can_write_log(&ring) {
            ring.finish_clearing(&clearing, false);
            continue;
        }
        let segment = format_segment_name(ring.node_id, clearing.segment_index);
        let mut batch = WriteBatch::default();
        for &position in &clearing.positions {
            batch.put(&LogRow { segment: &segment, position: position as u64, ..LogRow::default() });
        }
        let (ring, storage) = (ring.clone(), cluster.storage.clone());
        cluster.tasks.spawn_background(async move {
            let result = storage.write_once(Arc::new(batch), clearing.timestamp).await;
            ring.finish_clearing(&clearing, result.is_ok());
        });
    }
}

/// Appends the rows of stalled partitions again. They would otherwise pin every row that they share with other entries.
pub(super) async fn run_rewrite_loop(cluster: Arc<Cluster>) {
    let unapplied = cluster.storage.unapplied_rows();
    loop {
        sleep(REWRITE_INTERVAL).await;
        let copies = unapplied.copy_stalled_parts(REWRITE_INTERVAL);
        let rewrites = copies.iter().map(async |copy| {
            // The entries of a released slot stay in their rows, where its next owner may be reading them.
            if let Some(ownership) = cluster.get_ownership(copy.slot)
                && let Ok(pin) = cluster.append_queue.append(copy.slot, &ownership, copy.batch.clone()).await
            {
                unapplied.replace_pins(copy, &pin);
            }
        });
        join_all(rewrites).await;
    }
}

impl Cluster {
    /// Waits until each mutation at or below `timestamp` in this node's log is applied, and cleared from the log.
    pub async fn truncate_log(&self, timestamp: u64) {
        self.storage.unapplied_rows().flush_all();
        let mut backoff = create_write_backoff();
        while self.log_ring().has_content_through(timestamp) {
            spawn_clearings(self);
            backoff.wait().await;
        }
    }
}
