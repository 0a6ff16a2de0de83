//! Online migration to another store (`throng move`).

use throng_model::{MoveStatus, Result, StartMove};

use super::service::Service;

/// Opening the target can create its keyspace and every table.
const START_TIMEOUT_MULTIPLIER: u32 = 40;

impl Service {
    /// Starts to move the cluster to the keyspace `to`, unless that move is in progress or done.
    pub async fn start_move(&self, StartMove { to }: StartMove) -> Result<MoveStatus> {
        self.cluster.run_with_timeout(START_TIMEOUT_MULTIPLIER, self.migration.start(&to)).await?
    }

    /// Returns the status of the move in progress, or of the move whose target was the current store.
    pub async fn get_move_status(&self) -> Result<MoveStatus> {
        self.run_with_lease(self.migration.get_status()).await
    }

    /// Aborts a move before its cutover.
    pub async fn abort_move(&self) -> Result<()> {
        self.run_with_lease(self.migration.abort()).await
    }
}
