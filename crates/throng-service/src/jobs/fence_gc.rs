//! Removes the fences of finished erasures. One can remain if the request that set it was delayed past its release.

use std::{sync::Arc, time::Duration};

use throng_model::{Code, ErasureStatus};
use tokio::time::sleep;

use super::{erasure::GetErasureStatus, runner::JobRunner};

const GC_INTERVAL: Duration = Duration::from_secs(5);

impl JobRunner {
    pub(crate) async fn run_fence_gc(self: Arc<Self>) {
        loop {
            sleep(GC_INTERVAL).await;
            let ids = self.erasures.fence.list_fences();
            let requests = ids.iter().map(|id| GetErasureStatus { user_id: id.user_id.clone() }).collect();
            for (id, result) in ids.iter().zip(self.cluster.call_all(&self, requests).await) {
                // A rollback of the database can lose the job, whose status is then `not_found`.
                if result.map_or_else(|error| error.code == Code::NotFound, |job| job.status == ErasureStatus::Done) {
                    self.erasures.fence.remove_fence(id);
                }
            }
        }
    }
}
