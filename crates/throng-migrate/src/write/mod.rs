//! Writes records to the target.
//!
//! Most cells have their own write time, so writing them is idempotent and loses to any newer write: `encode` converts
//! them to `statements`, which `batch` sends. Lists and counters have no idempotent write, so `reconcile` reads both
//! sides first.

mod batch;
mod counts;
mod encode;
mod reconcile;
mod statements;
mod writer;

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::batch::PageWrites;
pub use self::counts::CopyCounts;
pub(crate) use self::writer::TableWriter;
use crate::request_error::{RequestError, RequestErrorKind};
use crate::rows::{ColumnKind, Page, Record};

/// The maximum number of pending requests for one page. The target's throttle limits how many are in flight.
const MAX_PENDING_REQUESTS: usize = 64;

#[derive(Default)]
pub(crate) struct PageWriteResult {
    pub(crate) copied: CopyCounts,
    /// The partitions, by token, in which the target rejected a row. The rest of the page is written.
    pub(crate) rejected: BTreeMap<i64, RequestError>,
}

impl TableWriter {
    /// Writes the records of a source `page` for which `is_included` returns `true`.
    ///
    /// After a failure it starts no new request and waits for those in flight, so that a retry does not race with them.
    pub(crate) async fn write(
        &self,
        page: &Page,
        is_included: impl Fn(&Record<'_>) -> bool,
    ) -> Result<PageWriteResult, RequestError> {
        let layout = &self.source.layout;
        let mut written = PageWriteResult {
            copied: CopyCounts { rows: page.len() as u64, ..CopyCounts::default() },
            ..PageWriteResult::default()
        };
        let mut writes = PageWrites::new(page, layout);
        let mut to_reconcile = Vec::new();
        page.visit(layout, |record| {
            if !is_included(record) {
                return;
            }
            let columns = || record.cells.iter().map(|cell| &layout.columns[cell.column]);
            let (has_list, has_counter) =
                (columns().any(|column| column.kind == ColumnKind::List), layout.has_counters());
            written.copied.key_only_rows += u64::from(record.cells.is_empty());
            written.copied.list_rows += u64::from(has_list);
            written.copied.counter_rows += u64::from(has_counter);
            if !has_counter {
                written.copied.untimed_rows += u64::from(columns().any(|column| !column.has_timestamps));
                self.encode(record, &mut writes);
            }
            if has_list || has_counter {
                to_reconcile.push(record.key.clone());
            }
        })?;

        let mut rejected = Vec::new();
        let mut batches = writes.split_into_batches();
        while !batches.is_empty() {
            let send = |index: usize| writes.send(&self.target.cluster, batches[index].clone());
            let mut halves = Vec::new();
            for (index, error) in collect_rejections(batches.len(), send).await? {
                // The cause may be the batch's size or a single statement, so the batch is bisected.
                match batches[index].clone() {
                    batch if batch.len() == 1 => rejected.push((writes.get_key(batch.start), error)),
                    batch => halves
                        .extend([batch.start..batch.start + batch.len() / 2, batch.start + batch.len() / 2..batch.end]),
                }
            }
            batches = halves;
        }
        let unreconciled = collect_rejections(to_reconcile.len(), |index| self.reconcile(&to_reconcile[index])).await?;
        rejected.extend(unreconciled.into_iter().map(|(index, error)| (&to_reconcile[index][..], error)));

        for (key, error) in rejected {
            let cause = format!("the row {} was rejected: {}", self.source.format_key(key), error.cause);
            written.rejected.entry(self.source.compute_token(key)?).or_insert(RequestError { cause, ..error });
        }
        Ok(written)
    }
}

/// Runs `count` requests, and returns the index and error of each rejected one.
async fn collect_rejections<F>(
    count: usize,
    request: impl Fn(usize) -> F,
) -> Result<Vec<(usize, RequestError)>, RequestError>
where
    F: Future<Output = Result<(), RequestError>>,
{
    let mut remaining = 0..count;
    let mut running = FuturesUnordered::new();
    let (mut rejected, mut failed) = (Vec::new(), None);
    loop {
        while failed.is_none()
            && running.len() < MAX_PENDING_REQUESTS
            && let Some(index) = remaining.next()
        {
            let request = request(index);
            running.push(async move { (index, request.await) });
        }
        match running.next().await {
            Some((_, Ok(()))) => {}
            Some((index, Err(error))) if error.kind == RequestErrorKind::Rejected => rejected.push((index, error)),
            Some((_, Err(error))) => failed = Some(error),
            None => return failed.map_or(Ok(rejected), Err),
        }
    }
}
