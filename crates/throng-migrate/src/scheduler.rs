//! Distributes a table's ranges over the worker pool, and splits or reports a range that fails.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use throng_patterns::AsyncPool;

use crate::TokenRange;
use crate::pending_ranges::{PendingRanges, RangeId};
use crate::request_error::{RequestError, RequestErrorKind};
use crate::rows::Cursor;

const SPLIT_COUNT: u32 = 16;
/// Above either limit, the failure is not confined to a few ranges, so the run is aborted.
pub(crate) const MAX_FAILURES: usize = 100;
const MAX_QUEUED_RANGES: usize = 100_000;

/// Processes one range.
pub(crate) trait RangeProcessor: Send + Sync + 'static {
    /// Processes range `id` from `cursor`, and records its progress in `pending_ranges`.
    fn run(
        &self,
        pending_ranges: &PendingRanges,
        id: RangeId,
        cursor: Cursor,
    ) -> impl Future<Output = Result<(), RequestError>> + Send;
}

/// Processes all of `pending_ranges`. Returns `Break` if a cluster's failure must abort the whole job.
///
/// Dropping the future stops the workers.
pub(crate) async fn process_ranges(
    processor: Arc<impl RangeProcessor>,
    pending_ranges: &Arc<PendingRanges>,
    worker_count: usize,
    retry_timeout: Duration,
) -> ControlFlow<()> {
    let pool = AsyncPool::builder(worker_count, || async {}).queue(worker_count).build();
    let mut queued = VecDeque::from(pending_ranges.list_ids());
    let mut running = FuturesUnordered::new();
    loop {
        while running.len() < worker_count
            && let Some(id) = queued.pop_front()
        {
            let Some(cursor) = pending_ranges.get_cursor(id) else { continue };
            let (processor, pending_ranges) = (processor.clone(), pending_ranges.clone());
            running.push(
                pool.run(id, move |()| Box::pin(async move { (id, processor.run(&pending_ranges, id, cursor).await) })),
            );
        }
        let Some(result) = running.next().await else { return ControlFlow::Continue(()) };
        let (id, result) = result.expect("the queue has capacity for every job, so only a panic fails one");
        if let (Err(error), Some(cursor)) = (result, pending_ranges.get_cursor(id)) {
            // Half of `retry_timeout`, because the other workers last succeeded at about the time of this worker's
            // first failure. An expensive read fails sooner, and the table's last range must be split even if no other
            // range advances.
            let stall_timeout =
                if error.kind == RequestErrorKind::TooExpensive { retry_timeout } else { retry_timeout / 2 };
            let must_abort = error.kind == RequestErrorKind::Fatal
                || pending_ranges.time_since_advance() > stall_timeout
                || queued.len() > MAX_QUEUED_RANGES;
            if error.kind == RequestErrorKind::TooExpensive && cursor.remaining_range().width() > 1 && !must_abort {
                queued.extend(pending_ranges.split(id, split_remaining_range(&cursor)));
            } else {
                pending_ranges.record_failure(cursor.remaining_range(), error);
            }
            if must_abort {
                return ControlFlow::Break(());
            }
        }
        if pending_ranges.failure_count() >= MAX_FAILURES {
            return ControlFlow::Break(());
        }
    }
}

/// The current partition gets its own subrange, so that it is read again only once and not at every split.
fn split_remaining_range(cursor: &Cursor) -> impl Iterator<Item = TokenRange> {
    let remaining_range = cursor.remaining_range();
    let following = TokenRange::new(remaining_range.first() + 1, remaining_range.last());
    [TokenRange::single(remaining_range.first())]
        .into_iter()
        .chain(following.into_iter().flat_map(|following| following.split(SPLIT_COUNT)))
}
