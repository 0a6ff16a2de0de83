//! One row, encoded and decoded.

use crate::error::Result;
use crate::table::Table;

/// One row, still encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawRow<'a> {
    /// The complete key.
    pub key: &'a [u8],
    /// The non-key columns.
    pub value: &'a [u8],
}

/// A decoded row of one table. [`table!`](crate::table!) implements it.
pub trait Row<'a>: Sized {
    /// The table.
    const TABLE: &'static Table;

    /// Appends the row's key.
    fn put_key(&self, out: &mut Vec<u8>);

    /// Appends the row's non-key columns.
    fn put_value(&self, out: &mut Vec<u8>);

    /// Decodes `raw`. An error names the table and the key.
    fn decode(raw: RawRow<'a>) -> Result<Self>;
}
