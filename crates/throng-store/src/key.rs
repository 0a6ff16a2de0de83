//! Encoded keys and key prefixes.

use crate::column::KeyPart;
use crate::table::{Order, Table};

/// A table and a prefix of its key columns. It identifies a partition, a range of rows within it, or one row.
///
/// The bytes of a table's keys sort in the table's stored order.
#[derive(Clone, Debug)]
pub struct Key {
    table: &'static Table,
    column_count: usize,
    bytes: Vec<u8>,
}

impl Key {
    /// Creates a key of `table` with no columns.
    pub fn new(table: &'static Table) -> Self {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(table.id);
        Self { table, column_count: 0, bytes }
    }

    /// Wraps the complete `encoded` key of a row that was read from `table`.
    pub fn from_row_key(table: &'static Table, encoded: &[u8]) -> Self {
        Self { table, column_count: table.partition.len() + table.clustering.len(), bytes: encoded.to_vec() }
    }

    /// Appends the next key column.
    pub fn with_column<C: KeyPart>(mut self, value: C::Value<'_>) -> Self {
        let Table { partition, clustering, order, .. } = self.table;
        debug_assert_eq!(
            partition.iter().chain(*clustering).nth(self.column_count).map(|column| column.kind),
            Some(C::KIND)
        );
        C::put_key(&value, *order == Order::Descending && self.column_count >= partition.len(), &mut self.bytes);
        self.column_count += 1;
        self
    }

    /// The table.
    pub fn table(&self) -> &'static Table {
        self.table
    }

    /// The encoded key.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The encoded partition key.
    pub fn partition(&self) -> &[u8] {
        self.table.get_partition_prefix(&self.bytes)
    }
}
