//! Statements with their values, and how they are grouped into requests.

use std::borrow::Cow;
use std::ops::Range;

use scylla::errors::ExecutionError;
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::batch::{Batch, BatchType};
use tokio::time::Instant;

use super::statements::{Marker, Statement};
use crate::cluster::Cluster;
use crate::request_error::RequestError;
use crate::rows::{CellTimestamp, Page, TableLayout};

/// A single-partition batch is one mutation, so only the server's mutation size limit applies.
const MAX_STATEMENTS: usize = 256;
const MAX_BYTES: usize = 128 << 10;
/// A multi-partition batch stays below Cassandra's default warning thresholds. Rows arrive in token order, so its
/// partitions nearly always share their replicas, and the coordinator is one of them.
const MAX_MIXED_PARTITIONS: usize = 10;
const MAX_MIXED_BYTES: usize = 5 << 10;
/// The bytes that the server counts for a cell in addition to its value.
const CELL_OVERHEAD_BYTES: usize = 24;

/// `None` is left unset: a null would write a tombstone.
type Value<'a> = Option<Cow<'a, [u8]>>;

/// The writes for a page, in a few flat vectors so that a row costs no allocation.
pub(super) struct PageWrites<'a> {
    writes: Vec<Write<'a>>,
    keys: Vec<&'a [u8]>,
    values: Vec<Value<'a>>,
    /// The key of the current record. `partition` is the index of its partition.
    key: Range<usize>,
    partition: usize,
    partition_len: usize,
    read_at: Instant,
}

struct Write<'a> {
    statement: &'a Statement,
    key: Range<usize>,
    values: Range<usize>,
    timestamp: CellTimestamp,
    partition: usize,
    bytes: usize,
}

impl<'a> PageWrites<'a> {
    pub(super) fn new(page: &Page, layout: &TableLayout) -> Self {
        Self {
            writes: Vec::with_capacity(page.len()),
            keys: Vec::with_capacity(page.len() * layout.key.len()),
            values: Vec::with_capacity(page.len() * layout.columns.len()),
            key: 0..0,
            partition: 0,
            partition_len: layout.partition_len,
            read_at: page.read_at,
        }
    }

