//! Paginated scans of a table.

use crate::key::Key;
use crate::range_query::RangeQuery;
use crate::rows::Rows;
use crate::table::Table;
use crate::token_range::TokenRange;

/// A scan over the partitions of a table, with its current position.
#[derive(Clone, Debug)]
pub struct TableScan {
    /// The table.
    pub table: &'static Table,
    /// The partitions to read.
    pub start: ScanStart,
    /// The maximum number of rows in a page. If it is 0, the scan ends with an empty page.
    pub limit: usize,
    /// The end of the previous page, in a format specific to the store that returned it.
    pub position: Option<Vec<u8>>,
}

/// The partitions that a [`TableScan`] reads.
#[derive(Clone, Debug)]
pub enum ScanStart {
    /// Those whose tokens are in the range. Each store chooses the token of a partition, and a store that is not
    /// partitioned uses `i64::MIN` for all of them.
    Tokens(TokenRange),
    /// Those after this partition, which need not exist, or all of them for `None`. The order is stable and specific to
    /// the store. The table must have one row per partition.
    AfterPartition(Option<Key>),
}

/// One page of a [`TableScan`]. The rows of one partition are contiguous.
#[derive(Clone, Debug, Default)]
pub struct ScanPage {
    /// The rows. A page may be short or empty even if more follow.
    pub rows: Rows,
    /// The scan to send to the same store for the next page, or `None` after the last page.
    pub rest: Option<TableScan>,
}

impl TableScan {
    /// The default `limit`.
    pub const PAGE_ROWS: usize = 1024;
    /// The target size of a page.
    pub const PAGE_BYTES: usize = 1 << 20;

    /// Selects the rows of `table` from `start`.
    pub fn new(table: &'static Table, start: ScanStart) -> Self {
        Self { table, start, limit: Self::PAGE_ROWS, position: None }
    }

    /// Reads at most `limit` rows in a page.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Returns the scan that continues at `position`.
    pub fn resume_at(self, position: &[u8]) -> Self {
        Self { position: Some(position.to_vec()), ..self }
    }

    /// Returns the key that the next page starts after. `position` must be `None` or come from [`Self::into_page`].
    pub fn get_after_key(&self) -> Option<Key> {
        match (&self.position, &self.start) {
            (Some(row_key), _) => Some(Key::from_row_key(self.table, row_key)),
            (None, ScanStart::AfterPartition(partition)) => partition.clone(),
            (None, ScanStart::Tokens(_)) => None,
        }
    }

    /// Returns the query for the next page, in a store that keeps tables in key order. It does not filter by token.
    pub fn to_range_query(&self) -> RangeQuery {
        RangeQuery::new(Key::new(self.table)).after(self.get_after_key()).limit(self.limit).max_bytes(Self::PAGE_BYTES)
    }

    /// Builds the page of `rows`. If `is_full`, the scan continues after the key of the last row.
    pub fn into_page(self, is_full: bool, rows: Rows) -> ScanPage {
        let last_row = rows.raw().next_back().filter(|_| is_full);
        ScanPage { rest: last_row.map(|row| self.resume_at(row.key)), rows }
    }
}
