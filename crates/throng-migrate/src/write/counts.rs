//! The row counts of a copy.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The number of copied rows, and of those that were copied without an exact write time. The field names are stored in
/// the checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyCounts {
    /// All rows.
    #[serde(rename = "rows")]
    pub rows: u64,
    /// Rows with only their key. They are written at time 0, with the table's default TTL.
    #[serde(rename = "key_only_rows")]
    pub key_only_rows: u64,
    /// Rows with a list. Its missing items are added.
    #[serde(rename = "list_rows")]
    pub list_rows: u64,
    /// Rows with a counter, which is set to the source's value.
    #[serde(rename = "counter_rows")]
    pub counter_rows: u64,
    /// Rows with elements whose write times the source does not report. They get the row's oldest write time.
    #[serde(rename = "untimed_rows")]
    pub untimed_rows: u64,
}

impl AddAssign for CopyCounts {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.key_only_rows += other.key_only_rows;
        self.list_rows += other.list_rows;
        self.counter_rows += other.counter_rows;
        self.untimed_rows += other.untimed_rows;
    }
}
