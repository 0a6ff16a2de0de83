//! Resets the streams whenever a change in the cluster may have lost or reordered events.

use std::sync::Arc;

use async_trait::async_trait;
use throng_cluster::ClusterListener;

use super::{bus::EventBus, ring::Origin};

#[async_trait]
impl ClusterListener for EventBus {
    fn before_slots_acquired(&self) {
        // The previous owner's last events may still be in transit to a subscriber, or may never have been sent.
        self.append_reset(Origin::Local);
    }

    fn on_slots_released(&self) {
        self.append_reset(Origin::Local);
    }

    fn on_rollback(&self) {
        self.clear();
    }

    async fn on_peers_enabled(self: Arc<Self>) {
        // Open streams must receive the events of the nodes that can now join.
        self.start_replication().await;
    }
}
