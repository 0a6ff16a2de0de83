//! Fetches one page of a table's rows, and distinguishes a failure on tombstones from the others.

use std::sync::atomic::Ordering::Relaxed;

use scylla::deserialize::row::ColumnIterator;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::response::PagingState;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use throng_store::{Error, RawRow, Table};

use crate::client::{Client, convert_response_error};
use crate::key_space::{KeyRange, KeySpace};
use crate::split_cache::SplitCache;
use crate::statements::Statements;
use crate::table::{CqlTable, RowSizeEstimate};
use crate::values::encode_row;

/// The handles that a read of one table uses. `reads` and `scans` implement its public methods.
pub(crate) struct TableReader<'a> {
    pub(crate) client: &'a Client,
    pub(crate) splits: &'a SplitCache,
    pub(crate) table: &'static Table,
    pub(crate) statements: &'a Statements,
    pub(crate) row_size: &'a RowSizeEstimate,
}

pub(crate) enum FetchError {
    /// A replica exceeded its `tombstone_failure_threshold`. A narrower range may succeed.
    TooManyTombstones(Error),
    Other(Error),
}

impl From<Error> for FetchError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<FetchError> for Error {
    fn from((FetchError::TooManyTombstones(error) | FetchError::Other(error)): FetchError) -> Self {
        error
    }
}

impl<'a> TableReader<'a> {
    pub(crate) fn new(client: &'a Client, splits: &'a SplitCache, table: &'a CqlTable) -> Self {
        Self { client, splits, table: table.table, statements: &table.statements, row_size: &table.row_size }
    }

    /// Calls `visit_row` for each row of one page, and returns the paging state of the next page.
    pub(crate) async fn fetch_page(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
        paging: PagingState,
        mut visit_row: impl FnMut(RawRow),
    ) -> Result<Option<PagingState>, FetchError> {
        let request = async {
            match self.client.session.execute_single_page(statement, values, paging).await {
                Err(error) if is_tombstone_failure(&error) => Ok(Err(Error::Unavailable(error.to_string()))),
                response => response.map(Ok),
            }
        };
        let (page, next) = self.client.send(request).await?.map_err(FetchError::TooManyTombstones)?;
        let page = page.into_rows_result().map_err(convert_response_error(self.table.name))?;
        let mut key = Vec::new();
        let mut value = Vec::new();
        let mut max_row_bytes = None;
        for row in page.rows::<ColumnIterator>().map_err(convert_response_error(self.table.name))? {
            encode_row(self.table, row.map_err(convert_response_error(self.table.name))?, &mut key, &mut value)?;
            max_row_bytes = max_row_bytes.max(Some(value.len().max(1)));
            visit_row(RawRow { key: &key, value: &value });
        }
        if let Some(max_row_bytes) = max_row_bytes {
            self.row_size.0.store(max_row_bytes, Relaxed);
            self.splits.set_sample_key(self.table, &key);
        }
        Ok(next.into_paging_control_flow().continue_value())
    }

    /// Splits `range`, whose keys consist of `prefix` and the clustering columns. Returns `false` if it has one key.
    pub(crate) fn split_clustering_range(&self, prefix: &[u8], range: &KeyRange) -> bool {
        let sample_key = self.splits.get_sample_key(self.table);
        let sample_columns = sample_key.as_ref().map(|key| &key[self.table.get_partition_prefix(key).len()..]);
        self.splits.split_range(&KeySpace::for_clustering(prefix, self.table), range, sample_columns)
    }
}

/// The driver uses version 4 of the protocol, in which the reason for a read failure is only in the message.
fn is_tombstone_failure(error: &ExecutionError) -> bool {
    matches!(
        error,
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(DbError::ReadFailure { .. }, message))
            if message.contains("READ_TOO_MANY_TOMBSTONES") || message.contains("tombstone_failure_threshold")
    )
}

#[cfg(test)]
mod tests {
    use scylla::statement::Consistency;

    use super::*;

    #[test]
    fn only_a_read_failure_that_names_tombstones_is_a_tombstone_failure() {
        let classify = |error: &DbError, message: &str| {
            is_tombstone_failure(&RequestAttemptError::DbError(error.clone(), message.into()).into())
        };
        let (consistency, received, required, data_present) = (Consistency::Quorum, 0, 1, false);
        let failure = DbError::ReadFailure { consistency, received, required, numfailures: 1, data_present };
        assert!(classify(&failure, "received 0 responses and 1 failures: READ_TOO_MANY_TOMBSTONES from /10.0.0.1"));
        assert!(classify(&failure, "1 nodes scanned over 100001 tombstones (see tombstone_failure_threshold)"));
        assert!(!classify(&failure, "received 0 responses and 1 failures: UNKNOWN from /10.0.0.1"));
        assert!(!classify(&DbError::ReadTimeout { consistency, received, required, data_present }, "timed out"));
        assert!(!classify(&DbError::Overloaded, "READ_TOO_MANY_TOMBSTONES"));
    }
}
