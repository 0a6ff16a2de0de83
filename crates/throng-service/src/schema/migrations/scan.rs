//! Passes the rows of a step's table to the step, and stores the position after each page.

use futures_util::future::try_join_all;
use throng_cluster::convert_store_error;
use throng_model::Result;
use throng_store::{Error as StoreError, Rows, ScanPage, ScanStart, Store, Table, TableScan, TokenRange};

use super::{
    lock::MigrationLock,
    progress::{PendingRange, Progress},
    retry::BACKOFF,
    step::{Step, StepContext},
};

/// The initial number of ranges on a partitioned store.
const RANGE_COUNT: u32 = 16;
const CONCURRENT_RANGES: usize = 4;
/// A range is split after this many consecutive failures, because a page may cross too many tombstones.
const MAX_ATTEMPTS: u32 = 4;

/// Runs or resumes `step`, the current step of `progress`. Returns the progress at the start of the next step.
pub(super) async fn run_step(
    store: &dyn Store,
    lock: &MigrationLock,
    step: &dyn Step,
    progress: Progress,
) -> Result<Progress> {
    let context = StepContext { store, lock, start_timestamp: progress.timestamp };
    let mut pending_ranges = progress.pending_ranges;
    if pending_ranges.is_empty() {
        let range_count = if store.capabilities().partitioned { RANGE_COUNT } else { 1 };
        pending_ranges.extend(TokenRange::RING.split(range_count).map(PendingRange::new));
        lock.update_progress(|progress| progress.pending_ranges.clone_from(&pending_ranges)).await?;
    }
    loop {
        let ranges = pending_ranges.split_off(pending_ranges.len().saturating_sub(CONCURRENT_RANGES));
        let mut rows = Rows::default();
        for page in try_join_all(ranges.into_iter().map(|range| read_page(store, step.table(), range))).await? {
            rows.extend_from(&page.rows, 0..page.rows.len());
            pending_ranges.extend(page.remainder);
        }
        step.migrate_rows(&context, &rows).await?;
        let update = lock.update_progress(|progress| {
            progress.pending_ranges.clone_from(&pending_ranges);
            progress.row_count += rows.len() as u64;
            if pending_ranges.is_empty() {
                progress.step_index += 1;
                progress.row_count = 0;
            }
        });
        let progress = update.await?;
        if pending_ranges.is_empty() {
            return Ok(progress);
        }
    }
}

struct Page {
    rows: Rows,
    /// What remains of the range that was read.
    remainder: Vec<PendingRange>,
}

async fn read_page(store: &dyn Store, table: &'static Table, range: PendingRange) -> Result<Page> {
    let PendingRange { tokens, position } = range;
    let scan = TableScan { position, ..TableScan::new(table, ScanStart::Tokens(tokens)) };
    let can_split = store.capabilities().partitioned && tokens.width() > 1;
    let mut backoff = BACKOFF;
    let mut attempt_count = 0;
    loop {
        attempt_count += 1;
        let error = match store.scan(scan.clone()).await {
            Ok(ScanPage { rows, rest }) => {
                let remainder = rest.map(|scan| PendingRange { tokens, position: scan.position });
                return Ok(Page { rows, remainder: Vec::from_iter(remainder) });
            }
            Err(error) => error,
        };
        let is_transient = matches!(error, StoreError::Unavailable(_));
        tracing::warn!(%error, table = table.name, %tokens, "a scan of the format migration failed");
        if is_transient && can_split && attempt_count == MAX_ATTEMPTS {
            return Ok(Page { rows: Rows::default(), remainder: tokens.split(2).map(PendingRange::new).collect() });
        }
        if !is_transient || !backoff.wait().await {
            return Err(convert_store_error(error).at(format_args!("table `{}`, {tokens}", table.name)));
        }
    }
}
