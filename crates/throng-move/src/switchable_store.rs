//! The store that a node uses. A move can add dual writes to it, pause it and replace its back end.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use async_trait::async_trait;
use parking_lot::Mutex;
use throng_cluster::StoreProxy;
use throng_store::{
    Capabilities, DiskUsage, Error, Key, RangeQuery, Register, Result, Rows, ScanPage, Store, TableScan, WriteBatch,
};
use tokio_util::sync::CancellationToken;

use crate::dual_write::{DualWriter, SampledRead};

/// A proxy that delegates to the source of a move until the cutover, and to its target afterwards.
pub struct SwitchableStore {
    /// A call holds its back end until it completes, so the reference counts show which calls are in flight.
    backend: ArcSwap<ActiveBackend>,
    previous_backends: Mutex<Vec<Weak<ActiveBackend>>>,
    switch_count: AtomicU64,
}

pub(crate) struct ActiveBackend {
    store: Arc<dyn Store>,
    dual_writer: Option<Arc<DualWriter>>,
    /// Row reads and writes wait until this is cancelled, and then use the next back end.
    pause: Option<CancellationToken>,
}

impl ActiveBackend {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, dual_writer: None, pause: None }
    }

    /// The source of `dual_writer`, with its writes replicated to the target.
    pub(crate) fn with_dual_writes(dual_writer: &Arc<DualWriter>) -> Self {
        Self { store: dual_writer.source.clone(), dual_writer: Some(dual_writer.clone()), pause: None }
    }

    pub(crate) fn into_paused(self) -> Self {
        Self { pause: Some(CancellationToken::new()), ..self }
    }
}

struct AcquiredBackend {
    backend: Arc<ActiveBackend>,
    was_paused: bool,
}

impl SwitchableStore {
    /// Creates a proxy for `store`.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            backend: ArcSwap::from_pointee(ActiveBackend::new(store)),
            previous_backends: Mutex::default(),
            switch_count: 0.into(),
        }
    }

    pub(crate) fn dual_writer(&self) -> Option<Arc<DualWriter>> {
        self.backend.load().dual_writer.clone()
    }

    /// Sends new calls to `backend`, and ends the pause of the previous one.
    pub(crate) fn set_backend(&self, backend: ActiveBackend) {
        let mut previous_backends = self.previous_backends.lock();
        self.switch_count.fetch_add(u64::from(!Arc::ptr_eq(&backend.store, &self.active_store())), SeqCst);
        let previous = self.backend.swap(Arc::new(backend));
        previous_backends.retain(|backend| backend.strong_count() > 0);
        previous_backends.push(Arc::downgrade(&previous));
        previous.pause.iter().for_each(CancellationToken::cancel);
    }

    /// Waits until every call to a previous back end has completed.
    pub(crate) async fn wait_for_previous_calls(&self) {
        while self.previous_backends.lock().iter().any(|backend| backend.strong_count() > 0) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Waits for a back end that is not paused.
    async fn acquire_backend(&self) -> AcquiredBackend {
        let mut was_paused = false;
        loop {
            let backend = self.backend.load_full();
            let Some(pause) = backend.pause.clone() else { return AcquiredBackend { backend, was_paused } };
            drop(backend);
            Box::pin(pause.cancelled_owned()).await;
            was_paused = true;
        }
    }
}

impl StoreProxy for SwitchableStore {
    fn active_store(&self) -> Arc<dyn Store> {
        self.backend.load().store.clone()
    }

    fn switch_count(&self) -> u64 {
        self.switch_count.load(SeqCst)
    }

    /// A new verification attempt repairs the rows that either store has lost.
    fn on_rollback(&self) {
        self.dual_writer().iter().for_each(|writer| writer.invalidate_attempt("a store was rolled back"));
    }
}

#[async_trait]
impl Store for SwitchableStore {
    fn capabilities(&self) -> Capabilities {
        self.backend.load().store.capabilities()
    }

    async fn read(&self, query: RangeQuery) -> Result<Rows> {
        let backend = self.acquire_backend().await.backend;
        backend.dual_writer.iter().for_each(|writer| writer.sample_read(|| SampledRead::Range(query.clone())));
        backend.store.read(query).await
    }

    async fn get(&self, keys: Vec<Key>) -> Result<Rows> {
        let backend = self.acquire_backend().await.backend;
        backend.dual_writer.iter().for_each(|writer| writer.sample_read(|| SampledRead::Keys(keys.clone())));
        backend.store.get(keys).await
    }

    async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        let backend = self.acquire_backend().await.backend;
        backend.store.scan(scan).await
    }

    async fn write(&self, batch: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        let AcquiredBackend { backend, was_paused } = self.acquire_backend().await;
        if was_paused {
            // The caller rechecks its lease and the store's capabilities, and then resends `batch`.
            return Err(Error::Unavailable("writes were paused for a move".into()));
        }
        let Some(dual_writer) = &backend.dual_writer else { return backend.store.write(batch, timestamp).await };
        backend.store.write(batch.clone(), timestamp).await?;
        dual_writer.replicate_write(batch, timestamp);
        Ok(())
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        self.active_store().read_register(name).await
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        self.active_store().compare_and_swap(name, expected, value).await
    }

    async fn list_registers(&self, limit: usize) -> Result<Vec<(String, Register)>> {
        self.active_store().list_registers(limit).await
    }

    async fn remove_register(&self, name: &str, expected: &Register) -> Result<bool> {
        self.active_store().remove_register(name, expected).await
    }

    async fn read_format_version(&self) -> Result<u32> {
        self.active_store().read_format_version().await
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        self.active_store().raise_format_version(version).await
    }

    async fn read_clock(&self) -> Result<Option<i64>> {
        self.active_store().read_clock().await
    }

    fn disk_usage(&self) -> Option<DiskUsage> {
        self.active_store().disk_usage()
    }

    async fn close(&self) {
        self.active_store().close().await;
    }
}
