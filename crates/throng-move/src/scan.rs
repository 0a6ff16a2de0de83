//! Reads a table page by page, in token ranges.

use throng_store::{Result, Rows, ScanStart, Schema, Store, Table, TableScan, TokenRange};

/// The ranges per table of a partitioned store. An interrupted backfill repeats only the ranges that were in progress.
const RANGES_PER_TABLE: u32 = 16;

/// The rows of one table in one token range.
#[derive(Clone, Copy)]
pub(crate) struct TableRange {
    pub table: &'static Table,
    pub tokens: TokenRange,
}

/// Every range of every table. `Progress::ranges_copied` is an index into this list, so its order must not change.
pub(crate) fn list_table_ranges(schema: &Schema, store: &dyn Store) -> Vec<TableRange> {
    let range_count = if store.capabilities().partitioned { RANGES_PER_TABLE } else { 1 };
    let split_table = |&table| TokenRange::RING.split(range_count).map(move |tokens| TableRange { table, tokens });
    schema.tables.iter().flat_map(split_table).collect()
}

/// A cursor over the pages of a [`TableRange`].
pub(crate) struct RangeScanner<'a> {
    store: &'a dyn Store,
    table: &'static Table,
    /// A stack of unfinished subranges. The last is the current one.
    pending: Vec<PendingScan>,
}

struct PendingScan {
    tokens: TokenRange,
    next_page: TableScan,
}

impl PendingScan {
    fn new(table: &'static Table, tokens: TokenRange) -> Self {
        Self { tokens, next_page: TableScan::new(table, ScanStart::Tokens(tokens)) }
    }
}

impl<'a> RangeScanner<'a> {
    pub(crate) fn new(store: &'a dyn Store, TableRange { table, tokens }: TableRange) -> Self {
        Self { store, table, pending: vec![PendingScan::new(table, tokens)] }
    }

    /// Reads the next non-empty page, or `None` at the end. After an error, the next call retries the same page.
    pub(crate) async fn read_page(&mut self) -> Result<Option<Rows>> {
        while let Some(current) = self.pending.last_mut() {
            let page = self.store.scan(current.next_page.clone()).await?;
            match page.rest {
                Some(next_page) => current.next_page = next_page,
                None => _ = self.pending.pop(),
            }
            if !page.rows.is_empty() {
                return Ok(Some(page.rows));
            }
        }
        Ok(None)
    }

    /// Restarts the current subrange as two halves, unless it is a single token. Its rows may be returned again.
    pub(crate) fn split_current_range(&mut self) {
        if let Some(current) = self.pending.pop_if(|current| current.tokens.width() > 1) {
            self.pending.extend(current.tokens.split(2).map(|tokens| PendingScan::new(self.table, tokens)));
        }
    }
}
