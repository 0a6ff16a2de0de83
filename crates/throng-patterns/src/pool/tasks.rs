//! Workers that are tokio tasks, for jobs that wait.

use std::pin::Pin;
use std::sync::Arc;

use tokio::task::{JoinSet, coop};

use super::pending_result::{self, ResultSender};
use super::queue::{CURRENT_QUEUE, Queue, RejectJob, Worker};
use super::{Pool, PoolBuilder, PoolError, Ticket};
use crate::unwind::catch_panic_async;

/// A [`Pool`] of tasks, each with an `S` that it lends to one job at a time.
///
/// ```
/// use std::time::Duration;
/// use throng_patterns::{AsyncPool, Ticket};
/// use tokio::time::Instant;
///
/// # struct Connection;
/// # impl Connection {
/// #     async fn open() -> Self { Self }
/// #     async fn count(&mut self, table: &str) -> usize { table.len() }
/// # }
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let pool = AsyncPool::builder(4, Connection::open).queue(100).build();
///
/// let ticket = Ticket::new("tenant 7").deadline(Instant::now() + Duration::from_secs(1));
/// let films = pool.run(ticket, |connection| Box::pin(connection.count("films"))).await;
/// assert_eq!(films, Ok(5));
/// # }
/// ```
pub type AsyncPool<S = ()> = Pool<Async<S>>;

/// What a job of an [`AsyncPool`] returns: `Box::pin(async move { .. })`, which may borrow the worker's state.
pub type JobFuture<'a, R> = Pin<Box<dyn Future<Output = R> + Send + 'a>>;

type JobFn<S> = dyn for<'a> FnOnce(Result<&'a mut S, PoolError>) -> Option<JobFuture<'a, ()>> + Send;

/// The kind of job that an [`AsyncPool`] runs.
pub struct Async<S>(Box<JobFn<S>>);

impl<S> Async<S> {
    fn new<F, R>(job: F, result_sender: ResultSender<R>) -> Self
    where
        F: for<'a> FnOnce(&'a mut S) -> JobFuture<'a, R> + Send + 'static,
        R: Send + 'static,
    {
        Self(Box::new(|state| match state.map(job) {
            Ok(running) => Some(Box::pin(async { drop(result_sender.send(Ok(running.await))) })),
            Err(error) => {
                drop(result_sender.send(Err(error)));
                None
            }
        }))
    }
}

impl<S> RejectJob for Async<S> {
    fn reject(self, error: PoolError) {
        (self.0)(Err(error));
    }
}

impl<S: Send + 'static> AsyncPool<S> {
    /// A pool of `workers` tasks. Each awaits `make` when it starts, and again after a panic.
    ///
    /// # Panics
    /// If `workers` is zero.
    pub fn builder<Made>(
        workers: usize,
        make: impl Fn() -> Made + Send + Sync + 'static,
    ) -> PoolBuilder<Async<S>, S, Made>
    where
        Made: Future<Output = S> + Send + 'static,
    {
        PoolBuilder::new(workers, make)
    }

    /// Runs `job` on a worker. `ticket` is a fairness key, or a [`Ticket`]. Nothing is queued until this is polled.
    pub fn run<T, F, R>(&self, ticket: T, job: F) -> impl Future<Output = Result<R, PoolError>> + Send
    where
        T: Into<Ticket>,
        F: for<'a> FnOnce(&'a mut S) -> JobFuture<'a, R> + Send + 'static,
        R: Send + 'static,
    {
        pending_result::submit_job(&self.queue, ticket.into(), |result_sender| Async::new(job, result_sender))
    }

    /// Runs `job` on each of `inputs` across the workers, and returns the results in order. Each input is admitted or
    /// rejected separately, so a batch larger than the queue needs [`Ticket::wait_for_room`].
    pub fn batch<I, F, R>(
        &self,
        ticket: impl Into<Ticket>,
        inputs: impl IntoIterator<Item = I>,
        job: F,
    ) -> impl Future<Output = Vec<Result<R, PoolError>>> + Send
    where
        I: Send + 'static,
        F: for<'a> Fn(&'a mut S, I) -> JobFuture<'a, R> + Send + Sync + 'static,
        R: Send + 'static,
    {
        pending_result::submit_batch(
            &self.queue,
            ticket.into(),
            inputs.into_iter().collect(),
            job,
            |job, input, result_sender| Async::new(move |state| job(state, input), result_sender),
        )
    }
}

impl<S: Send + 'static, Made: Future<Output = S> + Send + 'static> PoolBuilder<Async<S>, S, Made> {
    /// Starts the workers.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn build(self) -> AsyncPool<S> {
        let mut pool = Pool { queue: Queue::new(self.capacity), tasks: JoinSet::new() };
        let settings = Arc::new(self);
        for id in 0..settings.workers {
            let (mut worker, settings) = (Worker::new(&pool.queue, id), settings.clone());
            pool.tasks.spawn(
                CURRENT_QUEUE.scope(pool.queue.address(), async move { settings.run_worker(&mut worker).await }),
            );
        }
        pool
    }

    async fn run_worker(&self, worker: &mut Worker<Async<S>>) {
        let make = || async { (self.make)().await };
        let mut state = catch_panic_async(make()).await;
        while let Some(job) = worker.next().await {
            let previous_state = state.take();
            state = catch_panic_async(async {
                let mut state = match previous_state {
                    Some(state) => state,
                    None => make().await,
                };
                if let Some(running) = (job.0)(Ok(&mut state)) {
                    running.await;
                }
                (self.reset)(&mut state);
                state
            })
            .await;
            if state.is_none() {
                worker.panicked = true;
                state = catch_panic_async(make()).await;
            }
            // Jobs that never yield must not monopolize the thread.
            coop::consume_budget().await;
        }
    }
}
