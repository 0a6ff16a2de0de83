//! Counting the calls to a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;

use crate::{Capabilities, DiskUsage, Key, RangeQuery, Register, Result, Rows, ScanPage, Store, TableScan, WriteBatch};

/// A store that counts the calls to another.
pub struct InstrumentedStore {
    inner: Arc<dyn Store>,
    reads: AtomicU64,
    rows_read: AtomicU64,
    writes: AtomicU64,
    rows_written: AtomicU64,
    register_calls: AtomicU64,
    errors: AtomicU64,
}

/// The calls to an [`InstrumentedStore`] since it was created. A call is counted when it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Calls of `read`, `get` and `scan`.
    pub reads: u64,
    /// Rows that those calls returned.
    pub rows_read: u64,
    /// Calls of `write`.
    pub writes: u64,
    /// Rows put or deleted by the writes that succeeded.
    pub rows_written: u64,
    /// Register, format version and clock calls, which also occur in an idle cluster.
    pub register_calls: u64,
    /// Calls of any kind that failed.
    pub errors: u64,
}

impl InstrumentedStore {
    /// Counts the calls to `inner`.
    pub fn new(inner: Arc<dyn Store>) -> Self {
        let [reads, rows_read, writes, rows_written, register_calls, errors] = Default::default();
        Self { inner, reads, rows_read, writes, rows_written, register_calls, errors }
    }

    /// The counts so far.
    pub fn counters(&self) -> Counters {
        Counters {
            reads: self.reads.load(Relaxed),
            rows_read: self.rows_read.load(Relaxed),
            writes: self.writes.load(Relaxed),
            rows_written: self.rows_written.load(Relaxed),
            register_calls: self.register_calls.load(Relaxed),
            errors: self.errors.load(Relaxed),
        }
    }

    fn count_rows_read(&self, rows: &Rows) {
        self.rows_read.fetch_add(rows.len() as u64, Relaxed);
    }

    async fn count_call<T>(&self, calls: &AtomicU64, call: impl Future<Output = Result<T>>) -> Result<T> {
        calls.fetch_add(1, Relaxed);
        call.await.inspect_err(|_| {
            self.errors.fetch_add(1, Relaxed);
        })
    }
}

#[async_trait]
impl Store for InstrumentedStore {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn read(&self, query: RangeQuery) -> Result<Rows> {
        self.count_call(&self.reads, self.inner.read(query)).await.inspect(|rows| self.count_rows_read(rows))
    }

    async fn get(&self, keys: Vec<Key>) -> Result<Rows> {
        self.count_call(&self.reads, self.inner.get(keys)).await.inspect(|rows| self.count_rows_read(rows))
    }

    async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        self.count_call(&self.reads, self.inner.scan(scan)).await.inspect(|page| self.count_rows_read(&page.rows))
    }

    async fn write(&self, write: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        let row_count = write.changes().count() as u64;
        self.count_call(&self.writes, self.inner.write(write, timestamp)).await?;
        self.rows_written.fetch_add(row_count, Relaxed);
        Ok(())
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        self.count_call(&self.register_calls, self.inner.read_register(name)).await
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        self.count_call(&self.register_calls, self.inner.compare_and_swap(name, expected, value)).await
    }

    async fn list_registers(&self, limit: usize) -> Result<Vec<(String, Register)>> {
        self.count_call(&self.register_calls, self.inner.list_registers(limit)).await
    }

    async fn remove_register(&self, name: &str, expected: &Register) -> Result<bool> {
        self.count_call(&self.register_calls, self.inner.remove_register(name, expected)).await
    }

    async fn read_format_version(&self) -> Result<u32> {
        self.count_call(&self.register_calls, self.inner.read_format_version()).await
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        self.count_call(&self.register_calls, self.inner.raise_format_version(version)).await
    }

    async fn read_clock(&self) -> Result<Option<i64>> {
        self.count_call(&self.register_calls, self.inner.read_clock()).await
    }

    fn disk_usage(&self) -> Option<DiskUsage> {
        self.inner.disk_usage()
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
