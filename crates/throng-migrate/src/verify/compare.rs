//! Compares two records.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tokio::time::Instant;

use super::{DifferenceKind, VerifyOptions};
use crate::rows::{Cell, ColumnKind, Record, TableLayout};

pub(super) struct RecordComparator {
    /// For each column, whether its timestamps are compared.
    has_timestamps: Vec<bool>,
    pub(super) untimed_columns: Vec<String>,
    tolerance_seconds: u64,
    /// The origin of expiry times, because the two sides are read at different times.
    epoch: Instant,
}

/// A summary of a record, whose size is independent of its values.
pub(super) struct Digest {
    /// Covers the values, the write times, and which cells expire.
    pub(super) hash: u64,
    pub(super) expiries: Vec<u64>,
}

impl RecordComparator {
    pub(super) fn new(source: &TableLayout, target: &TableLayout, options: &VerifyOptions) -> Self {
        let columns = || {
            source
                .columns
                .iter()
                .zip(&target.columns)
                .map(|(in_source, in_target)| (in_source, in_source.has_timestamps && in_target.has_timestamps))
        };
        let untimed =
            columns().filter(|(column, has_timestamps)| !has_timestamps && column.kind != ColumnKind::Counter);
        Self {
            has_timestamps: columns().map(|(_, has_timestamps)| has_timestamps && !options.values_only).collect(),
            untimed_columns: untimed.map(|(column, _)| column.name.clone()).collect(),
            tolerance_seconds: options.ttl_tolerance.as_secs(),
            epoch: Instant::now(),
        }
    }

    pub(super) fn compute_digest(&self, record: &Record<'_>, read_at: Instant) -> Digest {
        let (mut hasher, mut expiries) = (DefaultHasher::new(), Vec::new());
        for cell in &record.cells {
            get_cell_content(cell).hash(&mut hasher);
            if self.has_timestamps[cell.column] {
                (cell.timestamp.micros, cell.timestamp.ttl == 0).hash(&mut hasher);
                expiries.extend(self.compute_expiry(cell, read_at));
            }
        }
        Digest { hash: hasher.finish(), expiries }
    }

    pub(super) fn digests_match(&self, a: &Digest, b: &Digest) -> bool {
        a.hash == b.hash && a.expiries.iter().zip(&b.expiries).all(|(&a, &b)| self.expiries_match(Some(a), Some(b)))
    }

    /// Finds the most severe difference between two records with the same key, and its column.
    pub(super) fn find_difference(
        &self,
        (in_source, source_read_at): (&Record<'_>, Instant),
        (in_target, target_read_at): (&Record<'_>, Instant),
    ) -> Option<(DifferenceKind, usize)> {
        let differs = |&column: &usize| {
            !in_source
                .cells_of(column)
                .iter()
                .map(get_cell_content)
                .eq(in_target.cells_of(column).iter().map(get_cell_content))
        };
        if let Some(column) = (0..self.has_timestamps.len()).find(differs) {
            return Some((DifferenceKind::Value, column));
        }
        let pairs =
            || in_source.cells.iter().zip(&in_target.cells).filter(|(cell, _)| self.has_timestamps[cell.column]);
        if let Some((cell, _)) = pairs().find(|(a, b)| a.timestamp.micros != b.timestamp.micros) {
            return Some((DifferenceKind::WriteTime, cell.column));
        }
        let mismatch = pairs().find(|(a, b)| {
            !self.expiries_match(self.compute_expiry(a, source_read_at), self.compute_expiry(b, target_read_at))
        });
        mismatch.map(|(cell, _)| (DifferenceKind::Expiry, cell.column))
    }

    /// The longest remaining TTL among the cells of `record` that expire within the tolerance, if any.
    pub(super) fn time_to_expiry(&self, record: &Record<'_>) -> Option<Duration> {
        let ttls = record.cells.iter().map(|cell| u64::from(cell.timestamp.ttl.unsigned_abs()));
        ttls.filter(|ttl| (1..=self.tolerance_seconds).contains(ttl)).max().map(Duration::from_secs)
    }

    fn compute_expiry(&self, cell: &Cell<'_>, read_at: Instant) -> Option<u64> {
        (cell.timestamp.ttl != 0)
            .then(|| (read_at - self.epoch).as_secs() + u64::from(cell.timestamp.ttl.unsigned_abs()))
    }

    fn expiries_match(&self, a: Option<u64>, b: Option<u64>) -> bool {
        a.zip(b).map_or(a == b, |(a, b)| a.abs_diff(b) <= self.tolerance_seconds)
    }
}

fn get_cell_content<'a>(cell: &Cell<'a>) -> (usize, usize, &'a [u8], &'a [u8]) {
    (cell.column, cell.position, cell.map_key, cell.value)
}
