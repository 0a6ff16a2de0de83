//! The state that a node's background jobs share.

use std::sync::Arc;

use throng_cluster::{Cluster, Committer, HybridClock, MemoryLimiters, OwnershipEpoch, Storage, Tasks};
use throng_model::Result;
use throng_patterns::AsyncPool;
use throng_store::WriteBatch;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::job::{Job, JobKind};
use crate::{
    channel::ChannelService,
    erasure::{ErasureRegistry, UserTracker},
    events::EventBus,
    history::HistoryPurger,
    page_router::PageRouter,
    read_state::ReadStateService,
};

const WORKER_COUNT: usize = 4;
/// A node with this many active jobs of one kind rejects a request for another.
const MAX_ACTIVE_JOBS: usize = 10_000;
/// A small memory budget allows one job for this many bytes of the `queued` limiter. A waiting job uses a quarter of that.
const QUEUE_BYTES_PER_JOB: usize = 6 << 10;

pub(crate) struct JobDependencies {
    pub cluster: Arc<Cluster>,
    pub clock: Arc<HybridClock>,
    pub storage: Storage,
    pub committer: Committer,
    pub memory: MemoryLimiters,
    pub tasks: Tasks,
    pub events: Arc<EventBus>,
    pub channels: Arc<ChannelService>,
    pub read_states: Arc<ReadStateService>,
    pub page_router: Arc<PageRouter>,
    pub erasures: Arc<ErasureRegistry>,
}

pub(crate) struct JobRunner {
    pub(super) cluster: Arc<Cluster>,
    pub(super) clock: Arc<HybridClock>,
    pub(super) storage: Storage,
    pub(super) committer: Committer,
    memory: MemoryLimiters,
    pub(super) tasks: Tasks,
    pub(super) events: Arc<EventBus>,
    pub(super) channels: Arc<ChannelService>,
    pub(super) read_states: Arc<ReadStateService>,
    pub(super) page_router: Arc<PageRouter>,
    pub(super) erasures: Arc<ErasureRegistry>,
    /// The erasures that are releasing their fences, and whose status is therefore not known.
    pub(super) finishing_erasures: UserTracker,
    pub(super) purger: HistoryPurger,
    pub(super) pool: AsyncPool,
    /// Each active job holds one of the `max_active_jobs` permits of its kind. An erasure waits for purges, so a shared
    /// semaphore could deadlock.
    permits: [Arc<Semaphore>; JobKind::ALL.len()],
    max_active_jobs: usize,
}

impl JobRunner {
    pub(crate) fn new(dependencies: JobDependencies) -> Arc<Self> {
        let JobDependencies {
            cluster,
            clock,
            storage,
            committer,
            memory,
            tasks,
            events,
            channels,
            read_states,
            page_router,
            erasures,
        } = dependencies;
        let max_active_jobs = MAX_ACTIVE_JOBS.min(memory.queued.capacity() / QUEUE_BYTES_PER_JOB);
        Arc::new(Self {
            purger: HistoryPurger { storage: storage.clone(), committer: committer.clone(), memory: memory.clone() },
            pool: AsyncPool::builder(WORKER_COUNT, || async {}).build(),
            permits: JobKind::ALL.map(|_| Arc::new(Semaphore::new(max_active_jobs))),
            max_active_jobs,
            cluster,
            clock,
            storage,
            committer,
            memory,
            tasks,
            events,
            channels,
            read_states,
            page_router,
            erasures,
            finishing_erasures: UserTracker::default(),
        })
    }

    pub(crate) fn count_active_jobs(&self) -> usize {
        self.permits.iter().map(|permits| self.max_active_jobs - permits.available_permits()).sum()
    }

    /// Returns the permit for a new job, or fails with `overloaded`.
    pub(super) fn try_acquire_permit(&self, kind: JobKind) -> Result<OwnedSemaphorePermit> {
        self.permits[kind as usize].clone().try_acquire_owned().map_err(|_| self.memory.queued.reject())
    }

    /// Waits for the permit for a job that is already stored, and so cannot be rejected.
    pub(super) async fn acquire_permit(&self, kind: JobKind) -> OwnedSemaphorePermit {
        self.permits[kind as usize].clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub(super) async fn save_job(&self, ownership: &OwnershipEpoch, job: &Job) -> Result<()> {
        let mut batch = WriteBatch::default();
        job.put_row(&mut batch);
        self.committer.write_rows(ownership, batch).await
    }

    pub(super) async fn delete_job(&self, ownership: &OwnershipEpoch, job: &Job) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete(&job.get_key());
        self.committer.write_rows(ownership, batch).await
    }
}
