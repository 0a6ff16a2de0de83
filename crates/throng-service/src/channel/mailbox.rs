//! The command queue of one channel, whose task exists only while there is work.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use throng_cluster::{MemoryLimiter, Reservation};
use throng_model::{Code, Error, Result};
use tokio::time::Instant;

pub(super) struct Mailbox<C> {
    queue: Mutex<Queue<C>>,
    pub batch: BatchTracker,
}

struct Queue<C> {
    /// In ascending order of `sequence_number`.
    commands: VecDeque<QueuedCommand<C>>,
    next_sequence_number: u64,
    queued_bytes: usize,
    has_task: bool,
}

/// A command, with the memory that it reserves until it is complete.
pub(super) struct QueuedCommand<C> {
    pub command: C,
    pub reservation: Reservation,
    sequence_number: u64,
}

/// The caller's handle to a queued command.
pub(super) struct PostedCommand<'a, C> {
    /// Whether the caller must start the mailbox's task.
    pub needs_task: bool,
    mailbox: &'a Mailbox<C>,
    sequence_number: u64,
}

/// The memory and the age of the batch in flight. Only the mailbox's task changes it.
#[derive(Default)]
pub(super) struct BatchTracker {
    bytes: AtomicUsize,
    commit_start: Mutex<Option<Instant>>,
}

/// Marks a commit as in progress, and holds the memory that its commands did not reserve.
pub(super) struct CommitGuard<'a> {
    tracker: &'a BatchTracker,
    reservation: Option<Reservation>,
}

impl<C> Mailbox<C> {
    pub(super) fn new() -> Self {
        let queue = Queue { commands: VecDeque::new(), next_sequence_number: 0, queued_bytes: 0, has_task: false };
        Self { queue: Mutex::new(queue), batch: BatchTracker::default() }
    }

    /// Queues a command that needs `bytes`. Rejects it if the commit in progress began more than `timeout` ago.
    pub(super) fn post(
        &self,
        limiter: &MemoryLimiter,
        timeout: Duration,
        bytes: usize,
        command: C,
    ) -> Result<PostedCommand<'_, C>> {
        if self.batch.commit_start.lock().is_some_and(|start| start.elapsed() >= timeout) {
            let detail = format!(
                "an earlier write to this channel has been pending in the store for over {timeout:?} (--timeout); \
                 this request had no effect"
            );
            return Err(Error::new(Code::Unavailable, detail));
        }
        let bytes = bytes + size_of::<QueuedCommand<C>>();
        let mut queue = self.queue.lock();
        let reservation = limiter.reserve_for_key(queue.queued_bytes + self.batch.bytes.load(Relaxed), bytes)?;
        let sequence_number = queue.next_sequence_number;
        queue.next_sequence_number += 1;
        queue.commands.push_back(QueuedCommand { command, reservation, sequence_number });
        queue.queued_bytes += bytes;
        let needs_task = !std::mem::replace(&mut queue.has_task, true);
        Ok(PostedCommand { needs_task, mailbox: self, sequence_number })
    }

    /// Marks the task as running. On `true` it was not, and the caller must start it.
    pub(super) fn claim_task(&self) -> bool {
        !std::mem::replace(&mut self.queue.lock().has_task, true)
    }

    /// Whether `predicate` is true for every queued command.
    pub(super) fn has_only(&self, predicate: impl Fn(&C) -> bool) -> bool {
        self.queue.lock().commands.iter().all(|queued| predicate(&queued.command))
    }

    /// Takes the first command, and those after it while `is_included` is true. That is called for the first one too.
    pub(super) fn take_batch(&self, mut is_included: impl FnMut(&QueuedCommand<C>) -> bool) -> Vec<QueuedCommand<C>> {
        let mut queue = self.queue.lock();
        let count = queue.commands.iter().take_while(|queued| is_included(queued)).count();
        let count = count.max(1).min(queue.commands.len());
        let batch: Vec<_> = queue.commands.drain(..count).collect();
        let batch_bytes = batch.iter().map(|queued| queued.reservation.bytes()).sum();
        self.batch.bytes.store(batch_bytes, Relaxed);
        queue.queued_bytes -= batch_bytes;
        batch
    }

    /// Returns `commands`, which were taken but not executed, to the front of the queue.
    pub(super) fn requeue(&self, commands: impl DoubleEndedIterator<Item = QueuedCommand<C>>) {
        let mut queue = self.queue.lock();
        for queued in commands.rev() {
            self.batch.bytes.fetch_sub(queued.reservation.bytes(), Relaxed);
            queue.queued_bytes += queued.reservation.bytes();
            queue.commands.push_front(queued);
        }
    }

    /// Drops the commands of `batch` for which `is_cancelled` is true, and releases their memory.
    pub(super) fn discard_cancelled(&self, batch: &mut Vec<QueuedCommand<C>>, is_cancelled: impl Fn(&C) -> bool) {
        for queued in batch.extract_if(.., |queued| is_cancelled(&queued.command)) {
            self.batch.bytes.fetch_sub(queued.reservation.bytes(), Relaxed);
        }
    }

    /// Records that the commands of the last batch have been dropped.
    pub(super) fn finish_batch(&self) {
        self.batch.bytes.store(0, Relaxed);
    }

    /// Returns whether the queue is empty, in which case the task must end.
    pub(super) fn try_release_task(&self) -> bool {
        let mut queue = self.queue.lock();
        self.finish_batch();
        if queue.commands.is_empty() {
            queue.commands = VecDeque::new();
            queue.has_task = false;
        }
        !queue.has_task
    }

    /// Drops a command, unless the task has taken it.
    fn cancel(&self, sequence_number: u64) {
        let mut queue = self.queue.lock();
        let index = queue.commands.binary_search_by_key(&sequence_number, |queued| queued.sequence_number);
        let Some(queued) = index.ok().and_then(|index| queue.commands.remove(index)) else { return };
        queue.queued_bytes -= queued.reservation.bytes();
        if queue.commands.len() < queue.commands.capacity() / 4 {
            queue.commands.shrink_to_fit();
        }
    }
}

impl<C> PostedCommand<'_, C> {
    /// Waits for `response`. Dropping this future removes the command from the queue, if it is still there.
    pub(super) async fn wait_for<T>(self, response: impl Future<Output = T>) -> T {
        let response = response.await;
        // The task has taken the command, so there is nothing to cancel.
        std::mem::forget(self);
        response
    }
}

impl<C> Drop for PostedCommand<'_, C> {
    fn drop(&mut self) {
        self.mailbox.cancel(self.sequence_number);
    }
}

impl BatchTracker {
    /// Begins a commit that holds `bytes`. Reserves the excess over what the commands of its batch have reserved.
    pub(super) fn begin_commit(&self, limiter: &MemoryLimiter, bytes: usize) -> Result<CommitGuard<'_>> {
        let excess_bytes = bytes.saturating_sub(self.bytes.load(Relaxed));
        let reservation = (excess_bytes > 0).then(|| limiter.reserve(excess_bytes)).transpose()?;
        self.bytes.fetch_add(excess_bytes, Relaxed);
        *self.commit_start.lock() = Some(Instant::now());
        Ok(CommitGuard { tracker: self, reservation })
    }
}

impl Drop for CommitGuard<'_> {
    fn drop(&mut self) {
        self.tracker.bytes.fetch_sub(self.reservation.as_ref().map_or(0, Reservation::bytes), Relaxed);
        *self.tracker.commit_start.lock() = None;
    }
}
