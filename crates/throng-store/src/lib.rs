//! The storage interface: ordered wide rows. This crate has no database driver and no chat logic.
//!
//! - [`table!`] declares a table once. Its CQL schema, statements and encoding are derived from that.
//! - [`Store`] is the trait that each back end implements: range queries, write batches, table scans and
//!   compare-and-swap registers. It guarantees only what CQL does.
//! - [`InstrumentedStore`] counts the calls to a store. The feature `testing` adds the module `testing`, with
//!   fault-injecting stores and the conformance suite.

mod column;
mod error;
mod instrumented;
mod key;
mod range_query;
mod row;
mod rows;
mod store;
mod table;
mod table_macro;
mod table_scan;
#[cfg(feature = "testing")]
pub mod testing;
mod token_range;
mod write_batch;

pub use column::{
    Blob, Bool, Codec, ColumnType, KeyPart, LabeledCount, LabeledCountList, Text, TextList, TimestampMillis, U64,
};
pub use error::{Error, FormatMismatch, Result};
pub use instrumented::{Counters, InstrumentedStore};
pub use key::Key;
pub use range_query::RangeQuery;
pub use row::{RawRow, Row};
pub use rows::Rows;
pub use store::{Capabilities, DiskUsage, Register, Store};
pub use table::{Column, Order, Schema, Table};
pub use table_scan::{ScanPage, ScanStart, TableScan};
pub use token_range::TokenRange;
pub use write_batch::{Mutation, WriteBatch};
