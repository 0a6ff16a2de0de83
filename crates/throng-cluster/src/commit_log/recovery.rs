//! Copies the entries of slots from the logs of their previous owners to this node's log.
//!
//! A copy is applied only once the slot map names this node's log for its slot. Until the outcome of that swap is
//! known, the copy's rows stay pinned.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{
    TryStreamExt,
    future::{join_all, try_join_all},
    stream::FuturesUnordered,
};
use throng_model::{Code, Error, Result};
use throng_store::WriteBatch;
use tokio::time::timeout;

use super::reader::read_segment;
use crate::{
    cluster::Cluster,
    control_state::{LogRecovery, RecoveredEntry, SlotRebalancer},
    fencing::new_fenced_error,
    log_state::{MAX_ROW_BYTES, SEGMENT_COUNT, decode_entries, format_segment_name},
    ownership::OwnershipEpoch,
    slot::Slot,
    slot_map::{LogRange, LogRecord, NodeId, SlotMap},
};

/// A copy fails if none of its appends completes for this long.
const COPY_TIMEOUT: Duration = Duration::from_secs(10);

impl SlotRebalancer {
    /// Recovers those of `slots` whose logs in `map` are readable, for a swap that expects `map_version`. Returns the
    /// range that this swap must store.
    pub(crate) async fn recover_slots(
        &mut self,
        cluster: &Cluster,
        node_id: NodeId,
        (map_version, map): (u64, &SlotMap),
        slots: &[Slot],
    ) -> Result<Option<LogRange>> {
        let sources = map.select_logs(slots);
        // A copy stays valid while its slots' logs are unchanged, so a swap that has lost to another does not repeat it.
        let is_reusable = |recovery: &LogRecovery| recovery.sources == sources && recovery.requested_slots == slots;
        self.recoveries.retain(|recovery| recovery.map_version == map_version || is_reusable(recovery));
        if let Some(recovery) = self.recoveries.iter_mut().find(|recovery| is_reusable(recovery)) {
            recovery.map_version = map_version;
            return Ok(Some(recovery.range.clone()));
        }

        let requested_slots = slots.to_vec();
        let mut slots = slots.to_vec();
        let mut batches = Vec::new();
        let results = join_all(sources.iter().map(|log| read_log(cluster, log))).await;
        let was_failing = std::mem::replace(&mut self.is_recovery_failing, results.iter().any(Result::is_err));
        for (log, result) in sources.iter().zip(results) {
            match result {
                Ok(log_batches) => batches.extend(log_batches),
                Err(error) => {
                    if !was_failing {
                        tracing::warn!(%error, node_id = %log.node_id, "cannot read a commit log; its slots wait for it");
                    }
                    slots.retain(|&slot| !log.covers(slot, u64::MAX));
                }
            }
        }
        if slots.is_empty() {
            return Ok(None);
        }
        batches.retain(|(slot, _)| slots.contains(slot));
        cluster.clock.raise_floor(map.timestamp_floor);
        let range = LogRange { start_timestamp: cluster.clock.next_timestamp(), slots };
        let entries = copy_batches(cluster, range.start_timestamp, batches).await?;
        if entries.iter().any(|entry| entry.pin.ring.node_id != node_id) {
            return Err(new_fenced_error());
        }
        self.recoveries.push(LogRecovery { map_version, requested_slots, sources, range: range.clone(), entries });
        Ok(Some(range))
    }

    /// Starts to apply each recovery that the stored `map` has made part of the log of `node_id`.
    pub(crate) fn apply_recoveries(&mut self, cluster: &Cluster, node_id: NodeId, map: &SlotMap) {
        let Some(log) = map.find_log(node_id) else { return };
        for recovery in self.recoveries.extract_if(.., |recovery| log.ranges.contains(&recovery.range)) {
            for RecoveredEntry { slot, batch, pin } in recovery.entries {
                cluster.storage.unapplied_rows().insert(slot, &batch, &pin);
            }
        }
    }
}

/// Reads the entries that `log` covers, and merges those of each slot into a few batches.
async fn read_log(cluster: &Cluster, log: &LogRecord) -> Result<Vec<(Slot, WriteBatch)>> {
    let read_entries = async |index| {
        let mut entries = Vec::new();
        read_segment(&cluster.storage, &format_segment_name(log.node_id, index), |row| {
            let decoded = decode_entries(row, |slot| log.covers(slot, row.logged_at))?;
            entries.extend(decoded.into_iter().map(|(slot, batch)| (row.logged_at, slot, batch)));
            Ok(())
        })
        .await
        .map(|()| entries)
    };
    let indexes = (0..SEGMENT_COUNT).filter(|index| log.skipped_mask >> index & 1 == 0);
    let mut batches = BTreeMap::<u8, Vec<WriteBatch>>::new();
    for (logged_at, slot, entry) in try_join_all(indexes.map(read_entries)).await?.into_iter().flatten() {
        let slot_batches = batches.entry(slot.into()).or_default();
        match slot_batches.last_mut().filter(|batch| batch.as_bytes().len() < MAX_ROW_BYTES) {
            Some(batch) => batch,
            None => slot_batches.push_mut(WriteBatch::default()),
        }
        .append_at(&entry, logged_at);
    }
    let pair_with_slot = |(slot, batches): (u8, Vec<_>)| batches.into_iter().map(move |batch| (slot.into(), batch));
    Ok(batches.into_iter().flat_map(pair_with_slot).collect())
}

async fn copy_batches(
    cluster: &Cluster,
    start_timestamp: u64,
    batches: Vec<(Slot, WriteBatch)>,
) -> Result<Vec<RecoveredEntry>> {
    // Ending this epoch stops the retries, so that no abandoned copy is logged inside a later range.
    let epoch = Arc::new(OwnershipEpoch::new(start_timestamp));
    let copy_batch = async |(slot, batch): (Slot, WriteBatch)| {
        let batch = Arc::new(batch);
        cluster.append_queue.append(slot, &epoch, batch.clone()).await.map(|pin| RecoveredEntry { slot, batch, pin })
    };
    let mut copies: FuturesUnordered<_> = batches.into_iter().map(copy_batch).collect();
    let mut entries = Vec::new();
    let result = loop {
        match timeout(COPY_TIMEOUT, copies.try_next()).await {
            Ok(Ok(Some(entry))) => entries.push(entry),
            Ok(result) => break result.map(|_| entries),
            Err(_) => {
                break Err(Error::new(Code::Unavailable, format!("a copy of a log stalled for {COPY_TIMEOUT:?}")));
            }
        }
    };
    epoch.end();
    result
}
