//! Writes unapplied rows to their own tables, each partition independently of the others.
//!
//! It needs no lease: a committed mutation keeps its timestamp, so applying it late or twice changes nothing.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use throng_patterns::Backoff;
use throng_store::{Error, Store};
use tokio::{
    sync::Semaphore,
    time::{timeout, timeout_at},
};

use super::unapplied::{ChunkWrite, UnappliedRows};
use crate::tasks::Tasks;

/// Few writes that nothing waits for are in flight, so that they delay appends and reads little.
const MAX_BACKGROUND_WRITES: usize = 16;
/// A write that takes longer releases its permit, so that stalled partitions cannot hold them all.
const SLOW_THRESHOLD: Duration = Duration::from_millis(250);
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(10);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);

/// The delays between the attempts of one write.
pub(crate) fn create_write_backoff() -> Backoff {
    Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY)
}

/// Logs the first failure of a write that will be retried.
pub(crate) fn log_write_failure(error: &Error) {
    match error {
        Error::Unavailable(_) | Error::DiskFull => tracing::debug!(%error, "a write failed; retrying"),
        _ => tracing::error!(%error, "the store rejected a write; retrying"),
    }
}

struct Applier {
    rows: Arc<UnappliedRows>,
    store: Arc<dyn Store>,
    resent_write_count: Arc<AtomicU64>,
    tasks: Tasks,
}

/// Applies `rows` to `store` until `tasks` are closed. It must be called only once for `rows`.
pub(crate) async fn run_applier(
    rows: Arc<UnappliedRows>,
    store: Arc<dyn Store>,
    resent_write_count: Arc<AtomicU64>,
    tasks: Tasks,
) {
    let mut urgent_receiver = rows.urgent_receiver.lock().take().expect("the applier is started once");
    let applier = Arc::new(Applier { rows, store, resent_write_count, tasks });
    let spawn_urgent_writes = async {
        while let Some(write) = urgent_receiver.recv().await {
            applier.tasks.spawn_background(applier.clone().apply_partition(write));
        }
    };
    tokio::join!(spawn_urgent_writes, applier.spawn_due_writes());
}

impl Applier {
    async fn spawn_due_writes(self: &Arc<Self>) {
        let permits = Arc::new(Semaphore::new(MAX_BACKGROUND_WRITES));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match self.rows.take_due_write() {
                Ok(write) => {
                    let applier = self.clone();
                    self.tasks.spawn_background(async move {
                        let mut apply = pin!(applier.apply_partition(write));
                        if timeout(SLOW_THRESHOLD, &mut apply).await.is_err() {
                            drop(permit);
                            apply.await;
                        }
                    });
                }
                Err(Some(deadline)) => _ = timeout_at(deadline, self.rows.queue_changed.notified()).await,
                Err(None) => self.rows.queue_changed.notified().await,
            }
        }
    }

    /// Runs `write`, and then each write of the same partition that has become due meanwhile.
    async fn apply_partition(self: Arc<Self>, mut write: ChunkWrite) {
        loop {
            let mut backoff = None;
            while let Err(error) = self.store.write(write.batch.clone(), write.min_timestamp).await {
                self.resent_write_count.fetch_add(1, Relaxed);
                let create_backoff = || {
                    log_write_failure(&error);
                    create_write_backoff()
                };
                backoff.get_or_insert_with(create_backoff).wait().await;
                if self.rows.is_discarded(&write) {
                    return;
                }
            }
            let Some(next_write) = self.rows.finish_write(&write) else { return };
            write = next_write;
        }
    }
}
