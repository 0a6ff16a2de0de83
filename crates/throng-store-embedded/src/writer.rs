//! The single writer thread, which does group commit: the writes queued during one sync share the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use throng_store::{Error, Result, WriteBatch};
use tokio::sync::{OwnedMutexGuard, oneshot};

use crate::compaction::CompactionScheduler;
use crate::tree::Tree;
use crate::wal::WriteAheadLog;

/// The queue rejects writes above this size. Their callers reference the same bytes, and account for them.
const MAX_QUEUE_BYTES: usize = 64 << 20;
/// The memory overhead of a queued write.
const WRITE_OVERHEAD_BYTES: usize = 256;
/// A group is closed at this size, which bounds the latency of its writes.
const MAX_GROUP_BYTES: usize = 1 << 20;
/// How long writes wait for a flush before they are rejected.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A full compaction rewrites the store, so its delay grows by one base delay per this many stored bytes.
const BYTES_PER_COMPACTION_DELAY: f64 = 100e6;
/// This many deletions trigger a full compaction immediately, if they are also a quarter of the store's entries.
const COMPACTION_TRIGGER_DELETIONS: u64 = 1000;

struct PendingWrite {
    write: Arc<WriteBatch>,
    result_sender: oneshot::Sender<Result<()>>,
    _swap_guard: Option<OwnedMutexGuard<()>>,
}

fn get_queued_bytes(write: &WriteBatch) -> usize {
    write.as_bytes().len() + WRITE_OVERHEAD_BYTES
}

/// The sending side of the writer's queue. Sending `None` closes it.
pub(crate) struct WriteQueue {
    sender: Sender<Option<PendingWrite>>,
    bytes: Arc<AtomicUsize>,
    scheduler: Arc<CompactionScheduler>,
}

pub(crate) struct Writer {
    receiver: Receiver<Option<PendingWrite>>,
    queued_bytes: Arc<AtomicUsize>,
    wal: WriteAheadLog,
    tree: Arc<Tree>,
    scheduler: Arc<CompactionScheduler>,
    /// The time at which the memtable became full.
    stalled_since: Option<Instant>,
    full_compaction_delay: Duration,
    full_compaction_at: Option<Instant>,
    /// The deletions since the last full compaction.
    deletion_count: u64,
}

pub(crate) fn create_writer(
    wal: WriteAheadLog,
    tree: Arc<Tree>,
    scheduler: Arc<CompactionScheduler>,
    full_compaction_delay: Duration,
) -> (WriteQueue, Writer) {
    let (sender, receiver) = mpsc::channel();
    let queue = WriteQueue { sender, bytes: Arc::default(), scheduler: scheduler.clone() };
    // The age of existing rows is unknown, so they get the minimum delay.
    let full_compaction_at = (scheduler.needs_full_compaction() || tree.memtable_bytes() > 0)
        .then(|| Instant::now() + full_compaction_delay);
    let queued_bytes = queue.bytes.clone();
    let stalled_since = None;
    let deletion_count = 0;
    (
        queue,
        Writer {
            receiver,
            queued_bytes,
            wal,
            tree,
            scheduler,
            stalled_since,
            full_compaction_delay,
            full_compaction_at,
            deletion_count,
        },
    )
}

impl WriteQueue {
    /// Commits `write`, and holds `swap_guard` until it completes.
    pub(crate) async fn commit(&self, write: Arc<WriteBatch>, swap_guard: Option<OwnedMutexGuard<()>>) -> Result<()> {
        self.scheduler.check_running()?;
        let write_bytes = get_queued_bytes(&write);
        if self.bytes.fetch_add(write_bytes, Ordering::Relaxed) >= MAX_QUEUE_BYTES {
            self.bytes.fetch_sub(write_bytes, Ordering::Relaxed);
            return Err(Error::Unavailable(format!("the write queue of {MAX_QUEUE_BYTES} bytes is full")));
        }
        let (result_sender, outcome) = oneshot::channel();
        if self.sender.send(Some(PendingWrite { write, result_sender, _swap_guard: swap_guard })).is_err() {
            self.bytes.fetch_sub(write_bytes, Ordering::Relaxed);
        }
        outcome.await.unwrap_or_else(|_| self.scheduler.check_running().and(Err(Error::closed())))
    }

    /// Stops the writer after the writes that are already queued.
    pub(crate) fn close(&self) {
        let _ = self.sender.send(None);
    }
}

