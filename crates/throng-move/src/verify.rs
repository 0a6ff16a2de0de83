//! Compares the source with the target, by rows and by sampled reads, and repairs the target.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt, future::try_join_all, stream};
use throng_cluster::convert_store_error;
use throng_model::Result;
use throng_store::{Key, RawRow, Rows, Schema, Store, Table, WriteBatch};
use tokio::time::sleep;

use crate::{
    dual_write::{DualWriter, SampledRead, create_backoff},
    error::{new_conflict_error, new_invalidated_error},
    scan::list_table_ranges,
    throttled_io::{CONCURRENT_PAGES, CONCURRENT_RANGES, ThrottledIo},
};

/// A difference that lasts longer than this is not attributed to a dual write in flight.
const MAX_REPLICATION_LAG: Duration = Duration::from_secs(2);
const READ_COMPARISON_ATTEMPTS: u32 = 8;

/// Looks up each store's rows in the other store, and repairs the target at `timestamp_floor` wherever they differ.
pub(crate) async fn compare_stores(io: &ThrottledIo<'_>, schema: &Schema, timestamp_floor: u64) -> Result<()> {
    let source = &*io.dual_writer.source;
    let target = &*io.dual_writer.target;
    for (scanned_store, other_store) in [(source, target), (target, source)] {
        let ranges = list_table_ranges(schema, scanned_store);
        let compare_range = |index: usize| {
            let range = ranges[index];
            let compare = move |rows| compare_page(io, range.table, rows, other_store, timestamp_floor);
            io.scan_pages(scanned_store, range).map(Ok).try_for_each_concurrent(CONCURRENT_PAGES, compare)
        };
        stream::iter(0..ranges.len()).map(Ok).try_for_each_concurrent(CONCURRENT_RANGES, compare_range).boxed().await?;
    }
    Ok(())
}

async fn compare_page(
    io: &ThrottledIo<'_>,
    table: &'static Table,
    rows: Rows,
    other_store: &dyn Store,
    timestamp_floor: u64,
) -> Result<()> {
    let mut keys: Vec<_> = rows.raw().map(|row| Key::from_row_key(table, row.key)).collect();
    let other_values = io.run_throttled(io.get_rows(other_store, &keys)).await;
    let mut values = rows.raw().map(|row| row.value);
    keys.retain(|key| other_values.get(key.as_bytes()).map(Vec::as_slice) != values.next());
    if !keys.is_empty() {
        repair_rows(io, keys, timestamp_floor).await?;
    }
    let status = &mut io.progress.lock().status;
    status.rows_compared += rows.len() as u64;
    status.fraction = (status.rows_compared as f64 / (2 * status.rows_copied).max(1) as f64).min(1.0);
    Ok(())
}

/// Writes the source's rows at `keys` to the target. Reads them back, because another program's newer write would win.
async fn repair_rows(io: &ThrottledIo<'_>, mut keys: Vec<Key>, timestamp_floor: u64) -> Result<()> {
    let source = &*io.dual_writer.source;
    let target = &*io.dual_writer.target;
    let expected_values = io.get_rows(source, &keys).await;
    let mut batch = WriteBatch::default();
    for key in keys.iter().map(Key::as_bytes) {
        match expected_values.get(key) {
            Some(value) => batch.put_raw(RawRow { key, value }),
            None => batch.delete_raw(key),
        }
    }
    io.progress.lock().status.rows_repaired += keys.len() as u64;
    io.write_to_target(batch, timestamp_floor).await;

    let table_name = keys[0].table().name;
    let mut backoff = create_backoff().with_timeout(MAX_REPLICATION_LAG);
    loop {
        let source_values = io.get_rows(source, &keys).await;
        let target_values = io.get_rows(target, &keys).await;
        // A row that has changed in the source since the repair is covered by its dual write.
        keys.retain(|key| {
            let expected = expected_values.get(key.as_bytes());
            source_values.get(key.as_bytes()) == expected && target_values.get(key.as_bytes()) != expected
        });
        if keys.is_empty() {
            return Ok(());
        } else if !backoff.wait().await {
            return Err(new_conflict_error(format!(
                "{} rows of the target's table `{table_name}` differ after a repair; is another program writing there?",
                keys.len()
            )));
        }
    }
}

/// Repeats this node's sampled reads on both stores, and returns how many had equal results.
pub(crate) async fn compare_sampled_reads(dual_writer: &DualWriter) -> Result<u64> {
    let comparisons = dual_writer.list_sampled_reads().into_iter().map(|read| compare_read(dual_writer, read));
    Ok(try_join_all(comparisons).await?.into_iter().map(u64::from).sum())
}

/// Returns `false` if the source's result changes meanwhile, which makes the comparison inconclusive.
async fn compare_read(dual_writer: &DualWriter, read: SampledRead) -> Result<bool> {
    let expected = run_read(&*dual_writer.source, &read).await?;
    for _ in 0..READ_COMPARISON_ATTEMPTS {
        if run_read(&*dual_writer.target, &read).await? == expected {
            return Ok(true);
        }
        sleep(MAX_REPLICATION_LAG / READ_COMPARISON_ATTEMPTS).await;
        if run_read(&*dual_writer.source, &read).await? != expected {
            return Ok(false);
        }
    }
    Err(new_invalidated_error("the source and the target return different rows for a read"))
}

/// Runs `read` on `store`, and returns the rows in an order that is the same for every store.
async fn run_read(store: &dyn Store, read: &SampledRead) -> Result<Rows> {
    match read {
        SampledRead::Range(query) => store.read(query.clone()).await.map_err(convert_store_error),
        SampledRead::Keys(keys) => {
            let unsorted = store.get(keys.clone()).await.map_err(convert_store_error)?;
            let mut rows: Vec<_> = unsorted.raw().collect();
            rows.sort_by_key(|row| row.key);
            let mut sorted = Rows::default();
            rows.into_iter().for_each(|row| sorted.push(row));
            Ok(sorted)
        }
    }
}
