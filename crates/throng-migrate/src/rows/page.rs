//! A response, split into cells that borrow its bytes.

use std::iter;
use std::ops::Range;

use scylla::deserialize::row::ColumnIterator;
use scylla::response::query_result::{QueryResult, QueryRowsResult};
use tokio::time::Instant;

use super::{ColumnKind, TableLayout};
use crate::Side;
use crate::request_error::RequestError;

/// A cell's write time and remaining TTL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CellTimestamp {
    pub(crate) micros: i64,
    /// In seconds from when the page was read. 0 means no expiry.
    pub(crate) ttl: i32,
}

/// The unit that has one timestamp: a scalar value, a collection element, or a field.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    /// An index into the layout's columns.
    pub(crate) column: usize,
    /// Its index in its collection or user-defined type.
    pub(crate) position: usize,
    /// Empty unless it is in a map.
    pub(crate) map_key: &'a [u8],
    pub(crate) value: &'a [u8],
    pub(crate) timestamp: CellTimestamp,
}

/// A row, or the static columns of a partition, which have only the partition's key. Nulls have no cell.
#[derive(Clone, Default)]
pub(crate) struct Record<'a> {
    pub(crate) key: Vec<&'a [u8]>,
    /// In the order of their columns.
    pub(crate) cells: Vec<Cell<'a>>,
}

impl<'a> Record<'a> {
    pub(crate) fn cells_of(&self, column: usize) -> &[Cell<'a>] {
        let start = self.cells.partition_point(|cell| cell.column < column);
        &self.cells[start..self.cells.partition_point(|cell| cell.column <= column)]
    }

    /// The timestamp to use where the server reports none: an element on an older server, or a key-only row.
    ///
    /// Its write time is the oldest of the record's cells, or else 0, so any write after the row was read wins. Its TTL
    /// is the longest of those cells, or else the table's default.
    pub(crate) fn fallback_timestamp(&self, layout: &TableLayout) -> CellTimestamp {
        let known_timestamps =
            || self.cells.iter().filter(|cell| layout.columns[cell.column].has_timestamps).map(|cell| cell.timestamp);
        CellTimestamp {
            micros: known_timestamps().map(|timestamp| timestamp.micros).min().unwrap_or(0),
            ttl: known_timestamps()
                .map(|timestamp| timestamp.ttl)
                .max_by_key(|&ttl| (ttl == 0, ttl))
                .unwrap_or(layout.default_ttl),
        }
    }
}

pub(crate) struct Page {
    rows: QueryRowsResult,
    side: Side,
    pub(crate) read_at: Instant,
    /// Whether the first row belongs to the last partition of the previous page.
    pub(super) continues_partition: bool,
}

impl Page {
    pub(super) fn new(side: Side, result: QueryResult) -> Result<Self, RequestError> {
        let rows = result.into_rows_result().map_err(|error| RequestError::malformed(side, error))?;
        Ok(Self { rows, side, read_at: Instant::now(), continues_partition: false })
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.rows_num()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.rows.rows_bytes_size()
    }

    /// The partition key of the row at `index`.
    pub(super) fn get_partition_key(&self, layout: &TableLayout, index: usize) -> Option<Vec<&[u8]>> {
        let mut row = self.rows.rows::<ColumnIterator>().ok()?.nth(index)?.ok()?;
        (0..layout.partition_len).map(|_| read_next_value(&mut row)?).collect()
    }

    /// Visits each record in order. A partition's static record comes once, before its rows.
    pub(crate) fn visit<'a>(
        &'a self,
        layout: &TableLayout,
        visit: impl FnMut(&Record<'a>),
    ) -> Result<(), RequestError> {
        self.try_visit(layout, visit).ok_or_else(|| {
            RequestError::malformed(self.side, format_args!("a row does not match the columns of {}", layout.table))
        })
    }

