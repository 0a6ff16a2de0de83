//! One node's state in a move. Higher modules add the behaviour, in further `impl StoreMigration` blocks.

use std::sync::Arc;

use throng_cluster::{Cluster, HybridClock, Storage, Tasks};
use throng_model::Result;
use throng_store::Schema;

use crate::{
    dual_write::DualWriter, error::new_membership_changed_error, factory::StoreFactory,
    switchable_store::SwitchableStore, target::TargetConnection,
};

/// The settings of a [`StoreMigration`].
pub struct MigrationConfig {
    /// The tables to move.
    pub schema: &'static Schema,
    /// The name of the table that holds most of the data. It affects only the estimate of progress.
    pub largest_table: &'static str,
    /// Opens the target. Without one, a move fails with `unavailable`.
    pub store_factory: Option<Arc<dyn StoreFactory>>,
    /// The memory for writes that the target has not accepted yet.
    pub dual_write_bytes: usize,
}

/// The components that a [`StoreMigration`] uses.
pub struct MigrationDependencies {
    /// The node's cluster.
    pub cluster: Arc<Cluster>,
    /// The node's clock.
    pub clock: Arc<HybridClock>,
    /// The node's handle to its store.
    pub storage: Storage,
    /// The proxy beneath `storage`.
    pub store: Arc<SwitchableStore>,
    /// The node's tasks.
    pub tasks: Tasks,
}

/// This node's part in moving the cluster to another store. It must be registered as an RPC handler of its cluster.
pub struct StoreMigration {
    pub(crate) config: MigrationConfig,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) clock: Arc<HybridClock>,
    pub(crate) storage: Storage,
    pub(crate) store: Arc<SwitchableStore>,
    pub(crate) tasks: Tasks,
    pub(crate) target: Arc<TargetConnection>,
    /// Held while the back end of `store` is replaced, and throughout a cutover.
    pub(crate) backend_lock: tokio::sync::Mutex<()>,
}

impl StoreMigration {
    /// Creates the component. It coordinates no move until [`Self::run_migration_loop`] runs.
    pub fn new(dependencies: MigrationDependencies, config: MigrationConfig) -> Arc<Self> {
        let MigrationDependencies { cluster, clock, storage, store, tasks } = dependencies;
        let target =
            Arc::new(TargetConnection::new(config.store_factory.clone(), cluster.clone(), tasks.closed.clone()));
        Arc::new(Self {
            config,
            cluster,
            clock,
            storage,
            store,
            tasks,
            target,
            backend_lock: tokio::sync::Mutex::default(),
        })
    }

    /// The dual writer, if `attempt_id` is its current attempt and is still valid.
    pub(crate) fn get_dual_writer(&self, attempt_id: u64) -> Result<Arc<DualWriter>> {
        let dual_writer = self.store.dual_writer().ok_or_else(new_membership_changed_error)?;
        dual_writer.check_attempt(attempt_id).map(|()| dual_writer)
    }
}
