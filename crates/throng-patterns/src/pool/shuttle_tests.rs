//! Workers are woken one at a time. A lost wakeup would leave a job queued while a worker is idle.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use shuttle::future::JoinHandle;
use tokio::sync::Barrier;

use super::pending_result::{self, ResultSender};
use super::queue::{Queue, RejectJob, Worker};
use super::{PoolError, Ticket};
use crate::sync::{explore_schedules, spawn};

/// Completes only when its barrier's count of jobs run concurrently.
struct Job(Arc<Barrier>, ResultSender<()>);

impl RejectJob for Job {
    fn reject(self, error: PoolError) {
        _ = self.1.send(Err(error));
    }
}

fn spawn_worker(queue: &Arc<Queue<Job>>, id: usize) -> JoinHandle<()> {
    let mut worker = Worker::new(queue, id);
    spawn(async move {
        while let Some(Job(barrier, result_sender)) = worker.next().await {
            barrier.wait().await;
            _ = result_sender.send(Ok(()));
        }
    })
}

async fn submit(queue: Arc<Queue<Job>>, barrier: Arc<Barrier>) -> Result<(), PoolError> {
    pending_result::submit_job(&queue, Ticket::new(0), |result_sender| Job(barrier, result_sender)).await
}

#[test]
fn wakes_every_idle_worker_while_jobs_are_queued() {
    explore_schedules(|| async {
        let (queue, barrier) = (Queue::new(8), Arc::new(Barrier::new(3)));
        let workers = [0, 1, 2].map(|id| spawn_worker(&queue, id));
        let callers = [(); 3].map(|()| spawn(submit(queue.clone(), barrier.clone())));
        submit(queue.clone(), Arc::new(Barrier::new(1))).now_or_never();

        assert!(join_all(callers).await.into_iter().all(|result| result.unwrap().is_ok()));
        queue.close();
        join_all(workers).await;
    });
}

#[test]
fn job_racing_with_shutdown_is_run_or_rejected() {
    explore_schedules(|| async {
        let queue = Queue::new(8);
        let workers = [0, 1].map(|id| spawn_worker(&queue, id));
        let callers = [(); 3].map(|()| spawn(submit(queue.clone(), Arc::new(Barrier::new(1)))));
        queue.close();

        let completed_count = join_all(callers).await.into_iter().flat_map(Result::unwrap).count();
        join_all(workers).await;
        let stats = queue.stats();
        assert_eq!((stats.started, stats.queued, stats.workers), (completed_count as u64, 0, 0));
    });
}
