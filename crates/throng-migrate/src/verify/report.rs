//! The result of a verification.

use std::fmt;

use serde::Serialize;

use crate::RangeFailure;

/// The maximum number of differing rows listed for a table. All are counted.
const MAX_EXAMPLES: usize = 100;

/// The result of a verification.
#[derive(Clone, Debug, Default, Serialize)]
pub struct VerifyReport {
    /// Whether every range was compared and no difference is left.
    pub equal: bool,
    /// The duration of the verification.
    pub seconds: f64,
    /// The tables that were compared.
    pub tables: Vec<TableCheck>,
    /// The ranges that could not be compared.
    pub failures: Vec<RangeFailure>,
}

/// The comparison of one table.
#[derive(Clone, Debug, Serialize)]
pub struct TableCheck {
    /// The source table's name.
    pub from: String,
    /// The target table's name.
    pub to: String,
    /// The columns compared by value only, because one side does not report their elements' write times.
    pub untimed_columns: Vec<String>,
    /// The row counts.
    #[serde(flatten)]
    pub diff_counts: DiffCounts,
}

/// Counts of rows. A partition's static columns differ as one row, and a repaired row no longer differs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DiffCounts {
    /// Rows read from the source.
    pub rows: u64,
    /// Rows that only the source has.
    pub missing: u64,
    /// Rows that only the target has.
    pub extra: u64,
    /// Rows that differ in a value, a write time or an expiry.
    pub different: u64,
    /// Rows that were copied and then found equal.
    pub repaired: u64,
    /// Up to 100 of the rows that differ.
    pub examples: Vec<Difference>,
}

impl DiffCounts {
    /// The number of rows that differ in any way.
    pub fn difference_count(&self) -> u64 {
        self.missing + self.extra + self.different
    }

    pub(super) fn record_difference(
        &mut self,
        kind: DifferenceKind,
        column: Option<&str>,
        key: impl FnOnce() -> String,
    ) {
        *match kind {
            DifferenceKind::Missing => &mut self.missing,
            DifferenceKind::Extra => &mut self.extra,
            _ => &mut self.different,
        } += 1;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(Difference { key: key(), kind, column: column.map(str::to_owned) });
        }
    }

    pub(super) fn merge_from(&mut self, other: Self) {
        self.rows += other.rows;
        self.missing += other.missing;
        self.extra += other.extra;
        self.different += other.different;
        self.repaired += other.repaired;
        self.examples.extend(other.examples);
        self.examples.truncate(MAX_EXAMPLES);
    }
}

/// A row that differs.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// Its key, as a CQL condition.
    pub key: String,
    /// How it differs.
    pub kind: DifferenceKind,
    /// The first differing column, if both sides have the row.
    pub column: Option<String>,
}

/// How a row differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    /// Only the source has it.
    Missing,
    /// Only the target has it.
    Extra,
    /// A value differs.
    Value,
    /// A cell's write time differs.
    WriteTime,
    /// A cell's expiry time differs.
    Expiry,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, column) = (&self.key, self.column.as_deref().unwrap_or_default());
        match self.kind {
            DifferenceKind::Missing => write!(f, "{key}: missing on the target"),
            DifferenceKind::Extra => write!(f, "{key}: only on the target"),
            DifferenceKind::Value => write!(f, "{key}: the value of {column} differs"),
            DifferenceKind::WriteTime => write!(f, "{key}: the write time of {column} differs"),
            DifferenceKind::Expiry => write!(f, "{key}: the TTL of {column} differs"),
        }
    }
}
