//! Startup, readiness and shutdown.

use std::time::Duration;

use throng_model::{Error, Result};
use tokio::time::timeout;

use super::service::Service;

/// How long a shutdown waits for the store to commit the accepted writes.
const SHUTDOWN_WRITE_TIMEOUT: Duration = Duration::from_secs(10);

impl Service {
    /// Migrates a store of an earlier format, joins the cluster and starts to acquire slots. The node must already
    /// accept RPCs at its advertised address.
    pub async fn start(&self) -> Result<()> {
        self.format_migrator.migrate_store().await?;
        self.erasures.set_hash_key(self.format_migrator.load_hash_key().await?);
        self.read_states.start_write_behind();
        self.cluster.start().await?;
        self.tasks.spawn_background(self.migration.clone().run_migration_loop());
        self.tasks.spawn_background(self.jobs.clone().run_fence_gc());
        Ok(())
    }

    /// The first step of a shutdown: closes event streams and hands over the slots. The node still serves requests.
    pub async fn drain(&self) {
        self.events.close();
        self.cluster.drain().await;
    }

    /// The last step of a shutdown: commits the accepted writes, leaves the cluster and closes the store.
    pub async fn close(&self) {
        self.events.close();
        self.tasks.writers.close();
        let finish_writes = async {
            self.tasks.writers.wait().await;
            self.read_states.flush().await;
        };
        if timeout(SHUTDOWN_WRITE_TIMEOUT, finish_writes).await.is_err() {
            tracing::warn!(
                timeout = ?SHUTDOWN_WRITE_TIMEOUT,
                "timed out waiting for the store; shutting down without the writes that were not acknowledged as durable"
            );
        }
        self.cluster.stop().await;
        self.tasks.closed.cancel();
        self.storage.close().await;
    }

    /// Succeeds if a load balancer should send requests to this node.
    pub fn check_ready(&self) -> Result<()> {
        self.storage.fatal_error().map_or_else(|| self.cluster.check_ready(), |error| Err(error.clone()))
    }

    /// Waits for a fatal error of the store, after which the process should exit.
    pub async fn wait_for_failure(&self) -> Error {
        self.storage.wait_for_fatal_error().await
    }
}
