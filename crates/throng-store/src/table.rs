//! Tables, each declared once.

use std::time::Duration;

use crate::column::ColumnType;

/// Every table of a store, and the version of their format.
#[derive(Debug)]
pub struct Schema {
    /// The current format version, which a new store records. The caller must migrate a store with an earlier one.
    pub version: u32,
    /// The tables. Opening a store adds the tables and the trailing value columns that it lacks.
    pub tables: &'static [&'static Table],
    /// The tables of earlier versions, for migrations. They are never created, and a missing one reads as empty.
    pub retired_tables: &'static [&'static Table],
}

impl Schema {
    /// Whether a store with the format `version` can be opened.
    pub fn supports_version(&self, version: u32) -> bool {
        (1..=self.version).contains(&version)
    }

    /// Returns the current or retired table that the encoded `key` belongs to.
    pub fn find_table(&self, key: &[u8]) -> Option<&'static Table> {
        self.tables.iter().chain(self.retired_tables).copied().find(|table| key.first() == Some(&table.id))
    }
}

/// A table: partitions of rows, ordered within each partition.
#[derive(Debug)]
pub struct Table {
    /// Its name in CQL.
    pub name: &'static str,
    /// The first byte of its keys, from 1 to 127. Other values are reserved for the back ends.
    pub id: u8,
    /// The partition key.
    pub partition: &'static [Column],
    /// The clustering key. If it is empty, a partition has one row.
    pub clustering: &'static [Column],
    /// The direction in which rows are stored, and in which they are cheapest to read.
    pub order: Order,
    /// The non-key columns.
    pub values: &'static [Column],
    /// The minimum time for which a row is kept after it is written. It may be readable for slightly longer.
    pub ttl: Option<Duration>,
}

impl Table {
    /// Returns the prefix of the encoded `key` that identifies its partition.
    pub fn get_partition_prefix<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        let end = self.partition.iter().fold(1, |start, column| match column.kind {
            ColumnType::U64 => start + size_of::<u64>(),
            _ => start + key.iter().skip(start).take_while(|&&byte| byte != 0).count() + 1,
        });
        key.get(..end).unwrap_or(key)
    }
}

/// A column of a table.
#[derive(Debug)]
pub struct Column {
    /// Its name in CQL.
    pub name: &'static str,
    /// Its type.
    pub kind: ColumnType,
}

/// The stored order of a partition's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Lowest first.
    Ascending,
    /// Highest first. It requires a clustering key of one integer.
    Descending,
}
