//! The readers and prepared statements that copy one table.

use super::statements::Statements;
use crate::Error;
use crate::job::Job;
use crate::rows::TableReader;
use crate::schema::TablePair;

/// Copies the records of one table.
pub(crate) struct TableWriter {
    pub(crate) source: TableReader,
    pub(crate) target: TableReader,
    pub(super) statements: Statements,
    /// Whether a row that has cells is also inserted, so that its row marker outlives them.
    pub(super) row_markers: bool,
}

impl TableWriter {
    pub(crate) async fn prepare(job: &Job, pair: &TablePair, row_markers: bool) -> Result<Self, Error> {
        let (source, target) = job.prepare_readers(pair).await?;
        let statements = Statements::prepare(&target.cluster, &target.layout).await?;
        Ok(Self { source, target, statements, row_markers })
    }
}
