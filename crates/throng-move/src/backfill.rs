//! Copies every row of the source to the target, at a timestamp below every live write.

use futures_util::{StreamExt, stream};
use throng_store::{Rows, Schema, WriteBatch};

use crate::{
    scan::{TableRange, list_table_ranges},
    throttled_io::{CONCURRENT_RANGES, ThrottledIo},
};

/// The timestamp of copied rows. Any live write or delete wins over it.
const BACKFILL_TIMESTAMP: u64 = 1;
/// The progress estimate assumes that the largest table is this many times the size of any other.
const LARGEST_TABLE_WEIGHT: f64 = 20.0;

/// Copies the ranges from `Progress::ranges_copied` onward.
pub(crate) async fn run_backfill(io: &ThrottledIo<'_>, schema: &Schema, largest_table: &str) {
    let source = &*io.dual_writer.source;
    let ranges = list_table_ranges(schema, source);
    let first_index = io.progress.lock().ranges_copied;
    // An unpartitioned store has one range per table, which is too coarse for progress, and its rows are cheap to
    // count.
    let mut total_rows = 0;
    if !source.capabilities().partitioned {
        for &range in &ranges {
            total_rows += io.scan_pages(source, range).fold(0, async |sum, rows| sum + rows.len()).await;
        }
    }

    let copy_page = |rows: Rows| async move {
        let mut batch = WriteBatch::default();
        rows.raw().for_each(|row| batch.put_raw(row));
        io.write_to_target(batch, BACKFILL_TIMESTAMP).await;
        let status = &mut io.progress.lock().status;
        status.rows_copied += rows.len() as u64;
        if total_rows > 0 {
            status.fraction = (status.rows_copied as f64 / total_rows as f64).min(1.0);
        }
    };
    let copy_range = |index: usize| io.scan_pages(source, ranges[index]).for_each(copy_page);
    let mut completed = stream::iter(first_index..ranges.len()).map(copy_range).buffered(CONCURRENT_RANGES).boxed();
    while completed.next().await.is_some() {
        let mut progress = io.progress.lock();
        progress.ranges_copied += 1;
        if total_rows == 0 {
            progress.status.fraction = estimate_fraction(&ranges, progress.ranges_copied, largest_table);
        }
    }
}

/// The estimated fraction of all rows that is in the first `range_count` of `ranges`.
fn estimate_fraction(ranges: &[TableRange], range_count: usize, largest_table: &str) -> f64 {
    let get_weight = |range: &TableRange| if range.table.name == largest_table { LARGEST_TABLE_WEIGHT } else { 1.0 };
    ranges.iter().take(range_count).map(get_weight).sum::<f64>() / ranges.iter().map(get_weight).sum::<f64>()
}
