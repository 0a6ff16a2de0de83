//! One step of a migration, and its access to the store.

use std::sync::Arc;

use async_trait::async_trait;
use throng_cluster::convert_store_error;
use throng_model::Result;
use throng_store::{RawRow, Rows, Store, Table, WriteBatch};

use super::{lock::MigrationLock, retry::retry_store_call};

/// A pass over every row of one table.
#[async_trait]
pub(super) trait Step: Sync {
    /// Describes the step in the log.
    fn name(&self) -> &'static str;

    /// The table to scan.
    fn table(&self) -> &'static Table;

    /// Must be idempotent: a row can be passed again, and so can a row that this step has written to its own table.
    async fn migrate_rows(&self, context: &StepContext<'_>, rows: &Rows) -> Result<()>;
}

pub(super) struct StepContext<'a> {
    /// For reads and registers. Rows must be written with [`Self::write_rows`].
    pub store: &'a dyn Store,
    pub lock: &'a MigrationLock,
    /// The write timestamp at which this node began or resumed the step.
    pub start_timestamp: u64,
}

impl StepContext<'_> {
    /// Writes `batch` above every earlier write, provided that this node has held the lock throughout its reads. A
    /// crash can leave any subset of it, so a row that another is derived from must be deleted by a later write.
    pub(super) async fn write_rows(&self, batch: WriteBatch) -> Result<()> {
        self.write_rows_at_most(batch, u64::MAX).await
    }

    /// Like [`Self::write_rows`], but loses to any write above `max_timestamp`.
    pub(super) async fn write_rows_at_most(&self, batch: WriteBatch, max_timestamp: u64) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let timestamp = self.lock.update_progress(|progress| progress.timestamp += 1).await?.timestamp;
        let batch = Arc::new(batch);
        retry_store_call(|| self.store.write(batch.clone(), timestamp.min(max_timestamp))).await
    }
}

/// A step that writes the mutations that `derive` adds for each row of `table`.
pub(super) struct DeriveRows {
    pub name: &'static str,
    pub table: &'static Table,
    pub derive: fn(RawRow<'_>, &mut WriteBatch) -> throng_store::Result<()>,
}

#[async_trait]
impl Step for DeriveRows {
    fn name(&self) -> &'static str {
        self.name
    }

    fn table(&self) -> &'static Table {
        self.table
    }

    async fn migrate_rows(&self, context: &StepContext<'_>, rows: &Rows) -> Result<()> {
        let mut batch = WriteBatch::default();
        rows.raw().try_for_each(|row| (self.derive)(row, &mut batch)).map_err(convert_store_error)?;
        context.write_rows(batch).await
    }
}

/// The `derive` function of a step that empties its table.
pub(super) fn delete_row(row: RawRow<'_>, batch: &mut WriteBatch) -> throng_store::Result<()> {
    batch.delete_raw(row.key);
    Ok(())
}
