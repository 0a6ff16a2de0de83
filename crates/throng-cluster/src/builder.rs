//! Builds a [`Cluster`] and its [`Storage`], which refer to each other through the rollback detector.

use std::sync::Arc;

use throng_store::Store;

use crate::{
    address_check::{GetNodeId, ProbeAddress},
    clock::HybridClock,
    clock_sync::ReadClock,
    cluster::{Cluster, ClusterConfig},
    commit_log::{FlushPartition, TruncateLog},
    log_state::UnappliedRows,
    memory::MemoryLimiters,
    rollback::RollbackDetector,
    storage::{Storage, StoreProxy},
    tasks::Tasks,
};

register_requests!(Cluster { slot: [], node: [FlushPartition, GetNodeId, ProbeAddress, ReadClock, TruncateLog] });

/// The inputs of a [`Cluster`].
pub struct ClusterBuilder {
    /// The settings.
    pub config: ClusterConfig,
    /// The store that the node starts on.
    pub store: Arc<dyn Store>,
    /// The node's clock, which the cluster synchronizes.
    pub clock: Arc<HybridClock>,
    /// The limiters that rows and RPC frames are charged to.
    pub memory: MemoryLimiters,
    /// Runs the control loops.
    pub tasks: Tasks,
}

/// The result of [`ClusterBuilder::build`].
pub struct ClusterComponents<P> {
    /// It serves nothing until [`Cluster::start`].
    pub cluster: Arc<Cluster>,
    /// The handle for every read and write of the node.
    pub storage: Storage,
    /// The layer beneath `storage`.
    pub store_proxy: Arc<P>,
}

impl ClusterBuilder {
    /// Builds the cluster. Every call to the store passes through the proxy that `create_proxy` wraps it in.
    pub fn build<P: StoreProxy>(self, create_proxy: impl FnOnce(Arc<dyn Store>) -> P) -> ClusterComponents<P> {
        let Self { config, store, clock, memory, tasks } = self;
        let mut store_proxy = None;
        let cluster = Arc::new_cyclic(|cluster| {
            let proxy = store_proxy.insert(Arc::new(create_proxy(RollbackDetector::wrap(cluster.clone(), store))));
            let unapplied_rows = UnappliedRows::new(config.schema, config.max_unapplied_bytes);
            let storage = Storage::new(proxy.clone(), memory.responses.clone(), unapplied_rows);
            Cluster::new(config, clock, storage, memory, tasks)
        });
        cluster.register_handler(&cluster);
        let store_proxy = store_proxy.expect("`new_cyclic` has called its closure");
        ClusterComponents { storage: cluster.storage.clone(), cluster, store_proxy }
    }
}
