//! The one task that appends to this node's log. Entries that arrive during an append share the next one.

use std::{sync::Arc, time::Duration};

use throng_store::{Error, WriteBatch};
use tokio::time::timeout;

use crate::{
    cluster::Cluster,
    log_state::{
        LogRow, PendingAppend, RowPin, create_write_backoff, encode_entry, format_segment_name, log_write_failure,
    },
};

/// An append that takes longer is repeated in another segment. The timeout doubles with each attempt, so that a slow
/// database still completes one.
const INITIAL_TIMEOUT: Duration = Duration::from_millis(250);
/// A large row gets one more `INITIAL_TIMEOUT` for this many bytes.
const BYTES_PER_TIMEOUT: usize = 512 << 10;
const MAX_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) async fn run_appender(cluster: Arc<Cluster>) {
    loop {
        let mut group = cluster.append_queue.take_group().await;
        if let Some(pin) = append_group(&cluster, &mut group).await.map(Arc::new) {
            group.into_iter().for_each(|entry| _ = entry.sender.send(pin.clone()));
        }
    }
}

/// Retries until the store has accepted `group` under a valid lease. Removes the entries whose ownership epochs end.
async fn append_group(cluster: &Cluster, group: &mut Vec<PendingAppend>) -> Option<RowPin> {
    let min_timestamp = group.iter().filter_map(|entry| entry.batch.changes().filter_map(|row| row.timestamp).min());
    let min_timestamp = min_timestamp.min().unwrap_or(u64::MAX);
    let bytes: usize = group.iter().map(|entry| entry.batch.as_bytes().len()).sum();
    let mut attempt_timeout = INITIAL_TIMEOUT * (1 + (bytes / BYTES_PER_TIMEOUT) as u32);
    let mut backoff = create_write_backoff();
    let mut has_failed = false;
    loop {
        // The timestamp is taken before the epochs are checked, so no entry is logged above a later epoch's start.
        let pin = Some(cluster.log_ring().allocate_row(&cluster.clock, min_timestamp))
            .filter(|pin| cluster.can_write_log(&pin.ring));
        group.retain(|entry| !entry.ownership.has_ended());
        if group.is_empty() {
            return None;
        }
        if let Some(pin) = pin {
            let write = cluster.storage.store().write(encode_row(&pin, group), pin.logged_at);
            let result = timeout(attempt_timeout, write).await;
            pin.record_outcome(result == Ok(Ok(())));
            match result {
                Ok(Ok(())) if cluster.can_write_log(&pin.ring) => return Some(pin),
                Ok(Ok(())) => {}
                Ok(Err(error @ Error::Stopped(_))) => {
                    cluster.storage.record_error(error);
                    return None;
                }
                Ok(Err(error)) if !std::mem::replace(&mut has_failed, true) => log_write_failure(&error),
                Ok(Err(_)) => {}
                Err(_) => attempt_timeout = MAX_TIMEOUT.min(attempt_timeout * 2),
            }
        }
        cluster.storage.count_resent_write();
        backoff.wait().await;
    }
}

fn encode_row(pin: &RowPin, group: &[PendingAppend]) -> Arc<WriteBatch> {
    let mut entries = Vec::new();
    group.iter().for_each(|entry| encode_entry(entry.slot, &entry.batch, &mut entries));
    let mut batch = WriteBatch::default();
    batch.put(&LogRow {
        segment: &format_segment_name(pin.ring.node_id, pin.segment_index),
        position: pin.position as u64,
        logged_at: pin.logged_at,
        entries: &entries,
    });
    Arc::new(batch)
}
