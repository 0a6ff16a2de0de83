//! Detects a rollback of any register but a lease register. Those can be removed, so their readers check them.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use throng_store::{
    Capabilities, Error, Key, RangeQuery, Register, Result, Rows, ScanPage, Store, TableScan, WriteBatch,
};

use crate::{
    cluster::Cluster,
    fencing::{FencingCause, fence_node, is_rollback},
    lease::parse_node_id,
    slot_map::NodeId,
};

impl Cluster {
    /// Wraps another `store` that this node uses, so that its rollback is reported to `StoreProxy::on_rollback`, or
    /// fences this node if `store` has become the active store.
    pub fn detect_rollbacks(self: &Arc<Self>, store: Arc<dyn Store>) -> Arc<dyn Store> {
        RollbackDetector::wrap(Arc::downgrade(self), store)
    }
}

/// Wraps a multi-process store, and compares each register that it reads with the latest observed state.
pub(crate) struct RollbackDetector {
    inner: Arc<dyn Store>,
    cluster: Weak<Cluster>,
    latest: Mutex<HashMap<String, Observation>>,
}

/// It applies only while the node has `node_id`, so that one rollback fences a node once.
struct Observation {
    node_id: NodeId,
    register: Register,
}

impl RollbackDetector {
    /// Returns `store` unchanged if it is single-process: such a store cannot roll back while it is open.
    pub(crate) fn wrap(cluster: Weak<Cluster>, store: Arc<dyn Store>) -> Arc<dyn Store> {
        if store.capabilities().multi_process {
            Arc::new(Self { inner: store, cluster, latest: Mutex::default() })
        } else {
            store
        }
    }

    /// The node's id, if the register `name` is tracked.
    fn get_tracking_id(&self, name: &str) -> Option<NodeId> {
        self.cluster.upgrade().filter(|_| parse_node_id(name).is_none()).map(|cluster| cluster.node_id())
    }

    fn get_latest(&self, name: &str, node_id: NodeId) -> Option<Register> {
        self.latest.lock().get(name).filter(|latest| latest.node_id == node_id).map(|latest| latest.register.clone())
    }

    fn record_state(&self, name: &str, node_id: NodeId, register: Register) {
        let mut latest = self.latest.lock();
        if latest.get(name).is_none_or(|latest| latest.node_id != node_id || latest.register.version < register.version)
        {
            latest.insert(name.into(), Observation { node_id, register });
        }
    }

    fn handle_rollback(&self, node_id: NodeId) {
        self.latest.lock().clear();
        let Some(cluster) = self.cluster.upgrade() else { return };
        if std::ptr::addr_eq(Arc::as_ptr(&cluster.storage.proxy().active_store()), self) {
            fence_node(&cluster, node_id, FencingCause::Rollback);
        } else {
            // No cache holds data of an inactive store, so only the proxy is affected.
            cluster.storage.proxy().on_rollback();
        }
    }
}

#[async_trait]
impl Store for RollbackDetector {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn read(&self, query: RangeQuery) -> Result<Rows> {
        self.inner.read(query).await
    }

    async fn get(&self, keys: Vec<Key>) -> Result<Rows> {
        self.inner.get(keys).await
    }

    async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        self.inner.scan(scan).await
    }

    async fn write(&self, batch: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        self.inner.write(batch, timestamp).await
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        let Some(node_id) = self.get_tracking_id(name) else { return self.inner.read_register(name).await };
        // Captured before the read, which need not see a swap that completes while it runs.
        let previous = self.get_latest(name, node_id);
        let current = self.inner.read_register(name).await?;
        if let Some(previous) = previous.filter(|previous| is_rollback(previous, &current)) {
            self.handle_rollback(node_id);
            return Err(Error::Unavailable(format!(
                "register `{name}` was rolled back from version {}",
                previous.version
            )));
        }
        self.record_state(name, node_id, current.clone());
        Ok(current)
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        let node_id = self.get_tracking_id(name);
        let is_applied = self.inner.compare_and_swap(name, expected, value).await?;
        if let Some(node_id) = node_id.filter(|_| is_applied) {
            self.record_state(name, node_id, expected.next(value.into()));
        }
        Ok(is_applied)
    }

    async fn list_registers(&self, limit: usize) -> Result<Vec<(String, Register)>> {
        self.inner.list_registers(limit).await
    }

    async fn remove_register(&self, name: &str, expected: &Register) -> Result<bool> {
        self.inner.remove_register(name, expected).await
    }

    async fn read_format_version(&self) -> Result<u32> {
        self.inner.read_format_version().await
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        self.inner.raise_format_version(version).await
    }

    async fn read_clock(&self) -> Result<Option<i64>> {
        self.inner.read_clock().await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