impl Writer {
    pub(crate) fn run(mut self) {
        let mut group = Vec::new();
        let mut is_open = true;
        while is_open {
            is_open = self.receive_group(&mut group);
            if !group.is_empty() {
                let previous_bytes = self.tree.memtable_bytes();
                let outcome = self.commit_group(&group);
                self.stop_on_fatal_error(&outcome);
                group.drain(..).for_each(|pending| drop(pending.result_sender.send(outcome.clone())));
                std::thread::sleep(
                    self.scheduler.get_throttle_delay(self.tree.memtable_bytes().saturating_sub(previous_bytes)),
                );
            }
            let maintenance_result = self.schedule_maintenance();
            self.stop_on_fatal_error(&maintenance_result);
        }
        // Flushes the memtable, so that the next start has nothing to replay.
        let _ = self.seal_memtable(Instant::now() + STALL_TIMEOUT);
        self.scheduler.close();
    }

    /// Receives the next group, which is empty after an idle `POLL_INTERVAL`. Returns whether the queue is still open.
    fn receive_group(&self, group: &mut Vec<PendingWrite>) -> bool {
        let mut next = self.receiver.recv_timeout(POLL_INTERVAL);
        let mut bytes = 0;
        let is_open = loop {
            match next {
                Ok(Some(pending)) => {
                    bytes += get_queued_bytes(&pending.write);
                    group.push(pending);
                }
                Err(RecvTimeoutError::Timeout) => break true,
                Ok(None) | Err(RecvTimeoutError::Disconnected) => break false,
            }
            if bytes >= MAX_GROUP_BYTES {
                break true;
            }
            next = self.receiver.try_recv().map_err(|_| RecvTimeoutError::Timeout);
        };
        self.queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
        is_open
    }

    fn stop_on_fatal_error(&self, outcome: &Result<()>) {
        if let (Err(error @ Error::Stopped(_)), Ok(())) = (outcome, self.scheduler.check_running()) {
            self.scheduler.stop(error.clone());
        }
    }

    fn commit_group(&mut self, group: &[PendingWrite]) -> Result<()> {
        self.scheduler.check_running()?;
        let writes = || group.iter().map(|pending| &*pending.write);
        if writes().all(WriteBatch::is_empty) {
            return Ok(());
        }
        if self.is_full() {
            let since = *self.stalled_since.get_or_insert_with(Instant::now);
            self.seal_memtable(since + STALL_TIMEOUT)?;
        }
        let group_number = self.wal.append(writes())?;
        let mutations = WriteBatch::deduplicate_mutations(writes());
        self.tree.apply_group(group_number, &mutations);

        self.deletion_count += mutations.iter().filter(|mutation| mutation.value.is_none()).count() as u64;
        self.full_compaction_at.get_or_insert_with(|| {
            Instant::now()
                + self.full_compaction_delay.mul_f64(1.0 + self.tree.disk_bytes() as f64 / BYTES_PER_COMPACTION_DELAY)
        });
        Ok(())
    }

    /// The WAL segment's size counts too, because it includes mutations that were deduplicated in the memtable.
    fn is_full(&self) -> bool {
        self.tree.memtable_bytes().max(self.wal.segment_bytes()) >= self.tree.memtable_limit
    }

    /// Starts a full compaction or flush that is due, unless that would block.
    fn schedule_maintenance(&mut self) -> Result<()> {
        let now = Instant::now();
        let many_deletions =
            self.deletion_count >= COMPACTION_TRIGGER_DELETIONS && self.deletion_count * 4 >= self.tree.entry_count();
        if many_deletions || self.full_compaction_at.is_some_and(|due| due <= now) {
            self.seal_memtable(now)?;
            self.scheduler.schedule_full_compaction(self.tree.last_group());
            (self.full_compaction_at, self.deletion_count) = (None, 0);
        }
        // On a nearly full disk, flush while the table file is still certain to fit alongside the WAL.
        let wal_bytes = self.wal.segment_bytes();
        if self.is_full() || (wal_bytes > 1 << 20 && wal_bytes > self.wal.get_free_bytes() / 4) {
            self.seal_memtable(now)?;
        }
        Ok(())
    }

    fn seal_memtable(&mut self, deadline: Instant) -> Result<()> {
        self.scheduler.check_running()?;
        if self.tree.memtable_bytes() > 0 {
            self.scheduler.wait_until_sealable(deadline)?;
            self.wal.close_segment()?;
            self.scheduler.schedule_flush(self.tree.seal_memtable());
            self.stalled_since = None;
        }
        Ok(())
    }
}
