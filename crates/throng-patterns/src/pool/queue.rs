//! The queue between callers and workers: admission, load shedding, and waking workers.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::sync::watch;
use tokio::time::Instant;

use super::fair_queue::{FairQueue, JobHandle};
use super::{PoolError, PoolStats, Ticket};
use crate::sync::Mutex;

tokio::task_local! {
    /// The address of the queue that the current worker serves.
    pub(super) static CURRENT_QUEUE: usize;
}

/// A job that can return an error to its caller without running.
pub(super) trait RejectJob {
    fn reject(self, error: PoolError);
}

struct State<J> {
    jobs: FairQueue<(J, Option<Instant>)>,
    /// The most recently idle worker is woken first, because its caches are warm.
    idle: Vec<(usize, Waker)>,
    /// The worker being woken. Each worker wakes the next if jobs remain, so a burst costs its callers one wakeup.
    waking: Option<usize>,
    closed: bool,
    counters: PoolStats,
}

impl<J> State<J> {
    fn worker_to_wake(&mut self) -> Option<Waker> {
        if self.waking.is_some() || self.jobs.len() == 0 {
            return None;
        }
        let (worker, waker) = self.idle.pop()?;
        self.waking = Some(worker);
        Some(waker)
    }
}

pub(super) struct Queue<J> {
    state: Mutex<State<J>>,
    capacity: usize,
    /// Each worker holds a receiver.
    alive: watch::Sender<()>,
}

impl<J> Queue<J> {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        let counters = PoolStats::default();
        let state = State { jobs: FairQueue::new(), idle: Vec::new(), waking: None, closed: false, counters };
        Arc::new(Self { state: Mutex::new(state), capacity, alive: watch::Sender::new(()) })
    }

    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(super) fn is_own_worker(&self) -> bool {
        CURRENT_QUEUE.try_with(|&queue| queue == self.address()).unwrap_or(false)
    }

    pub(super) fn push(&self, ticket: &Ticket, job: J) -> Result<JobHandle, PoolError>
    where
        J: RejectJob,
    {
        if self.is_own_worker() {
            return Err(PoolError::Reentrant);
        }
        let mut state = self.state.lock();
        if state.closed {
            return Err(PoolError::Closed);
        }
        // A job that an idle worker is about to take does not count against `capacity`.
        let effective_capacity = self.capacity.saturating_add(state.idle.len() + usize::from(state.waking.is_some()));
        let mut shed = None;
        if ticket.queue_key.is_bounded && state.jobs.bounded_len() >= effective_capacity {
            state.counters.refused += 1;
            shed = Some(state.jobs.shed_for(ticket.queue_key).ok_or(PoolError::Full)?);
        }
        let handle = state.jobs.push(ticket.queue_key, (job, ticket.deadline));
        let worker = state.worker_to_wake();
        drop(state);
        worker.into_iter().for_each(Waker::wake);
        shed.into_iter().for_each(|(job, _)| job.reject(PoolError::Full));
        Ok(handle)
    }

    /// Removes the job at `handle` and increments `counter`. Returns `false` if the job was no longer queued.
    pub(super) fn cancel_job(&self, handle: JobHandle, counter: fn(&mut PoolStats) -> &mut u64) -> bool {
        let mut state = self.state.lock();
        let job = state.jobs.remove(handle);
        *counter(&mut state.counters) += u64::from(job.is_some());
        drop(state);
        job.is_some()
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let idle = std::mem::take(&mut state.idle);
        drop(state);
        idle.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub(super) async fn wait_for_workers(&self) {
        self.alive.closed().await;
    }

    pub(super) fn stats(&self) -> PoolStats {
        let state = self.state.lock();
        PoolStats { queued: state.jobs.len() as u64, ..state.counters }
    }
}

/// One worker's end of the queue.
pub(super) struct Worker<J: RejectJob> {
    pub(super) queue: Arc<Queue<J>>,
    id: usize,
    is_busy: bool,
    /// Whether the current job panicked. It is counted when the worker requests the next job.
    pub(super) panicked: bool,
    _alive: watch::Receiver<()>,
}

impl<J: RejectJob> Worker<J> {
    pub(super) fn new(queue: &Arc<Queue<J>>, id: usize) -> Self {
        queue.state.lock().counters.workers += 1;
        Self { queue: queue.clone(), id, is_busy: false, panicked: false, _alive: queue.alive.subscribe() }
    }

    /// `None` once the queue is closed and empty.
    pub(super) async fn next(&mut self) -> Option<J> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<J>> {
        loop {
            let mut state = self.queue.state.lock();
            if std::mem::take(&mut self.is_busy) {
                state.counters.running -= 1;
                state.counters.panicked += u64::from(std::mem::take(&mut self.panicked));
            } else if state.waking.take_if(|worker| *worker == self.id).is_none() {
                state.idle.retain(|(worker, _)| *worker != self.id);
            }
            let Some((job, deadline)) = state.jobs.pop() else {
                if state.closed {
                    return Poll::Ready(None);
                }
                state.idle.push((self.id, cx.waker().clone()));
                return Poll::Pending;
            };
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                state.counters.expired += 1;
                drop(state);
                job.reject(PoolError::Expired);
                continue;
            }
            self.is_busy = true;
            state.counters.running += 1;
            state.counters.started += 1;
            let next_worker = state.worker_to_wake();
            drop(state);
            next_worker.into_iter().for_each(Waker::wake);
            return Poll::Ready(Some(job));
        }
    }
}

/// A worker ends early only when its runtime shuts down. The pool then closes, and the last worker rejects the queued
/// jobs.
impl<J: RejectJob> Drop for Worker<J> {
    fn drop(&mut self) {
        self.queue.close();
        let mut state = self.queue.state.lock();
        state.counters.workers -= 1;
        state.counters.running -= u64::from(self.is_busy);
        let is_last_worker = state.counters.workers == 0;
        let remaining_jobs: Vec<_> = std::iter::from_fn(|| is_last_worker.then(|| state.jobs.pop())?).collect();
        drop(state);
        remaining_jobs.into_iter().for_each(|(job, _)| job.reject(PoolError::Closed));
    }
}
