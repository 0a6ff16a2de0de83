//! The requests that start a user's erasure and report its status.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use throng_cluster::{OwnershipEpoch, Slot, SlotRequest};
use throng_model::{Code, Erasure, ErasureStatus, Error, Result, UserId};
use throng_store::{RangeQuery, Text};

use super::{
    job::{Job, JobKind, get_shard},
    runner::JobRunner,
    scheduler::start_job,
};
use crate::{response::create_response_channel, schema::JobRow};

/// Stores an erasure job, and starts it.
#[derive(Serialize, Deserialize)]
pub(crate) struct BeginErasure {
    pub user_id: UserId,
}

impl SlotRequest for BeginErasure {
    type Handler = JobRunner;
    type Response = ();
    const NAME: &str = "BeginErasure";

    fn key(&self) -> &str {
        &self.user_id
    }

    async fn handle(self, runner: &Arc<JobRunner>, ownership: &Arc<OwnershipEpoch>) -> Result<()> {
        let permit = runner.try_acquire_permit(JobKind::Erasure)?;
        let job = Job::new(JobKind::Erasure, &self.user_id, runner.clock.next_timestamp());
        let task_runner = runner.clone();
        let ownership = ownership.clone();
        let (sender, response) = create_response_channel();
        // A separate task ensures that a stored job also starts if the caller is cancelled.
        runner.tasks.spawn_writer(async move {
            let result = task_runner.save_job(&ownership, &job).await;
            _ = sender.send(result.map(|()| start_job(&task_runner, ownership, job, permit)));
        });
        response.await
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetErasureStatus {
    pub user_id: UserId,
}

impl SlotRequest for GetErasureStatus {
    type Handler = JobRunner;
    type Response = Erasure;
    const NAME: &str = "GetErasureStatus";
    const READ_ONLY: bool = true;

    fn key(&self) -> &str {
        &self.user_id
    }

    async fn handle(self, runner: &Arc<JobRunner>, _: &Arc<OwnershipEpoch>) -> Result<Erasure> {
        let Self { user_id } = self;
        runner.finishing_erasures.wait_until_idle(&user_id).await;
        let prefix = JobRow::partition(get_shard(Slot::from_key(&user_id)))
            .with_column::<Text>(JobKind::Erasure.stored_name())
            .with_column::<Text>(&user_id);
        // The job row is read first, because a job writes its record before it deletes its own row.
        if !runner.storage.read(RangeQuery::new(prefix).limit(1)).await?.is_empty() {
            return Ok(Erasure { status: ErasureStatus::Running });
        }
        if !runner.erasures.has_record(&user_id).await? {
            let detail = format!("no erasure of user `{user_id}` has been requested");
            return Err(Error::new(Code::NotFound, detail));
        }
        Ok(Erasure { status: ErasureStatus::Done })
    }
}