    /// Starts the writes of the record at `key`.
    pub(super) fn start_record(&mut self, key: &[&'a [u8]]) {
        self.partition += usize::from(!self.keys[self.key.clone()].starts_with(&key[..self.partition_len]));
        self.key = self.keys.len()..self.keys.len() + key.len();
        self.keys.extend(key);
    }

    pub(super) fn push(
        &mut self,
        statement: &'a Statement,
        timestamp: CellTimestamp,
        values: impl IntoIterator<Item = Value<'a>>,
    ) {
        let start = self.values.len();
        self.values.extend(values);
        let bound = self.values[start..].iter().flatten().map(|value| value.len());
        let bytes = bound
            .chain(self.keys[self.key.clone()].iter().map(|key| key.len()))
            .map(|len| len + CELL_OVERHEAD_BYTES)
            .sum();
        let (key, values) = (self.key.clone(), start..self.values.len());
        self.writes.push(Write { statement, key, values, timestamp, partition: self.partition, bytes });
    }

    pub(super) fn len(&self) -> usize {
        self.writes.len()
    }

    pub(super) fn get_key(&self, index: usize) -> &[&'a [u8]] {
        &self.keys[self.writes[index].key.clone()]
    }

    pub(super) fn split_into_batches(&self) -> Vec<Range<usize>> {
        let mut batches: Vec<Range<usize>> = Vec::new();
        let mut bytes = 0;
        for (index, write) in self.writes.iter().enumerate() {
            bytes += write.bytes;
            let fits = |batch: &&mut Range<usize>| match write.partition - self.writes[batch.start].partition {
                0 => batch.len() < MAX_STATEMENTS && bytes <= MAX_BYTES,
                // A partition that does not fit completely starts a new batch, where the larger limits apply.
                other_partitions => {
                    other_partitions < MAX_MIXED_PARTITIONS
                        && bytes + self.remaining_partition_bytes(index) <= MAX_MIXED_BYTES
                }
            };
            match batches.last_mut().filter(fits) {
                Some(batch) => batch.end += 1,
                None => {
                    batches.push(index..index + 1);
                    bytes = write.bytes;
                }
            }
        }
        batches
    }

    fn remaining_partition_bytes(&self, index: usize) -> usize {
        let remaining_range = self.writes[index + 1..].iter().take(MAX_STATEMENTS);
        remaining_range
            .take_while(|write| write.partition == self.writes[index].partition)
            .map(|write| write.bytes)
            .sum()
    }

    /// Sends the idempotent writes in `batch`, with retries.
    pub(super) async fn send(&self, target: &Cluster, batch: Range<usize>) -> Result<(), RequestError> {
        target.send_with_retries(|| self.execute_batch(target, batch.clone(), BatchType::Unlogged, true)).await
    }

    /// Sends all writes, which are in one partition and not idempotent, as one atomic batch without retries.
    pub(super) async fn send_once(&self, target: &Cluster, kind: BatchType) -> Result<(), RequestError> {
        target.send_once(&target.request_throttle, || self.execute_batch(target, 0..self.len(), kind, false)).await
    }

    #[expect(
        clippy::result_large_err,
        reason = "`Cluster::send_once` takes the driver's error and converts it immediately"
    )]
    async fn execute_batch(
        &self,
        target: &Cluster,
        range: Range<usize>,
        kind: BatchType,
        idempotent: bool,
    ) -> Result<(), ExecutionError> {
        let writes = &self.writes[range];
        let mut batch = Batch::new_with_statements(
            kind,
            writes.iter().map(|write| write.statement.prepared.clone().into()).collect(),
        );
        batch.set_is_idempotent(idempotent);
        let age_seconds = self.read_at.elapsed().as_secs() as i32;
        let values: Vec<_> = writes.iter().map(|write| BoundValues { writes: self, write, age_seconds }).collect();
        // The driver's future is large, and most requests of a page spend their time waiting for the throttle.
        Box::pin(target.session.batch(&batch, values)).await.map(drop)
    }
}

struct BoundValues<'a> {
    writes: &'a PageWrites<'a>,
    write: &'a Write<'a>,
    /// Seconds since the page was read.
    age_seconds: i32,
}

impl SerializeRow for BoundValues<'_> {
    fn serialize(&self, _: &RowSerializationContext<'_>, row: &mut RowWriter) -> Result<(), SerializationError> {
        let Write { statement, key, values, timestamp, .. } = self.write;
        let mut bind = |value: Option<&[u8]>| match value {
            Some(bytes) => row.make_cell_writer().set_value(bytes).map(drop).map_err(SerializationError::new),
            None => {
                row.make_cell_writer().set_unset();
                Ok(())
            }
        };
        statement.markers.iter().try_for_each(|marker| match marker {
            Marker::Key => self.writes.keys[key.clone()].iter().try_for_each(|key| bind(Some(key))),
            Marker::Values => self.writes.values[values.clone()].iter().try_for_each(|value| bind(value.as_deref())),
            Marker::Time => bind(Some(&timestamp.micros.to_be_bytes())),
            Marker::Ttl => bind(Some(&compute_remaining_ttl(timestamp.ttl, self.age_seconds).to_be_bytes())),
        })
    }

    fn is_empty(&self) -> bool {
        false
    }
}

/// Returns 0 only for a cell that never expires. It must be bound explicitly, or the table's default TTL would apply.
fn compute_remaining_ttl(ttl: i32, seconds: i32) -> i32 {
    if ttl == 0 { 0 } else { (ttl - seconds).max(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elapsed_ttl_does_not_become_unlimited() {
        assert_eq!(
            [(0, 5), (60, 5), (5, 5), (1, 5)].map(|(ttl, age_seconds)| compute_remaining_ttl(ttl, age_seconds)),
            [0, 55, 1, 1]
        );
    }
}
