//! The request that deletes a channel and starts its purge.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use throng_cluster::{OwnershipEpoch, SlotRequest};
use throng_model::{ChannelId, Result};
use throng_store::WriteBatch;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    job::{Job, JobKind},
    purge_step::create_purge_job,
    runner::JobRunner,
    scheduler::start_job,
};
use crate::{channel::PurgeJob, history::OrphanedReactors};

/// Ends a channel's generation, and stores the job that purges it in the same batch.
#[derive(Serialize, Deserialize)]
pub(crate) struct DeleteChannel {
    pub channel_id: ChannelId,
}

impl SlotRequest for DeleteChannel {
    type Handler = JobRunner;
    type Response = ();
    const NAME: &str = "DeleteChannel";

    fn key(&self) -> &str {
        &self.channel_id
    }

    async fn handle(self, runner: &Arc<JobRunner>, ownership: &Arc<OwnershipEpoch>) -> Result<()> {
        let purge = PendingPurge {
            permit: runner.try_acquire_permit(JobKind::Purge)?,
            runner: runner.clone(),
            ownership: ownership.clone(),
            channel_id: self.channel_id.clone(),
            job: None,
        };
        runner.channels.delete_channel(ownership, &self.channel_id, purge).await
    }
}

/// A purge that has a permit, and whose row is not committed yet.
struct PendingPurge {
    runner: Arc<JobRunner>,
    ownership: Arc<OwnershipEpoch>,
    channel_id: ChannelId,
    permit: OwnedSemaphorePermit,
    /// Set by `write_record`.
    job: Option<Job>,
}

impl PurgeJob for PendingPurge {
    fn write_record(&mut self, batch: &mut WriteBatch, generation: u64, orphans: OrphanedReactors) {
        self.job.insert(create_purge_job(&self.channel_id, generation, orphans)).put_row(batch);
    }

    fn start(self) {
        if let Some(job) = self.job {
            start_job(&self.runner, self.ownership, job, self.permit);
        }
    }
}
