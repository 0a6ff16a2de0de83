//! Adapts the page size, so that pages have a similar size in bytes.

use parking_lot::Mutex;

use super::Page;

const TARGET_PAGE_BYTES: usize = 1 << 20;
const MAX_PAGE_ROWS: usize = 5000;
const MAX_GROWTH_FACTOR: usize = 8;

/// The number of rows to request, shared by all scans of a table. Cassandra limits a page by rows, not by bytes.
pub(super) struct PageSize {
    max_rows: usize,
    estimate: Mutex<PageSizeEstimate>,
}

struct PageSizeEstimate {
    rows: usize,
    /// The highest mean row size of any page. Large rows are expected to recur.
    max_row_bytes: usize,
}

impl PageSize {
    pub(super) fn new(max_rows: usize) -> Self {
        Self {
            max_rows: max_rows.clamp(1, MAX_PAGE_ROWS),
            estimate: Mutex::new(PageSizeEstimate { rows: 1, max_row_bytes: 0 }),
        }
    }

    pub(super) fn current_rows(&self) -> usize {
        self.estimate.lock().rows
    }

    pub(super) fn update_estimate(&self, page: &Page, requested_rows: usize) -> usize {
        let Some(row_bytes) = page.size_bytes().checked_div(page.len()) else { return requested_rows };
        let mut estimate = self.estimate.lock();
        estimate.max_row_bytes = estimate.max_row_bytes.max(row_bytes);
        let target_rows = TARGET_PAGE_BYTES / row_bytes.max(estimate.max_row_bytes / 4).max(1);
        estimate.rows = target_rows.min(requested_rows.max(page.len() * MAX_GROWTH_FACTOR)).clamp(1, self.max_rows);
        estimate.rows
    }
}
