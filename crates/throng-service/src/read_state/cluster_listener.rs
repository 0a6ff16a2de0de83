//! Flushes and evicts the users of the slots that this node releases.

use std::sync::Arc;

use async_trait::async_trait;
use throng_cluster::{ClusterListener, OwnershipEpoch};

use super::{service::ReadStateService, write_behind::flush_for_handover};

#[async_trait]
impl ClusterListener for ReadStateService {
    async fn before_slots_released(self: Arc<Self>, ownerships: &[Arc<OwnershipEpoch>]) {
        flush_for_handover(&self, ownerships).await;
    }

    fn evict_ended_ownerships(&self) {
        self.cache.evict_ended_ownerships();
    }
}
