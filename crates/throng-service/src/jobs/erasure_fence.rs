//! Sets and releases an erasure's fence on every node.
//!
//! A fence is only in memory, so a node that restarts or acquires a slot may accept the user's writes. When a node
//! releases a fence, it therefore reports the slots that it has owned since before it set that fence. A pass of the job
//! is complete only if every slot is reported.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use throng_cluster::{NodeRequest, SLOT_COUNT, Slot};
use throng_model::Result;

use super::runner::JobRunner;
use crate::erasure::FenceId;

/// The delay before a pass is repeated, in which a change of owners can complete.
pub(super) const PASS_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Returns once every node rejects the user's writes, and has committed those that it had accepted.
pub(super) async fn set_fences(runner: &Arc<JobRunner>, id: FenceId) -> Result<()> {
    runner.cluster.broadcast(runner, SetErasureFence(id)).await.into_iter().collect()
}

/// Releases the fence on every node. Returns whether it has covered every slot since it was set.
pub(super) async fn release_fences(runner: &Arc<JobRunner>, id: FenceId) -> Result<bool> {
    let mut fenced_slots = HashSet::default();
    for result in runner.cluster.broadcast(runner, ReleaseErasureFence(id)).await {
        fenced_slots.extend(result?);
    }
    Ok(fenced_slots.len() == SLOT_COUNT)
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SetErasureFence(FenceId);

impl NodeRequest for SetErasureFence {
    type Handler = JobRunner;
    type Response = ();
    const NAME: &str = "SetErasureFence";

    async fn handle(self, runner: &Arc<JobRunner>) -> Result<()> {
        let wait_for_writes = runner.erasures.fence.set_fence(self.0, runner.clock.next_timestamp());
        runner.cluster.run_with_timeout(1, wait_for_writes).await
    }
}

/// Removes the user from a node's buffered events and stale pages, and then releases the fence. The owners' caches need
/// nothing: the job's writes have invalidated them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReleaseErasureFence(FenceId);

impl NodeRequest for ReleaseErasureFence {
    type Handler = JobRunner;
    type Response = Vec<Slot>;
    const NAME: &str = "ReleaseErasureFence";

    async fn handle(self, runner: &Arc<JobRunner>) -> Result<Vec<Slot>> {
        runner.events.remove_user_events(&self.0.user_id);
        runner.page_router.remove_user_pages(&self.0.user_id);
        let Some(fence_timestamp) = runner.erasures.fence.remove_fence(&self.0) else { return Ok(Vec::new()) };
        runner.cluster.check_lease()?;
        let is_fenced = |&slot: &Slot| {
            runner.cluster.get_ownership(slot).is_some_and(|ownership| ownership.start_timestamp < fence_timestamp)
        };
        Ok(Slot::all().filter(is_fenced).collect())
    }
}
