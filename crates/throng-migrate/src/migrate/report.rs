//! The plan and the report of a migration.

use serde::Serialize;

use crate::{CopyCounts, RangeFailure};

/// The actions that a migration will take.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    /// The target's keyspace, if it has to be created.
    pub create_keyspace: Option<String>,
    /// The statements that create the missing types and tables.
    pub before_rows: Vec<String>,
    /// Each table's name on the source and on the target.
    pub tables: Vec<(String, String)>,
    /// The statements that create the missing indexes and views.
    pub after_rows: Vec<String>,
    /// Whether the migration resumes from a checkpoint.
    pub resumes: bool,
    /// Warnings to show before the migration starts.
    pub warnings: Vec<String>,
}

/// The result of a migration run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MigrateReport {
    /// Whether every row has been copied. If not, the checkpoint lists the pending ranges.
    pub complete: bool,
    /// Whether the caller's `stop` future interrupted the run.
    pub interrupted: bool,
    /// The rows copied by this run.
    pub rows: u64,
    /// The duration of this run.
    pub seconds: f64,
    /// The schema objects created on the target.
    pub created: Vec<String>,
    /// The options, indexes and views that were not created, each with the reason.
    pub left_out: Vec<String>,
    /// The tables that have been started.
    pub tables: Vec<TableCopy>,
    /// The ranges that failed.
    pub failures: Vec<RangeFailure>,
}

/// The totals of one table over all runs. A row that is read again after a failure is counted again.
#[derive(Clone, Debug, Serialize)]
pub struct TableCopy {
    /// The source table's name.
    pub from: String,
    /// The target table's name.
    pub to: String,
    /// The row counts.
    #[serde(flatten)]
    pub copied: CopyCounts,
}
