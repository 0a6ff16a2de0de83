//! Copies one token range.

use parking_lot::Mutex;

use crate::CopyCounts;
use crate::pending_ranges::{PendingRanges, RangeId};
use crate::request_error::RequestError;
use crate::rows::{Cursor, RangeScan};
use crate::scheduler::{MAX_FAILURES, RangeProcessor};
use crate::write::TableWriter;

pub(super) struct RangeCopier {
    pub(super) writer: TableWriter,
    pub(super) copied: Mutex<CopyCounts>,
}

impl RangeProcessor for RangeCopier {
    /// Reads each page while the previous one is written, so a worker holds at most two pages.
    async fn run(&self, pending_ranges: &PendingRanges, id: RangeId, cursor: Cursor) -> Result<(), RequestError> {
        let mut scan = RangeScan::new(&self.writer.source, cursor);
        let mut next = scan.next_page().await?;
        while let Some(page) = next {
            if pending_ranges.failure_count() >= MAX_FAILURES {
                return Ok(());
            }
            let next_cursor = scan.cursor().cloned();
            let write = async {
                let written = self.writer.write(&page, |_| true).await?;
                written.rejected.into_iter().for_each(|(token, error)| pending_ranges.defer_partition(token, error));
                *self.copied.lock() += written.copied;
                pending_ranges.advance(id, next_cursor, written.copied.rows);
                Ok(())
            };
            let (read, written) = tokio::join!(scan.next_page(), write);
            next = written.and(read)?;
        }
        pending_ranges.advance(id, None, 0);
        Ok(())
    }
}
