//! A fixed number of workers behind a fair, bounded queue.
//!
//! `fair_queue` orders the jobs, `queue` admits them and wakes workers, `pending_result` is the caller's side, and
//! `threads` and `tasks` are the two kinds of worker.

mod error;
mod fair_queue;
mod pending_result;
mod queue;
#[cfg(test)]
mod shuttle_tests;
mod stats;
mod tasks;
mod threads;
mod ticket;

use std::fmt;
use std::sync::Arc;

use tokio::task::JoinSet;

pub use self::error::PoolError;
use self::queue::Queue;
pub use self::stats::PoolStats;
pub use self::tasks::{Async, AsyncPool, JobFuture};
pub use self::threads::{Blocking, BlockingPool};
pub use self::ticket::Ticket;

/// A fixed number of workers, each with state of its own. Build a [`BlockingPool`] or an [`AsyncPool`].
///
/// - **Fairness.** Keys are served round-robin. When the queue is full, the key with the most jobs loses its newest.
/// - **Cancellation.** A queued job is dropped as soon as its caller is dropped or its deadline passes. A started job
///   runs to completion, so a worker's state is never left partially updated.
/// - **Panic isolation.** The caller receives an error, and the worker rebuilds its state.
///
/// Dropping the pool cancels async workers immediately, and ends each thread after its current job.
/// [`shutdown`](Self::shutdown) drains the queue first. To share a pool, put it in an `Arc`.
pub struct Pool<J> {
    queue: Arc<Queue<J>>,
    tasks: JoinSet<()>,
}

impl<J> Pool<J> {
    /// Rejects new jobs, runs those already queued, and returns when every worker has dropped its state.
    ///
    /// Called from one of the pool's own jobs, it returns without waiting.
    pub async fn shutdown(&self) {
        self.queue.close();
        if !self.queue.is_own_worker() {
            self.queue.wait_for_workers().await;
        }
    }

    /// A snapshot of the counters.
    pub fn stats(&self) -> PoolStats {
        self.queue.stats()
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl<J> fmt::Debug for Pool<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.stats()).finish()
    }
}

/// The settings of a [`Pool`] whose workers hold an `S`. `Made` is what the function that builds an `S` returns.
#[must_use]
pub struct PoolBuilder<J, S, Made> {
    workers: usize,
    capacity: usize,
    name: String,
    make: Box<dyn Fn() -> Made + Send + Sync>,
    reset: Box<dyn Fn(&mut S) + Send + Sync>,
    kind: std::marker::PhantomData<fn(J)>,
}

impl<J, S, Made> PoolBuilder<J, S, Made> {
    fn new(workers: usize, make: impl Fn() -> Made + Send + Sync + 'static) -> Self {
        assert!(workers > 0, "`workers` is 0; a pool needs at least one worker");
        let (name, kind) = ("pool".to_owned(), std::marker::PhantomData);
        Self { workers, capacity: 1024, name, make: Box::new(make), reset: Box::new(|_| ()), kind }
    }

    /// The maximum number of queued jobs. The default is 1,024.
    pub fn queue(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Runs `reset` on a worker's state after each job, so that no data leaks to the next job.
    pub fn reset(self, reset: impl Fn(&mut S) + Send + Sync + 'static) -> Self {
        Self { reset: Box::new(reset), ..self }
    }
}

impl<J, S, Made> fmt::Debug for PoolBuilder<J, S, Made> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder").field("workers", &self.workers).field("queue", &self.capacity).finish()
    }
}
