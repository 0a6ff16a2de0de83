//! A store that records a node's writes, and interrupts the node at one of them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use throng_store::{
    Capabilities, Error, Key, RangeQuery, RawRow, Register, Result, Rows, ScanPage, ScanStart, Store, TableScan,
    WriteBatch,
};
use tokio_util::sync::CancellationToken;

/// What happens at a write, a compare-and-swap or a raise of the format version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interruption {
    /// It takes effect, and returns an error.
    LostResponse,
    /// It and all later ones wait for `resumed`. A test that never cancels that has killed the node.
    Suspension,
    /// A suspension after every second row of a write has been applied.
    PartialWrite,
}

pub(super) struct InterruptingStore {
    inner: Arc<dyn Store>,
    interruption: Option<(usize, Interruption)>,
    call_count: AtomicUsize,
    pub interrupted: CancellationToken,
    pub resumed: CancellationToken,
    /// Each batch that was sent, with its timestamp.
    pub writes: Mutex<Vec<(Arc<WriteBatch>, u64)>>,
    /// A scan of a wider token range fails, as one that crosses too many tombstones does.
    pub max_scan_width: u128,
}

impl InterruptingStore {
    /// `interruption` has the index of the call to interrupt.
    pub(super) fn new(inner: Arc<dyn Store>, interruption: Option<(usize, Interruption)>) -> Self {
        let (call_count, interrupted, resumed, writes) = Default::default();
        Self { inner, interruption, call_count, interrupted, resumed, writes, max_scan_width: u128::MAX }
    }

    /// Whether any write has put the row at `key`.
    pub(super) fn has_put_row(&self, key: &Key) -> bool {
        let writes = self.writes.lock();
        let mut mutations = writes.iter().flat_map(|(batch, _)| batch.changes());
        mutations.any(|mutation| mutation.key == key.as_bytes() && mutation.value.is_some())
    }

    async fn run_mutating_call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let call_index = self.call_count.fetch_add(1, SeqCst);
        match self.interruption {
            Some((index, Interruption::LostResponse)) if call_index == index => {
                self.interrupted.cancel();
                call.await.and(Err(Error::Unavailable("the response was lost".into())))
            }
            Some((index, Interruption::Suspension | Interruption::PartialWrite)) if call_index >= index => {
                self.interrupted.cancel();
                self.resumed.cancelled().await;
                call.await
            }
            _ => call.await,
        }
    }
}

#[async_trait]
impl Store for InterruptingStore {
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
        if matches!(scan.start, ScanStart::Tokens(tokens) if tokens.width() > self.max_scan_width) {
            return Err(Error::Unavailable("the scan crossed too many tombstones".into()));
        }
        self.inner.scan(scan).await
    }

    async fn write(&self, batch: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        self.writes.lock().push((batch.clone(), timestamp));
        if self.interruption == Some((self.call_count.load(SeqCst), Interruption::PartialWrite)) {
            let mut subset = WriteBatch::default();
            for mutation in batch.changes().step_by(2) {
                match mutation.value {
                    Some(value) => subset.put_raw(RawRow { key: mutation.key, value }),
                    None => subset.delete_raw(mutation.key),
                }
            }
            self.inner.write(Arc::new(subset), timestamp).await?;
        }
        self.run_mutating_call(self.inner.write(batch, timestamp)).await
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        self.inner.read_register(name).await
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        self.run_mutating_call(self.inner.compare_and_swap(name, expected, value)).await
    }

    async fn read_format_version(&self) -> Result<u32> {
        self.inner.read_format_version().await
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        self.run_mutating_call(self.inner.raise_format_version(version)).await
    }
}
