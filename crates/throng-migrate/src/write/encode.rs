//! Converts a record's cells to idempotent statements: one for each timestamp, plus one for each collection with that
//! timestamp.

use std::borrow::Cow;

use super::TableWriter;
use super::batch::PageWrites;
use super::statements::{ColumnStatements, Statement};
use crate::rows::{Cell, CellTimestamp, ColumnKind, Record};

impl TableWriter {
    pub(super) fn encode<'a>(&'a self, record: &Record<'a>, writes: &mut PageWrites<'a>) {
        let layout = &self.source.layout;
        let is_row = record.key.len() == layout.key.len();
        let scalars = if is_row { &self.statements.rows } else { &self.statements.statics };
        writes.start_record(&record.key);

        // CQL does not expose a row's marker. The row is inserted with its oldest cell, so the marker expires with that
        // cell, and any delete that shadows the cell shadows the marker.
        let mut insert =
            self.statements.insert.as_ref().filter(|_| is_row && (self.row_markers || record.cells.is_empty()));
        let mut push_scalars = |writes: &mut PageWrites<'a>, timestamp: CellTimestamp, cells: &[Cell<'a>]| {
            let mut cells =
                cells.iter().filter(|cell| layout.columns[cell.column].kind == ColumnKind::Scalar).peekable();
            let update = scalars.update.as_ref().filter(|_| cells.peek().is_some());
            if let Some(statement) = insert.take().or(update) {
                let value = |&column| cells.next_if(|cell| cell.column == column).map(|cell| Cow::Borrowed(cell.value));
                writes.push(statement, timestamp, scalars.columns.iter().map(value));
            }
        };
        if record.cells.is_empty() {
            return push_scalars(writes, record.fallback_timestamp(layout), &[]);
        }

        let mut cells = Cow::Borrowed(&record.cells[..]);
        if !cells.is_sorted_by_key(|cell| cell.timestamp) {
            cells.to_mut().sort_by_key(|cell| cell.timestamp);
        }
        for group in cells.chunk_by(|a, b| a.timestamp == b.timestamp) {
            let timestamp = group[0].timestamp;
            push_scalars(writes, timestamp, group);
            for cells in group.chunk_by(|a, b| a.column == b.column) {
                match &self.statements.columns[cells[0].column] {
                    ColumnStatements::SetOrMap { add } => {
                        push_elements(writes, add, cells, layout.columns[cells[0].column].kind == ColumnKind::Map);
                    }
                    ColumnStatements::UserType { fields } => {
                        // A field that was added after the job started is not copied, like a column that was.
                        for (cell, field) in cells.iter().filter_map(|cell| Some((cell, fields.get(cell.position)?))) {
                            writes.push(field, timestamp, [Some(Cow::Borrowed(cell.value))]);
                        }
                    }
                    ColumnStatements::Scalar | ColumnStatements::Counter { .. } | ColumnStatements::List { .. } => {}
                }
            }
        }
    }
}

/// Pushes `cells`, which share a timestamp, as one collection.
pub(super) fn push_elements<'a>(
    writes: &mut PageWrites<'a>,
    statement: &'a Statement,
    cells: &[Cell<'_>],
    is_map: bool,
) {
    let mut bytes = (cells.len() as i32).to_be_bytes().to_vec();
    for item in cells.iter().flat_map(|cell| is_map.then_some(cell.map_key).into_iter().chain([cell.value])) {
        bytes.extend((item.len() as i32).to_be_bytes());
        bytes.extend(item);
    }
    writes.push(statement, cells[0].timestamp, [Some(Cow::Owned(bytes))]);
}
