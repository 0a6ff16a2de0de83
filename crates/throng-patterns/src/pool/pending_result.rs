//! The caller's side of a job: waits for the result, and removes the job from the queue on cancellation.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout_at;

use super::fair_queue::JobHandle;
use super::queue::{Queue, RejectJob};
use super::{PoolError, Ticket};

/// Dropped unused only by a panic.
pub(super) type ResultSender<R> = oneshot::Sender<Result<R, PoolError>>;

struct PendingResult<'a, J, R> {
    queue: &'a Queue<J>,
    /// `None` once the job is known to have left the queue.
    handle: Option<JobHandle>,
    result: oneshot::Receiver<Result<R, PoolError>>,
}

impl<'a, J: RejectJob, R> PendingResult<'a, J, R> {
    fn submit(queue: &'a Queue<J>, ticket: &Ticket, job: impl FnOnce(ResultSender<R>) -> J) -> Result<Self, PoolError> {
        let (result_sender, result) = oneshot::channel();
        Ok(Self { queue, handle: Some(queue.push(ticket, job(result_sender))?), result })
    }

    async fn wait(mut self, ticket: &Ticket) -> Result<R, PoolError> {
        let received = match ticket.deadline {
            Some(deadline) => timeout_at(deadline, &mut self.result).await.ok(),
            None => Some((&mut self.result).await),
        };
        let result = match (received, self.handle.take()) {
            (Some(result), _) => result,
            (None, Some(handle)) if self.queue.cancel_job(handle, |counters| &mut counters.expired) => {
                return Err(PoolError::Expired);
            }
            (None, _) => (&mut self.result).await,
        };
        result.unwrap_or(Err(PoolError::Panicked))
    }
}

impl<J, R> Drop for PendingResult<'_, J, R> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle {
            self.queue.cancel_job(handle, |counters| &mut counters.abandoned);
        }
    }
}

pub(super) async fn submit_job<J: RejectJob, R>(
    queue: &Queue<J>,
    ticket: Ticket,
    job: impl FnOnce(ResultSender<R>) -> J,
) -> Result<R, PoolError> {
    PendingResult::submit(queue, &ticket, job)?.wait(&ticket).await
}

pub(super) async fn submit_batch<J: RejectJob, I, F, R>(
    queue: &Queue<J>,
    ticket: Ticket,
    inputs: Vec<I>,
    job: F,
    wrap: fn(Arc<F>, I, ResultSender<R>) -> J,
) -> Vec<Result<R, PoolError>> {
    let job = Arc::new(job);
    let submit = |input| PendingResult::submit(queue, &ticket, |result_sender| wrap(job.clone(), input, result_sender));
    let pending_results: Vec<_> = inputs.into_iter().map(submit).collect();
    let mut results = Vec::with_capacity(pending_results.len());
    for pending in pending_results {
        results.push(match pending {
            Ok(pending) => pending.wait(&ticket).await,
            Err(error) => Err(error),
        });
    }
    results
}
