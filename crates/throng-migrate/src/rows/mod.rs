//! Reads rows without decoding values. `layout` defines the selected columns, `reader` fetches a `page` by key, and
//! `scan` fetches the pages of a token range.

mod layout;
mod page;
mod page_size;
mod reader;
mod scan;

pub(crate) use layout::{ColumnKind, TableLayout};
pub(crate) use page::{Cell, CellTimestamp, Page, Record, split_items};
pub(crate) use reader::TableReader;
pub(crate) use scan::{Cursor, RangeScan};