    /// Finds the record whose key has `key_len` columns, in a page of at most one row.
    pub(crate) fn find_record(&self, layout: &TableLayout, key_len: usize) -> Result<Option<Record<'_>>, RequestError> {
        let mut found = None;
        self.visit(layout, |record| {
            if record.key.len() == key_len {
                found = Some(record.clone());
            }
        })?;
        Ok(found)
    }

    fn try_visit<'a>(&'a self, layout: &TableLayout, mut visit: impl FnMut(&Record<'a>)) -> Option<()> {
        let (mut row, mut statics) = (Record::default(), Record::default());
        for (index, values) in self.rows.rows::<ColumnIterator>().ok()?.enumerate() {
            let mut values = values.ok()?;
            row.key.clear();
            for _ in 0..layout.key.len() {
                // The clustering key is null where a partition has only static columns.
                row.key.extend(read_next_value(&mut values)?);
            }
            if layout.static_len > 0 {
                read_cells(layout, 0..layout.static_len, &mut values, &mut statics)?;
                let partition = row.key.get(..layout.partition_len)?;
                let is_visited = if index == 0 { self.continues_partition } else { statics.key == partition };
                partition.clone_into(&mut statics.key);
                if !is_visited && !statics.cells.is_empty() {
                    visit(&statics);
                }
            }
            if row.key.len() == layout.key.len() {
                read_cells(layout, layout.static_len..layout.columns.len(), &mut values, &mut row)?;
                visit(&row);
            } else if layout.static_len == 0 {
                return None;
            }
        }
        Some(())
    }
}

/// Returns `None` for a malformed response, and `Some(None)` for a null.
fn read_next_value<'a>(values: &mut ColumnIterator<'a, '_>) -> Option<Option<&'a [u8]>> {
    Some(values.next()?.ok()?.slice.map(|slice| slice.as_slice()))
}

fn read_cells<'a>(
    layout: &TableLayout,
    columns: Range<usize>,
    values: &mut ColumnIterator<'a, '_>,
    record: &mut Record<'a>,
) -> Option<()> {
    record.cells.clear();
    let mut has_untimed_cells = false;
    for column in columns {
        let (kind, has_timestamps) = (&layout.columns[column].kind, layout.columns[column].has_timestamps);
        let value = read_next_value(values)?;
        let (time, ttl) =
            if has_timestamps { (read_next_value(values)?, read_next_value(values)?) } else { (None, None) };
        let Some(value) = value else { continue };
        has_untimed_cells |= !has_timestamps;
        let mut items = match kind {
            ColumnKind::Scalar | ColumnKind::Counter => {
                record.cells.push(Cell {
                    column,
                    position: 0,
                    map_key: &[],
                    value,
                    timestamp: decode_timestamp(has_timestamps, time, ttl)?,
                });
                continue;
            }
            ColumnKind::UserType(_) => split_items(value),
            ColumnKind::Set | ColumnKind::Map | ColumnKind::List => split_items(value.get(4..)?),
        };
        let [mut times, mut ttls] =
            [time, ttl].map(|list| split_items(list.and_then(|list| list.get(4..)).unwrap_or(&[])));
        let mut position = 0;
        while let Some(item) = items.next() {
            let (map_key, value) = if *kind == ColumnKind::Map { (item?, items.next()?) } else { (&[][..], item) };
            let (time, ttl) = (times.next().flatten(), ttls.next().flatten());
            if let Some(value) = value {
                record.cells.push(Cell {
                    column,
                    position,
                    map_key,
                    value,
                    timestamp: decode_timestamp(has_timestamps, time, ttl)?,
                });
            }
            position += 1;
        }
    }
    if has_untimed_cells {
        let fallback = record.fallback_timestamp(layout);
        record
            .cells
            .iter_mut()
            .filter(|cell| !layout.columns[cell.column].has_timestamps)
            .for_each(|cell| cell.timestamp = fallback);
    }
    Some(())
}

fn decode_timestamp(has_timestamps: bool, time: Option<&[u8]>, ttl: Option<&[u8]>) -> Option<CellTimestamp> {
    if !has_timestamps {
        return Some(CellTimestamp::default());
    }
    let ttl = match ttl {
        // A cell in its last second may report a TTL of 0, which would be written as no expiry.
        Some(ttl) => i32::from_be_bytes(ttl.try_into().ok()?).max(1),
        None => 0,
    };
    Some(CellTimestamp { micros: i64::from_be_bytes(time?.try_into().ok()?), ttl })
}

/// Iterates over length-prefixed items, the encoding of collections and user-defined types.
pub(crate) fn split_items(mut bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let (item, rest) = rest.split_at_checked(length.unwrap_or(0))?;
        bytes = rest;
        Some(length.map(|_| item))
    })
}
