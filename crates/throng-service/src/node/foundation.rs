//! Builds the components of a node that contain no chat logic.

use std::sync::Arc;

use throng_cluster::{
    Cluster, ClusterBuilder, ClusterComponents, ClusterConfig, Committer, HybridClock, MemoryLimiters, PeerConfig,
    Storage, Tasks,
};
use throng_move::{MigrationConfig, MigrationDependencies, StoreMigration, SwitchableStore};
use throng_store::{Row, Store};

use crate::{
    config::{Config, MemoryBudget},
    schema::{FormatMigrator, MessageRow, SCHEMA},
};

/// The handles that the chat components are built from.
pub(super) struct Foundation {
    pub clock: Arc<HybridClock>,
    pub storage: Storage,
    pub memory: MemoryLimiters,
    pub tasks: Tasks,
    pub committer: Committer,
    pub cluster: Arc<Cluster>,
    pub migration: Arc<StoreMigration>,
    pub format_migrator: Arc<FormatMigrator>,
}

pub(super) fn build_foundation(
    store: Arc<dyn Store>,
    config: &Config,
    budget: &MemoryBudget,
    peer_config: Option<PeerConfig>,
) -> Foundation {
    // A cached page keeps its reservation, since a slow reader can hold it after its eviction.
    let shared_bytes = budget.in_flight + budget.pages + budget.stale_pages;
    let memory = MemoryLimiters::new(shared_bytes, budget.peers, budget.unauthenticated);
    let clock = Arc::new(HybridClock::new(config.tuning.wall_clock.clone()));
    let tasks = Tasks::new();
    let builder = ClusterBuilder {
        config: ClusterConfig {
            timeout: config.timeout,
            schema: &SCHEMA,
            max_unapplied_bytes: budget.unapplied_rows,
            is_cutover_confirmed: config.confirm_move,
            peer_config,
        },
        store,
        clock: clock.clone(),
        memory: memory.clone(),
        tasks: tasks.clone(),
    };
    let ClusterComponents { cluster, storage, store_proxy } = builder.build(SwitchableStore::new);
    let format_migrator = Arc::new(FormatMigrator::new(cluster.clone(), store_proxy.clone()));
    let migration = StoreMigration::new(
        MigrationDependencies {
            cluster: cluster.clone(),
            clock: clock.clone(),
            storage: storage.clone(),
            store: store_proxy,
            tasks: tasks.clone(),
        },
        MigrationConfig {
            schema: &SCHEMA,
            largest_table: MessageRow::TABLE.name,
            store_factory: config.store_factory.clone(),
            dual_write_bytes: budget.dual_writes,
        },
    );
    cluster.register_handler(&migration);
    Foundation {
        clock,
        storage,
        memory,
        tasks,
        committer: Committer::new(cluster.clone()),
        cluster,
        migration,
        format_migrator,
    }
}
