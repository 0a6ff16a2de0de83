//! Writes batches to the store, directly or through the commit log, and retries them until their outcome is known.
//!
//! A direct write is never abandoned while its slot is owned: it is resent at one timestamp until the store accepts it.
//! The lease is checked before each attempt. The next owner's timestamps are higher, so a write that a previous owner
//! still has in flight loses under last-write-wins.

use std::{mem::discriminant, sync::Arc, time::Duration};

use throng_model::Result;
use throng_store::{Error as StoreError, Key, WriteBatch};
use tokio::time::timeout;

use crate::{
    cluster::Cluster,
    log_state::{create_write_backoff, log_write_failure},
    ownership::{OwnershipEpoch, new_not_owner_error},
    slot::Slot,
    tasks::new_shutdown_error,
};

/// How often a commit that waits for its rows checks that its slot is still owned.
const OWNERSHIP_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Writes under this node's lease.
#[derive(Clone)]
pub struct Committer {
    cluster: Arc<Cluster>,
}

impl Committer {
    /// Creates a committer that writes to the store of `cluster`.
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster }
    }

    /// Makes all of `batch` durable. If `ownership` of `slot` ends meanwhile, either all of it is or none of it. The
    /// caller must await one batch before it commits another that depends on it.
    ///
    /// Afterwards this node's reads see all its rows. Other nodes see those in the partition of `shared_key` at once, and
    /// the others after [`Cluster::flush_partition`].
    pub async fn commit(
        &self,
        slot: Slot,
        ownership: &Arc<OwnershipEpoch>,
        batch: WriteBatch,
        shared_key: Option<Key>,
    ) -> Result<()> {
        let batch = Arc::new(batch);
        let is_atomic = || self.cluster.storage.capabilities().atomic_batches;
        if is_atomic() {
            // A move to a store without atomic batches can complete meanwhile, and the commit then restarts.
            let get_batch =
                || if is_atomic() && !ownership.has_ended() { Ok(batch.clone()) } else { Err(new_not_owner_error()) };
            let result = self.write_with_retry(get_batch).await;
            if result.is_ok() || is_atomic() {
                return result;
            }
        }
        Box::pin(self.commit_through_log(slot, ownership, batch, shared_key)).await
    }

    async fn commit_through_log(
        &self,
        slot: Slot,
        ownership: &Arc<OwnershipEpoch>,
        batch: Arc<WriteBatch>,
        shared_key: Option<Key>,
    ) -> Result<()> {
        let Cluster { append_queue, storage, tasks, .. } = &*self.cluster;
        let pin = append_queue.append(slot, ownership, batch.clone()).await?;
        let mut tokens = storage.unapplied_rows().insert(slot, &batch, &pin);
        drop(pin);
        tokens.extend(shared_key.and_then(|key| storage.unapplied_rows().flush_partition(key.partition())));
        for applied in tokens {
            while timeout(OWNERSHIP_POLL_INTERVAL, applied.cancelled()).await.is_err() && !ownership.has_ended() {
                if tasks.closed.is_cancelled() {
                    return Err(new_shutdown_error());
                }
            }
        }
        if ownership.has_ended() { Err(new_not_owner_error()) } else { Ok(()) }
    }

    /// Writes `batch`, whose rows must not depend on each other. Fails if `ownership` ends first.
    pub async fn write_rows(&self, ownership: &OwnershipEpoch, batch: WriteBatch) -> Result<()> {
        let batch = Arc::new(batch);
        self.write_with_retry(|| if ownership.has_ended() { Err(new_not_owner_error()) } else { Ok(batch.clone()) })
            .await
    }

    /// Writes the result of `get_batch` until the store accepts it. `get_batch` is called before each attempt, and must
    /// omit the rows of slots that this node has lost.
    pub async fn write_with_retry(&self, mut get_batch: impl FnMut() -> Result<Arc<WriteBatch>>) -> Result<()> {
        let Cluster { clock, storage, tasks, .. } = &*self.cluster;
        let mut switch_count = storage.proxy().switch_count();
        let mut timestamp = clock.next_timestamp();
        let mut backoff = None;
        // Set once an attempt has had an unknown outcome.
        let mut last_error = None;
        loop {
            // The lease is checked first: a node that loses it ends its ownership epochs before it acquires a new one.
            let has_lease = self.cluster.check_lease().is_ok();
            let batch = get_batch()?;
            if batch.is_empty() {
                return Ok(());
            }
            if switch_count != storage.proxy().switch_count() {
                // The new store has received no earlier attempt, and may hold these rows at a later timestamp.
                switch_count = storage.proxy().switch_count();
                timestamp = clock.next_timestamp();
            }
            if has_lease {
                match storage.store().write(batch, timestamp).await {
                    Ok(()) => return Ok(()),
                    Err(error) => {
                        let is_retried = match error {
                            StoreError::Unavailable(_) => true,
                            StoreError::Stopped(_) => false,
                            StoreError::DiskFull if last_error.is_some() => true,
                            // Part of the batch may have been applied.
                            _ => !storage.capabilities().atomic_batches,
                        };
                        if !is_retried {
                            return Err(storage.record_error(error));
                        }
                        if last_error.replace(discriminant(&error)) != Some(discriminant(&error)) {
                            log_write_failure(&error);
                        }
                    }
                }
            }
            storage.count_resent_write();
            let backoff = backoff.get_or_insert_with(create_write_backoff);
            tokio::select! {
                _ = backoff.wait() => {}
                () = tasks.closed.cancelled() => return Err(new_shutdown_error()),
            }
        }
    }
}
