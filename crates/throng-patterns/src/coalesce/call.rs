//! The future of one caller, and the task that a shared future moves to.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::error::{RunError, RunResult};
use super::in_flight::{BoxFuture, CallId, InFlightTable, Mode, NextAction};
use super::waiters::WaiterId;
use crate::sync::{Mutex, Padded, spawn};
use crate::unwind::catch_panic;

pub(super) type Shard<K, V, E> = Arc<Padded<Mutex<InFlightTable<K, RunResult<V, E>>>>>;

/// Deregisters its waiter when dropped.
struct Caller<'a, K, V, E> {
    shard: &'a Shard<K, V, E>,
    registration: Option<(CallId, WaiterId)>,
}

impl<K, V, E> Drop for Caller<'_, K, V, E> {
    fn drop(&mut self) {
        if let Some((id, waiter_id)) = self.registration.take() {
            let cleanup = self.shard.0.lock().remove_caller(id, waiter_id);
            cleanup.finish();
        }
    }
}

pub(super) fn call<K, V, E, F>(
    shard: &Shard<K, V, E>,
    hash: u64,
    key: K,
    mode: Mode,
    start: impl FnOnce() -> F,
) -> impl Future<Output = RunResult<V, E>>
where
    K: Eq + Send + 'static,
    V: Clone + Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
    F: Future<Output = Result<V, E>> + Send + 'static,
{
    let (mut key, mut start) = (Some(key), Some(start));
    let mut caller = Caller { shard, registration: None };
    poll_fn(move |cx| {
        let caller = &mut caller;
        let (id, waiter_id, action) = match caller.registration {
            Some((id, waiter_id)) => (id, waiter_id, shard.0.lock().poll_caller(id, waiter_id, cx.waker())),
            None => {
                shard.0.lock().register_caller(hash, key.take().expect("polled after completion"), mode, cx.waker())
            }
        };
        caller.registration = Some((id, waiter_id));

        let run = match action {
            NextAction::Wait => return Poll::Pending,
            NextAction::Detach(call_id, run) => {
                detach(shard, call_id, run);
                return Poll::Pending;
            }
            NextAction::Done(result) => {
                caller.registration = None;
                return Poll::Ready(Arc::unwrap_or_clone(result));
            }
            NextAction::Resume(run) => Some(run),
            NextAction::Start => catch_panic(start.take().expect("a caller starts at most one call"))
                .map(|run| Box::pin(async { run.await.map_err(RunError::Failed) }) as BoxFuture<_>),
        };
        let result = match run {
            None => Err(RunError::Panicked),
            Some(mut run) => match poll_run(&mut run, cx) {
                Poll::Ready(result) => result,
                Poll::Pending => {
                    let shared_future = shard.0.lock().park(id, waiter_id, cx.waker(), run);
                    shared_future.into_iter().for_each(|run| detach(shard, id, run));
                    return Poll::Pending;
                }
            },
        };
        caller.registration = None;
        Poll::Ready(complete_call(shard, id, Some(waiter_id), result).map_or_else(|own| own, Arc::unwrap_or_clone))
    })
}

fn poll_run<V, E>(run: &mut BoxFuture<RunResult<V, E>>, cx: &mut Context<'_>) -> Poll<RunResult<V, E>> {
    catch_panic(|| run.as_mut().poll(cx)).unwrap_or(Poll::Ready(Err(RunError::Panicked)))
}

/// Completes call `id`. Returns the shared result, or `Err(result)` if no other caller waited for it.
fn complete_call<K, V, E>(
    shard: &Shard<K, V, E>,
    id: CallId,
    starter: Option<WaiterId>,
    result: RunResult<V, E>,
) -> Result<Arc<RunResult<V, E>>, RunResult<V, E>> {
    let mut table = shard.0.lock();
    table.counters.failed += u64::from(matches!(result, Err(RunError::Failed(_))));
    table.counters.panicked += u64::from(matches!(result, Err(RunError::Panicked)));
    let successors = table.complete_call(id, &result);
    let shared = table.publish_result(id, starter, result);
    drop(table);
    successors.wake();
    shared.map(|(result, waiters)| {
        waiters.wake();
        result
    })
}

/// Fails its call if it is dropped early, for example when its runtime shuts down.
struct DetachedTask<K, V, E> {
    shard: Shard<K, V, E>,
    call_id: Option<CallId>,
}

impl<K, V, E> DetachedTask<K, V, E> {
    fn poll(&mut self, run: &mut BoxFuture<RunResult<V, E>>, cx: &mut Context<'_>) -> Poll<()> {
        self.call_id = self.call_id.filter(|&id| self.shard.0.lock().register_task(id, cx.waker()));
        if self.call_id.is_some() {
            self.complete(ready!(poll_run(run, cx)));
        }
        Poll::Ready(())
    }

    fn complete(&mut self, result: RunResult<V, E>) {
        if let Some(id) = self.call_id.take() {
            drop(complete_call(&self.shard, id, None, result));
        }
    }
}

impl<K, V, E> Drop for DetachedTask<K, V, E> {
    fn drop(&mut self) {
        self.complete(Err(RunError::Panicked));
    }
}

fn detach<K, V, E>(shard: &Shard<K, V, E>, id: CallId, mut run: BoxFuture<RunResult<V, E>>)
where
    K: Send + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    let mut task = DetachedTask { shard: shard.clone(), call_id: Some(id) };
    spawn(poll_fn(move |cx| task.poll(&mut run, cx)));
}
