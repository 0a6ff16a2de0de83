//! Workers on threads of their own, for jobs that block or compute.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{io, thread};

use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::pending_result::{self, ResultSender};
use super::queue::{CURRENT_QUEUE, Queue, RejectJob, Worker};
use super::{Pool, PoolBuilder, PoolError, Ticket};
use crate::unwind::catch_panic;

/// A [`Pool`] of threads, each with an `S` that never leaves it.
///
/// ```
/// use std::fmt::Write;
/// use throng_patterns::BlockingPool;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = BlockingPool::builder(3, || String::with_capacity(1 << 20)).reset(String::clear).build()?;
///
/// let digits = pool.run("alice", |buffer| write!(buffer, "{}", u64::MAX).map(|()| buffer.len())).await??;
/// assert_eq!(digits, 20);
///
/// let squares = pool.batch("bob", 1..=3, |_, n| n * n).await;
/// assert_eq!(squares, [Ok(1), Ok(4), Ok(9)]);
/// pool.shutdown().await;
/// # Ok(()) }
/// ```
pub type BlockingPool<S = ()> = Pool<Blocking<S>>;

type JobFn<S> = dyn FnOnce(Result<&mut S, PoolError>) + Send;

/// The kind of job that a [`BlockingPool`] runs.
pub struct Blocking<S>(Box<JobFn<S>>);

impl<S> Blocking<S> {
    fn new<R: Send + 'static>(job: impl FnOnce(&mut S) -> R + Send + 'static, result_sender: ResultSender<R>) -> Self {
        Self(Box::new(|state| drop(result_sender.send(state.map(job)))))
    }
}

impl<S> RejectJob for Blocking<S> {
    fn reject(self, error: PoolError) {
        (self.0)(Err(error));
    }
}

impl<S: 'static> BlockingPool<S> {
    /// A pool of `workers` threads. Each calls `make` when it starts, and again after a panic.
    ///
    /// # Panics
    /// If `workers` is zero.
    pub fn builder(workers: usize, make: impl Fn() -> S + Send + Sync + 'static) -> PoolBuilder<Blocking<S>, S, S> {
        PoolBuilder::new(workers, make)
    }

    /// Runs `job` on a worker. `ticket` is a fairness key, or a [`Ticket`]. Nothing is queued until this is polled.
    pub fn run<T, F, R>(&self, ticket: T, job: F) -> impl Future<Output = Result<R, PoolError>> + Send
    where
        T: Into<Ticket>,
        F: FnOnce(&mut S) -> R + Send + 'static,
        R: Send + 'static,
    {
        pending_result::submit_job(&self.queue, ticket.into(), |result_sender| Blocking::new(job, result_sender))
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
        F: Fn(&mut S, I) -> R + Send + Sync + 'static,
        R: Send + 'static,
    {
        pending_result::submit_batch(
            &self.queue,
            ticket.into(),
            inputs.into_iter().collect(),
            job,
            |job, input, result_sender| Blocking::new(move |state| job(state, input), result_sender),
        )
    }
}

impl<S: 'static> PoolBuilder<Blocking<S>, S, S> {
    /// Names the threads `name-0`, `name-1` and so on.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Starts the threads. Fails if the operating system refuses one.
    pub fn build(self) -> io::Result<BlockingPool<S>> {
        let pool = Pool { queue: Queue::new(self.capacity), tasks: JoinSet::new() };
        let settings = Arc::new(self);
        for id in 0..settings.workers {
            let thread = thread::Builder::new().name(format!("{}-{id}", settings.name));
            let (mut worker, settings) = (Worker::new(&pool.queue, id), settings.clone());
            let runtime = Handle::try_current().ok();
            thread.spawn(move || {
                // Deadlines are on the runtime's clock, which may be paused.
                let _clock = runtime.as_ref().map(Handle::enter);
                CURRENT_QUEUE.sync_scope(worker.queue.address(), || settings.run_worker(&mut worker));
            })?;
        }
        Ok(pool)
    }

    fn run_worker(&self, worker: &mut Worker<Blocking<S>>) {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut state = catch_panic(&self.make);
        while let Some(job) = next_job(worker, &waker) {
            let previous_state = state.take();
            state = catch_panic(|| {
                let mut state = previous_state.unwrap_or_else(&self.make);
                (job.0)(Ok(&mut state));
                (self.reset)(&mut state);
                state
            });
            if state.is_none() {
                worker.panicked = true;
                state = catch_panic(&self.make);
            }
        }
    }
}

fn next_job<S>(worker: &mut Worker<Blocking<S>>, waker: &Waker) -> Option<Blocking<S>> {
    loop {
        match worker.poll_next(&mut Context::from_waker(waker)) {
            Poll::Ready(job) => return job,
            Poll::Pending => thread::park(),
        }
    }
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
