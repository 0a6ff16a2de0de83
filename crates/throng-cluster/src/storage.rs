//! A node's handle to its store. It counts calls, charges rows to the memory budget, and converts errors to API errors.
//!
//! A read of a partition first waits until the rows that this node has committed to it are applied. A scan does not.

use std::{
    ops::Bound::Excluded,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use throng_model::{Code, Error, Result};
use throng_patterns::RunError;
use throng_store::{
    Capabilities, Counters, DiskUsage, InstrumentedStore, Key, RangeQuery, Register, Row, Rows, ScanStart, Store,
    Table, TableScan, WriteBatch,
};
use tokio::{
    sync::{Semaphore, SetOnce},
    time::timeout,
};

use crate::{
    log_state::{UnappliedRows, run_applier},
    memory::{MemoryLimiter, Reserved},
    register::{Versioned, encode_register},
    tasks::Tasks,
};

/// Rows are charged only once they have arrived, so one call to the store returns at most this many, and stops after
/// the row that brings their values to `CHUNK_BYTES`.
const CHUNK_ROWS: usize = 4096;
const CHUNK_BYTES: usize = 256 << 10;
/// An embedded store runs one read of large rows at a time for this many bytes of the limiter's capacity.
const CAPACITY_PER_LARGE_READ: usize = 2 << 20;
const APPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// A store that delegates to another, which it can replace while the node runs.
pub trait StoreProxy: Store {
    /// The store that it delegates to now.
    fn active_store(&self) -> Arc<dyn Store>;

    /// How many times the active store has been replaced.
    fn switch_count(&self) -> u64;

    /// Called when a store that this node uses has lost acknowledged writes.
    fn on_rollback(&self);
}

/// A node's handle to its store. Clones share it.
#[derive(Clone)]
pub struct Storage(Arc<StorageState>);

struct StorageState {
    /// Wraps `proxy`.
    store: Arc<InstrumentedStore>,
    unapplied_rows: Arc<UnappliedRows>,
    resent_write_count: Arc<AtomicU64>,
    proxy: Arc<dyn StoreProxy>,
    limiter: MemoryLimiter,
    /// Bounds the rows that have been read and are not charged yet.
    large_read_permits: Semaphore,
    fatal_error: SetOnce<Error>,
}

impl Storage {
    pub(crate) fn new(proxy: Arc<dyn StoreProxy>, limiter: MemoryLimiter, unapplied_rows: UnappliedRows) -> Self {
        Self(Arc::new(StorageState {
            store: Arc::new(InstrumentedStore::new(proxy.clone())),
            unapplied_rows: Arc::new(unapplied_rows),
            resent_write_count: Arc::default(),
            proxy,
            large_read_permits: Semaphore::new(limiter.capacity() / CAPACITY_PER_LARGE_READ),
            limiter,
            fatal_error: SetOnce::new(),
        }))
    }

    /// The store, without memory accounting or error conversion.
    pub(crate) fn store(&self) -> &dyn Store {
        &*self.0.store
    }

    pub(crate) fn unapplied_rows(&self) -> &UnappliedRows {
        &self.0.unapplied_rows
    }

    pub(crate) fn spawn_applier(&self, tasks: &Tasks) {
        let StorageState { store, unapplied_rows, resent_write_count, .. } = &*self.0;
        let applier = run_applier(unapplied_rows.clone(), store.clone(), resent_write_count.clone(), tasks.clone());
        tasks.spawn_background(applier);
    }

    /// The memory of the rows that are committed and not yet applied.
    pub fn unapplied_bytes(&self) -> usize {
        self.0.unapplied_rows.bytes()
    }

    /// How many times a write has waited for a retry.
    pub fn resent_write_count(&self) -> u64 {
        self.0.resent_write_count.load(Relaxed)
    }

    pub(crate) fn count_resent_write(&self) {
        self.0.resent_write_count.fetch_add(1, Relaxed);
    }

    /// Waits until the rows that this node has committed to the encoded `partition` are applied.
    pub(crate) async fn wait_for_partition(&self, partition: &[u8]) -> Result<()> {
        let Some(applied) = self.0.unapplied_rows.flush_partition(partition) else { return Ok(()) };
        Box::pin(timeout(APPLY_TIMEOUT, applied.cancelled())).await.map_err(|_| {
            let detail = format!("the store has not accepted an earlier write to these rows within {APPLY_TIMEOUT:?}");
            Error::new(Code::Unavailable, detail)
        })
    }

    pub(crate) fn proxy(&self) -> &dyn StoreProxy {
        &*self.0.proxy
    }

    /// The capabilities of the active store. A store migration can change them.
    pub fn capabilities(&self) -> Capabilities {
        self.store().capabilities()
    }

    /// The calls to the store so far.
    pub fn counters(&self) -> Counters {
        self.0.store.counters()
    }

    /// The disk usage of the active store, if it has a local disk.
    pub fn disk_usage(&self) -> Option<DiskUsage> {
        self.store().disk_usage()
    }

    /// Reads `query`. A caller whose rows can have large values must set its `max_bytes`.
    pub async fn read(&self, mut query: RangeQuery) -> Result<Reserved<Rows>> {
        self.wait_for_partition(query.within.partition()).await?;
        let mut rows = Rows::default();
        let mut reservation = self.0.limiter.reserve_unchecked(0);
        loop {
            let limit = (query.limit - rows.len()).min(CHUNK_ROWS);
            let max_bytes = match query.max_bytes {
                usize::MAX => usize::MAX,
                max_bytes => (max_bytes - rows.value_bytes()).min(CHUNK_BYTES),
            };
            let chunk_query = query.clone().limit(limit).max_bytes(max_bytes);
            // Reads of a stalled partition would hold the permits of a partitioned store.
            let needs_permit = max_bytes != usize::MAX && !self.capabilities().partitioned;
            let _permit = if needs_permit { self.0.large_read_permits.acquire().await.ok() } else { None };
            let chunk = self.store().read(chunk_query).await.map_err(|error| self.record_error(error))?;
            reservation.grow(count_row_bytes(&chunk))?;
            let has_more = chunk.len() >= limit || chunk.value_bytes() >= max_bytes;
            if rows.is_empty() {
                rows = chunk;
            } else {
                rows.extend_from(&chunk, 0..chunk.len());
            }
            let Some(last_row) = rows.raw().next_back().filter(|_| has_more && !query.is_filled_by(&rows)) else {
                return Ok(Reserved::new(rows, reservation));
            };
            let bound = Excluded(Key::from_row_key(query.within.table(), last_row.key));
            query = if query.reverse { query.to(bound) } else { query.from(bound) };
        }
    }

    /// Reads the rows at `keys`, which are in one partition. A caller whose rows can be large passes few keys.
    pub async fn get(&self, keys: Vec<Key>) -> Result<Reserved<Rows>> {
        let Some(first_key) = keys.first() else { return Ok(Reserved::transient(Rows::default())) };
        self.wait_for_partition(first_key.partition()).await?;
        self.reserve_rows(self.store().get(keys).await)
    }

    /// Reads up to `limit` rows of `table`, which has one row per partition, starting after the partition `after`.
    pub async fn scan(&self, table: &'static Table, after: Option<Key>, limit: usize) -> Result<Reserved<Rows>> {
        let scan = TableScan::new(table, ScanStart::AfterPartition(after)).limit(limit);
        self.reserve_rows(self.store().scan_to_limit(scan).await)
    }

    fn reserve_rows(&self, rows: throng_store::Result<Rows>) -> Result<Reserved<Rows>> {
        let rows = rows.map_err(|error| self.record_error(error))?;
        let reservation = self.0.limiter.reserve(count_row_bytes(&rows))?;
        Ok(Reserved::new(rows, reservation))
    }

    /// Sends `batch` once, without a lease check. After an error, any part of it may have been applied.
    pub async fn write_once(&self, batch: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        self.store().write(batch, timestamp).await.map_err(|error| self.record_error(error))
    }

    pub(crate) async fn read_raw_register(&self, name: &str) -> Result<Register> {
        self.store().read_register(name).await.map_err(|error| self.record_error(error))
    }

    pub(crate) async fn read_register<T: DeserializeOwned + Default>(&self, name: &str) -> Result<Versioned<T>> {
        Versioned::decode(name, self.read_raw_register(name).await?)
    }

    /// Replaces `expected` with `value`. Returns the new state, or `None` if the register differs from `expected`.
    pub(crate) async fn compare_and_swap(
        &self,
        name: &str,
        expected: &Register,
        value: &impl Serialize,
    ) -> Result<Option<Register>> {
        let value = encode_register(value);
        let result = self.store().compare_and_swap(name, expected, &value).await;
        Ok(result.map_err(|error| self.record_error(error))?.then(|| expected.next(value)))
    }

    /// Converts `error`, and records it as the fatal error if the store has stopped.
    pub(crate) fn record_error(&self, error: throng_store::Error) -> Error {
        let is_fatal = matches!(error, throng_store::Error::Stopped(_));
        let error = convert_store_error(error);
        if is_fatal {
            self.set_fatal_error(error.clone());
        }
        error
    }

    /// Records that the store is permanently unusable. Only the first `error` is kept.
    pub fn set_fatal_error(&self, error: Error) {
        _ = self.0.fatal_error.set(error);
    }

    /// Why the store is permanently unusable, if it is.
    pub fn fatal_error(&self) -> Option<&Error> {
        self.0.fatal_error.get()
    }

    /// Waits until the store is permanently unusable, and returns the cause.
    pub async fn wait_for_fatal_error(&self) -> Error {
        self.0.fatal_error.wait().await.clone()
    }

    /// Completes the accepted writes, and closes the store.
    pub async fn close(&self) {
        self.store().close().await;
    }
}

fn count_row_bytes(rows: &Rows) -> usize {
    rows.raw().map(|row| row.key.len() + row.value.len() + size_of::<u64>()).sum()
}

/// Converts a store `error` to an API error.
pub fn convert_store_error(error: throng_store::Error) -> Error {
    let code = match error {
        throng_store::Error::Unavailable(_) | throng_store::Error::Rejected(_) | throng_store::Error::Stopped(_) => {
            Code::Unavailable
        }
        throng_store::Error::DiskFull => Code::StorageFull,
        throng_store::Error::Corruption(_) => Code::Internal,
    };
    Error::new(code, error.to_string())
}

/// Decodes all of `rows`.
pub fn decode_rows<'a, R: Row<'a>>(rows: &'a Rows) -> Result<Vec<R>> {
    rows.decode().map_err(convert_store_error)
}

/// Decodes the first of `rows`, if there is one.
pub fn decode_first_row<'a, R: Row<'a>>(rows: &'a Rows) -> Result<Option<R>> {
    rows.first().map_err(convert_store_error)
}

/// Converts the `result` of a coalesced read. A panic becomes an `internal` error.
pub fn flatten_run_error<T>(result: Result<T, RunError<Error>>) -> Result<T> {
    result.map_err(|error| match error {
        RunError::Failed(error) => error,
        RunError::Panicked => Error::new(Code::Internal, error.to_string()),
    })
}
