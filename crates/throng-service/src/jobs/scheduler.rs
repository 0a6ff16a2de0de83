//! Runs the steps of jobs on the worker pool, and resumes the stored jobs of newly acquired slots.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use async_trait::async_trait;
use foldhash::HashSet;
use futures_util::{
    FutureExt,
    future::{join_all, maybe_done},
};
use throng_cluster::{ClusterListener, OwnershipEpoch, Slot, decode_rows};
use throng_model::{Code, Error, Result};
use throng_patterns::Ticket;
use throng_store::{Key, RangeQuery, Text};
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::{sleep, timeout},
};

use super::{
    erasure_step::run_erasure_step,
    job::{Job, JobKind, get_shard},
    purge_step::run_purge_step,
    runner::JobRunner,
};
use crate::schema::JobRow;

/// A step that takes longer continues outside the pool, so that stalled subjects cannot occupy every worker.
const MAX_WORKER_TIME: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long the acquisition of slots waits for their jobs to be resumed. The scan then continues in the background.
const RESUME_TIMEOUT: Duration = Duration::from_secs(1);
const ROWS_PER_READ: usize = 1000;

/// Runs `job`, whose row is stored, until it finishes or `ownership` ends.
pub(super) fn start_job(
    runner: &Arc<JobRunner>,
    ownership: Arc<OwnershipEpoch>,
    mut job: Job,
    permit: OwnedSemaphorePermit,
) {
    let task_runner = runner.clone();
    runner.tasks.spawn_background(async move {
        while !ownership.has_ended() {
            match run_step_on_pool(&task_runner, &ownership, job.clone()).await {
                Ok(Some(updated_job)) => job = updated_job,
                Ok(None) => break,
                Err(error) => {
                    tracing::warn!(%error, kind = job.kind.stored_name(), "background job step failed; retrying");
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
        drop(permit);
    });
}

/// Like [`run_step`], but starts when a worker is free, and converts a panic into an error.
async fn run_step_on_pool(runner: &Arc<JobRunner>, ownership: &Arc<OwnershipEpoch>, job: Job) -> Result<Option<Job>> {
    let kind = job.kind.stored_name();
    let ticket = Ticket::new(kind).wait_for_room();
    let step_runner = runner.clone();
    let ownership = ownership.clone();
    // The step's large future is allocated only once a worker polls it.
    let step = AssertUnwindSafe(async move { Box::pin(run_step(&step_runner, &ownership, job)).await }).catch_unwind();
    let mut step = Box::pin(maybe_done(step));
    #[expect(clippy::async_yields_async, reason = "the worker returns an unfinished step to the caller")]
    let run_on_worker = async move {
        _ = timeout(MAX_WORKER_TIME, &mut step).await;
        step
    };
    let step = runner.pool.run(ticket, |()| Box::pin(run_on_worker)).await;
    let mut step = step.map_err(|error| Error::new(Code::Internal, error.to_string()))?;
    step.as_mut().await;
    let result = step.as_mut().take_output().and_then(Result::ok);
    result.unwrap_or_else(|| Err(Error::new(Code::Internal, format!("a step of a `{kind}` job panicked"))))
}

/// Runs one step of `job`. Stores and returns the job with its new checkpoint, unless it has finished.
async fn run_step(runner: &Arc<JobRunner>, ownership: &OwnershipEpoch, mut job: Job) -> Result<Option<Job>> {
    let is_finished = match job.kind {
        JobKind::Purge => run_purge_step(runner, ownership, &mut job).await?,
        JobKind::Erasure => run_erasure_step(runner, ownership, &mut job).await?,
    };
    if is_finished {
        return Ok(None);
    }
    runner.save_job(ownership, &job).await?;
    Ok(Some(job))
}

#[async_trait]
impl ClusterListener for JobRunner {
    fn before_slots_acquired(&self) {
        // A node that was out of the cluster may have missed the release of its fences, which cover no slot now.
        if self.cluster.count_owned_slots() == 0 {
            self.erasures.fence.clear_fences();
        }
    }

    async fn on_slots_acquired(self: Arc<Self>, slots: &[Slot]) {
        let runner = self.clone();
        let slots: HashSet<_> = slots.iter().copied().collect();
        let (done_sender, done_receiver) = oneshot::channel();
        self.tasks.spawn_background(async move {
            // Each kind has its own scan, so that one that waits for permits does not delay the other.
            join_all(JobKind::ALL.map(|kind| resume_jobs(&runner, &slots, kind))).await;
            _ = done_sender.send(());
        });
        _ = timeout(RESUME_TIMEOUT, done_receiver).await;
    }
}

async fn resume_jobs(runner: &Arc<JobRunner>, slots: &HashSet<Slot>, kind: JobKind) {
    for shard in slots.iter().map(|&slot| get_shard(slot)).collect::<BTreeSet<_>>() {
        let mut after = None;
        while let Err(error) = resume_shard(runner, slots, kind, shard, &mut after).await {
            tracing::warn!(%error, shard, "cannot read unfinished background jobs; retrying");
            sleep(RETRY_INTERVAL).await;
        }
    }
}

/// Starts the jobs of `kind` in `shard` that belong to `slots`. Advances `after` past each row, so that a retry starts
/// none twice. The rows of an unknown kind are never read, and are kept.
async fn resume_shard(
    runner: &Arc<JobRunner>,
    slots: &HashSet<Slot>,
    kind: JobKind,
    shard: u64,
    after: &mut Option<Key>,
) -> Result<()> {
    let prefix = JobRow::partition(shard).with_column::<Text>(kind.stored_name());
    loop {
        let query = RangeQuery::new(prefix.clone()).after(after.clone()).limit(ROWS_PER_READ);
        let rows = runner.storage.read(query).await?;
        for JobRow { subject, serial, progress, .. } in decode_rows(&rows)? {
            *after = Some(JobRow::key(shard, kind.stored_name(), subject, serial));
            let slot = Slot::from_key(subject);
            let Some(ownership) = runner.cluster.get_ownership(slot).filter(|_| slots.contains(&slot)) else {
                continue;
            };
            let permit = runner.acquire_permit(kind).await;
            let job = Job { checkpoint: progress.into(), ..Job::new(kind, subject, serial) };
            start_job(runner, ownership, job, permit);
        }
        if rows.len() < ROWS_PER_READ {
            return Ok(());
        }
    }
}
