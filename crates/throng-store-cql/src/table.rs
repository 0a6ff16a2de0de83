//! The tables of an open store, with their prepared statements.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;

use scylla::statement::prepared::PreparedStatement;
use throng_store::{Error, Result, Table};

use crate::statements::Statements;

pub(crate) struct CqlTable {
    pub(crate) table: &'static Table,
    pub(crate) statements: Statements,
    pub(crate) insert: PreparedStatement,
    pub(crate) delete: PreparedStatement,
    pub(crate) row_size: RowSizeEstimate,
}

/// The estimated size of a table's rows: the largest row of the previous page, and initially 256 KiB.
pub(crate) struct RowSizeEstimate(pub(crate) AtomicUsize);

impl Default for RowSizeEstimate {
    fn default() -> Self {
        Self(AtomicUsize::new(256 << 10))
    }
}

/// The tables, by id.
pub(crate) struct CqlTables(HashMap<u8, CqlTable>);

impl CqlTables {
    pub(crate) fn new(tables: Vec<CqlTable>) -> Self {
        Self(tables.into_iter().map(|table| (table.table.id, table)).collect())
    }

    pub(crate) fn get(&self, id: u8) -> Result<&CqlTable> {
        self.0.get(&id).ok_or_else(|| Error::Corruption(format!("no table has the id {id}")))
    }
}
