//! The reads and writes of the backfill and the verification. They are throttled, and retried until they succeed.

use std::{collections::BTreeMap, mem::replace, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use throng_patterns::{Backoff, Throttle};
use throng_store::{Key, Rows, Store, WriteBatch};

use crate::{
    dual_write::{DualWriter, create_backoff},
    progress::Progress,
    scan::{RangeScanner, TableRange},
};

pub(crate) const CONCURRENT_RANGES: usize = 4;
/// Per range, for the verification only. One backfilled page is already many writes, and more would delay live
/// requests.
pub(crate) const CONCURRENT_PAGES: usize = 4;
/// The partitions of one page that are read concurrently.
const CONCURRENT_LOOKUPS: usize = 16;
/// The throttle reduces concurrency when the latency of a page exceeds this, and is far above its minimum.
const LATENCY_THRESHOLD: Duration = Duration::from_millis(10);

/// Row values by key. A row that does not exist has no entry.
pub(crate) type RowValues = BTreeMap<Vec<u8>, Vec<u8>>;

pub(crate) struct ThrottledIo<'a> {
    pub dual_writer: &'a Arc<DualWriter>,
    /// Failures are reported in its `status.problem`.
    pub progress: &'a Mutex<Progress>,
    throttle: Throttle,
}

impl<'a> ThrottledIo<'a> {
    pub(crate) fn new(dual_writer: &'a Arc<DualWriter>, progress: &'a Mutex<Progress>) -> Self {
        Self { dual_writer, progress, throttle: Throttle::new(CONCURRENT_RANGES * CONCURRENT_PAGES, LATENCY_THRESHOLD) }
    }

    /// The non-empty pages of `range`.
    pub(crate) fn scan_pages(&self, store: &'a dyn Store, range: TableRange) -> impl Stream<Item = Rows> + Send {
        stream::unfold(RangeScanner::new(store, range), move |mut scanner| async move {
            let mut backoff = create_backoff();
            let mut failed_while_healthy = false;
            loop {
                match scanner.read_page().await {
                    Ok(page) => return page.map(|rows| (rows, scanner)),
                    Err(error) => self.wait_before_retry(&error, &mut backoff).await,
                }
                // A store that responds, but fails one page twice, probably times out on deleted partitions there.
                let is_healthy =
                    store.capabilities().partitioned && store.read_register(Progress::REGISTER).await.is_ok();
                if replace(&mut failed_while_healthy, is_healthy) && is_healthy {
                    scanner.split_current_range();
                }
            }
        })
    }

    /// Reads the rows at `keys`, in which the keys of one partition are adjacent. This call is not throttled.
    pub(crate) async fn get_rows(&self, store: &dyn Store, keys: &[Key]) -> RowValues {
        let partitions: Vec<_> = keys.chunk_by(|left, right| left.partition() == right.partition()).collect();
        let get_partition = |index: usize| {
            let keys = partitions[index];
            async move {
                let mut backoff = create_backoff();
                loop {
                    match store.get(keys.to_vec()).await {
                        Ok(rows) => return rows,
                        Err(error) => self.wait_before_retry(&error, &mut backoff).await,
                    }
                }
            }
        };
        let results: Vec<_> =
            stream::iter(0..partitions.len()).map(get_partition).buffer_unordered(CONCURRENT_LOOKUPS).collect().await;
        results.iter().flat_map(Rows::raw).map(|row| (row.key.to_vec(), row.value.to_vec())).collect()
    }

    pub(crate) async fn write_to_target(&self, batch: WriteBatch, timestamp: u64) {
        let write = async {
            if !matches!(self.dual_writer.spawn_write(Arc::new(batch), timestamp).await, Ok(Some(()))) {
                // The move was aborted, and its coordinator is about to be dropped.
                std::future::pending().await
            }
        };
        self.run_throttled(write).await;
    }

    pub(crate) async fn run_throttled<T>(&self, operation: impl Future<Output = T>) -> T {
        let permit = self.throttle.admit().await;
        let output = operation.await;
        permit.record_success();
        self.progress.lock().status.problem = None;
        output
    }

    async fn wait_before_retry(&self, error: &throng_store::Error, backoff: &mut Backoff) {
        self.progress.lock().status.problem = Some(format!("a read failed, and will be retried: {error}"));
        backoff.wait().await;
    }
}
