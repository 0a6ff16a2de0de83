//! Copies lists and counters, whose writes are not idempotent: reads both sides, and writes the difference once.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use scylla::statement::batch::BatchType;
use tokio::time::sleep;

use super::TableWriter;
use super::batch::PageWrites;
use super::encode::push_elements;
use super::statements::ColumnStatements;
use crate::request_error::{RequestError, RequestErrorKind};
use crate::rows::{Cell, CellTimestamp, Record};

/// The servers' default write timeout. After it, a write has either been applied or dropped.
const SERVER_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

impl TableWriter {
    /// Reads the source again, because its page may be stale and no write time protects the target's newer data.
    pub(super) async fn reconcile(&self, key: &[&[u8]]) -> Result<(), RequestError> {
        let target = &self.target.cluster;
        let kind = if self.target.layout.has_counters() { BatchType::Counter } else { BatchType::Unlogged };
        let mut backoff = target.create_backoff();
        let mut is_outcome_unknown = false;
        loop {
            let (source_page, target_page) =
                tokio::try_join!(self.source.read_by_key(key), self.target.read_by_key(key))?;
            let Some(expected) = source_page.find_record(&self.source.layout, key.len())? else { return Ok(()) };
            let actual = target_page.find_record(&self.target.layout, key.len())?.unwrap_or_default();
            let mut writes = PageWrites::new(&source_page, &self.source.layout);
            self.push_corrections(&expected, &actual, &mut writes);
            if writes.len() == 0 {
                return Ok(());
            }
            match writes.send_once(target, kind).await {
                // The failed write may also have been applied, so compare again.
                Ok(()) if is_outcome_unknown => is_outcome_unknown = false,
                Err(RequestError { kind: RequestErrorKind::Transient | RequestErrorKind::TooExpensive, .. })
                    if backoff.wait().await =>
                {
                    is_outcome_unknown = true;
                    sleep(SERVER_WRITE_TIMEOUT).await;
                }
                result => return result,
            }
        }
    }

    fn push_corrections<'a>(&'a self, expected: &Record<'a>, actual: &Record<'_>, writes: &mut PageWrites<'a>) {
        writes.start_record(&expected.key);
        for cells in expected.cells.chunk_by(|a, b| a.column == b.column) {
            let column = cells[0].column;
            let actual = actual.cells_of(column);
            match &self.statements.columns[column] {
                ColumnStatements::Counter { add } => {
                    let count = |cells: &[Cell<'_>]| cells.first()?.value.try_into().ok().map(i64::from_be_bytes);
                    if count(cells) != count(actual) {
                        let delta = count(cells).unwrap_or(0).wrapping_sub(count(actual).unwrap_or(0));
                        writes.push(add, CellTimestamp::default(), [Some(Cow::Owned(delta.to_be_bytes().to_vec()))]);
                    }
                }
                ColumnStatements::List { append, .. } if actual.is_empty() => {
                    cells
                        .chunk_by(|a, b| a.timestamp == b.timestamp)
                        .for_each(|run| push_elements(writes, append, run, false));
                }
                ColumnStatements::List { prepend, remove, .. } => {
                    let has_timestamps = self.source.layout.columns[column].has_timestamps
                        && self.target.layout.columns[column].has_timestamps;
                    let duplicates = if has_timestamps { find_duplicates(cells, actual) } else { Vec::new() };
                    for cell in &duplicates {
                        // With the item's own write time, this cannot delete a newer item even if indexes have shifted.
                        writes.push(
                            remove,
                            cell.timestamp,
                            [Some(Cow::Owned((cell.position as i32).to_be_bytes().to_vec()))],
                        );
                    }
                    if duplicates.is_empty() {
                        let runs = find_missing_prefix(cells, actual, has_timestamps)
                            .chunk_by(|a, b| a.timestamp == b.timestamp);
                        runs.rev().for_each(|run| push_elements(writes, prepend, run, false));
                    }
                }
                _ => {}
            }
        }
    }
}

/// Finds the source items that precede the target's items, which a live writer has appended to both sides.
///
/// Returns none unless all are older than the target's: otherwise the target's list was edited, and the edit is kept.
fn find_missing_prefix<'a, 'b>(expected: &'a [Cell<'b>], actual: &[Cell<'_>], has_timestamps: bool) -> &'a [Cell<'b>] {
    let overlaps = |start: &usize| expected[*start..].iter().zip(actual).all(|(a, b)| a.value == b.value);
    let missing = &expected[..(0..expected.len()).find(overlaps).unwrap_or(expected.len())];
    let is_older = if has_timestamps {
        missing.iter().map(|cell| cell.timestamp.micros).max() < actual.iter().map(|cell| cell.timestamp.micros).min()
    } else {
        // Without write times, only an exact suffix match shows that the target's items were appended.
        missing.len() + actual.len() == expected.len()
    };
    if is_older { missing } else { &[] }
}

/// Finds the target's items that duplicate one of the source's, by value and write time.
fn find_duplicates<'a, 'b>(expected: &[Cell<'_>], actual: &'a [Cell<'b>]) -> Vec<&'a Cell<'b>> {
    let mut remaining_counts = HashMap::<_, isize>::new();
    for cell in expected {
        *remaining_counts.entry((cell.value, cell.timestamp.micros)).or_default() += 1;
    }
    let mut duplicates = Vec::new();
    for cell in actual {
        if let Some(remaining) = remaining_counts.get_mut(&(cell.value, cell.timestamp.micros)) {
            *remaining -= 1;
            duplicates.extend((*remaining < 0).then_some(cell));
        }
    }
    duplicates
}
