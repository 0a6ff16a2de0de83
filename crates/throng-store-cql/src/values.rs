//! Converts rows to and from CQL values. No value is written as null, because that would be a tombstone.

use scylla::deserialize::row::ColumnIterator;
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use throng_store::{
    Blob, Bool, Codec, Column, ColumnType, Error, KeyPart, LabeledCount, LabeledCountList, Order, Result, Table, Text,
    TextList, TimestampMillis, U64,
};

/// The length of a bound value that is not set, which writes neither a cell nor a tombstone.
const UNSET: [u8; 4] = (-2_i32).to_be_bytes();

/// Length-prefixed values in CQL's encoding: the bound values of a statement, or the body of a tuple or list.
#[derive(Clone)]
pub(crate) struct BoundValues(Vec<u8>);

impl Default for BoundValues {
    /// Allocates capacity for a typical message.
    fn default() -> Self {
        Self(Vec::with_capacity(320))
    }
}

/// The value of one key column.
#[derive(Clone, Copy)]
pub(crate) enum KeyValue<'a> {
    Text(&'a str),
    U64(u64),
}

/// Decodes the columns that are present in `key`: the partition key, and then any clustering columns.
pub(crate) fn decode_key<'a>(table: &Table, key: &'a [u8]) -> Result<Vec<KeyValue<'a>>> {
    decode_columns(list_key_columns(table), table.partition.len(), key.get(1..).unwrap_or_default())
        .map_err(|error| error.with_row_context(table.name, Some(key)))
}

/// Decodes the clustering columns that are present in `encoded`, which is a key without its partition prefix.
pub(crate) fn decode_clustering_columns<'a>(table: &Table, encoded: &'a [u8]) -> Result<Vec<KeyValue<'a>>> {
    decode_columns(list_key_columns(table).skip(table.partition.len()), 0, encoded)
}

fn decode_columns<'a, 'b>(
    columns: impl Iterator<Item = (&'b Column, bool)>,
    required_count: usize,
    mut rest: &'a [u8],
) -> Result<Vec<KeyValue<'a>>> {
    let mut key_values = Vec::new();
    for (column, descending) in columns {
        if rest.is_empty() && key_values.len() >= required_count {
            break;
        }
        key_values.push(match column.kind {
            ColumnType::U64 => KeyValue::U64(U64::take_key(&mut rest, descending)?),
            _ => KeyValue::Text(Text::take_key(&mut rest, descending)?),
        });
    }
    Ok(key_values)
}

fn list_key_columns(table: &Table) -> impl Iterator<Item = (&Column, bool)> {
    let clustering = table.clustering.iter().map(|column| (column, table.order == Order::Descending));
    table.partition.iter().map(|column| (column, false)).chain(clustering)
}

impl BoundValues {
    fn push(&mut self, value: &[u8]) -> &mut Self {
        self.0.extend_from_slice(&(value.len() as u32).to_be_bytes());
        self.0.extend_from_slice(value);
        self
    }

    pub(crate) fn push_bigint(&mut self, value: u64) -> &mut Self {
        self.push(&value.to_be_bytes())
    }

    pub(crate) fn push_limit(&mut self, row_count: usize) -> &mut Self {
        self.push(&i32::try_from(row_count).unwrap_or(i32::MAX).to_be_bytes())
    }

    pub(crate) fn push_key_values(&mut self, key_values: &[KeyValue]) -> &mut Self {
        key_values.iter().fold(self, |cells, key_value| match key_value {
            KeyValue::Text(text) => cells.push(text.as_bytes()),
            KeyValue::U64(value) => cells.push_bigint(*value),
        })
    }

    pub(crate) fn push_tuple(&mut self, key_values: &[KeyValue]) -> &mut Self {
        self.push(&Self::default().push_key_values(key_values).0)
    }

    pub(crate) fn push_list<T>(
        &mut self,
        items: &[T],
        item: impl for<'a> Fn(&'a mut Self, &T) -> &'a mut Self,
    ) -> &mut Self {
        let mut list = Self((items.len() as u32).to_be_bytes().to_vec());
        self.push(&items.iter().fold(&mut list, item).0)
    }

    /// Appends every column of a row's encoded `value`. If the row `is_new`, those with default values are not set.
    pub(crate) fn push_row_value(&mut self, table: &Table, mut value: &[u8], is_new: bool) -> Result<&mut Self> {
        let value = &mut value;
        for column in table.values {
            // A default is encoded as one zero byte, and is omitted at the end of the row.
            if is_new && let [] | [0, ..] = value {
                value.split_off_first();
                self.0.extend_from_slice(&UNSET);
                continue;
            }
            match column.kind {
                ColumnType::Text => self.push(Text::take(value)?.as_bytes()),
                ColumnType::Blob => self.push(Blob::take(value)?),
                ColumnType::U64 => self.push_bigint(U64::take(value)?),
                ColumnType::Bool => self.push(&[Bool::take(value)?.into()]),
                ColumnType::TimestampMillis => {
                    self.push(&TimestampMillis::take(value)?.unwrap_or(TimestampMillis::NONE_IN_CQL).to_be_bytes())
                }
                ColumnType::TextList => {
                    self.push_list(&TextList::take(value)?, |list, text| list.push(text.as_bytes()))
                }
                ColumnType::LabeledCountList => self.push_list(&LabeledCountList::take(value)?, |list, count| {
                    list.push_tuple(&[
                        KeyValue::Text(count.label),
                        KeyValue::U64(count.total),
                        KeyValue::U64(count.listed),
                    ])
                }),
            };
        }
        Ok(self)
    }
}

impl SerializeRow for BoundValues {
    fn serialize(&self, _: &RowSerializationContext<'_>, writer: &mut RowWriter) -> Result<(), SerializationError> {
        let mut rest = self.0.as_slice();
        while !rest.is_empty() {
            if let Some(remaining) = rest.strip_prefix(&UNSET) {
                rest = remaining;
                writer.make_cell_writer().set_unset();
                continue;
            }
            let cell = take_cell(&mut rest).map_err(SerializationError::new)?;
            writer.make_cell_writer().set_value(cell).map_err(SerializationError::new)?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Encodes a CQL `row` that has every column of `table` into `key` and `value`. A null becomes the column's default.
pub(crate) fn encode_row(table: &Table, row: ColumnIterator, key: &mut Vec<u8>, value: &mut Vec<u8>) -> Result<()> {
    let mut cells = row.map(|column| column.ok().map(|column| column.slice.map_or(&[][..], |slice| slice.as_slice())));
    let mut next = || cells.next().flatten().ok_or_else(|| Error::corrupt("missing or truncated column"));
    encode_key(table, &mut next, key).map_err(|error| error.with_row_context(table.name, None))?;
    encode_value(table, next, value).map_err(|error| error.with_row_context(table.name, Some(key)))
}

fn encode_key<'a>(table: &Table, mut next: impl FnMut() -> Result<&'a [u8]>, key: &mut Vec<u8>) -> Result<()> {
    key.clear();
    key.push(table.id);
    for (column, descending) in list_key_columns(table) {
        match column.kind {
            ColumnType::U64 => U64::put_key(&decode_bigint(next()?)?, descending, key),
            _ => Text::put_key(&decode_text(next()?)?, descending, key),
        }
    }
    Ok(())
}

fn encode_value<'a>(table: &Table, mut next: impl FnMut() -> Result<&'a [u8]>, value: &mut Vec<u8>) -> Result<()> {
    value.clear();
    let mut end = 0;
    for column in table.values {
        let start = value.len();
        let cell = next()?;
        match column.kind {
            _ if cell.is_empty() => value.push(0),
            ColumnType::Text | ColumnType::Blob => Blob::put(&cell, value),
            ColumnType::U64 => U64::put(&decode_bigint(cell)?, value),
            ColumnType::Bool => Bool::put(&(cell != [0]), value),
            ColumnType::TimestampMillis => TimestampMillis::put(
                &Some(decode_bigint(cell)? as i64).filter(|&time| time != TimestampMillis::NONE_IN_CQL),
                value,
            ),
            ColumnType::TextList => TextList::put(&decode_list(cell, decode_text)?, value),
            ColumnType::LabeledCountList => LabeledCountList::put(&decode_list(cell, decode_labeled_count)?, value),
        }
        if value[start..] != [0] {
            end = value.len();
        }
    }
    value.truncate(end);
    Ok(())
}

fn take_cell<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let (length, rest) = input.split_first_chunk().ok_or_else(|| Error::corrupt("truncated cell length"))?;
    *input = rest;
    input.split_off(..u32::from_be_bytes(*length) as usize).ok_or_else(|| Error::corrupt("truncated cell"))
}

fn decode_bigint(cell: &[u8]) -> Result<u64> {
    cell.try_into().map(u64::from_be_bytes).map_err(|_| Error::corrupt(format!("bigint of {} bytes", cell.len())))
}

fn decode_text(cell: &[u8]) -> Result<&str> {
    str::from_utf8(cell).map_err(|_| Error::corrupt("invalid UTF-8"))
}

fn decode_labeled_count(mut tuple: &[u8]) -> Result<LabeledCount<'_>> {
    let mut next = || take_cell(&mut tuple);
    Ok(LabeledCount { label: decode_text(next()?)?, total: decode_bigint(next()?)?, listed: decode_bigint(next()?)? })
}

fn decode_list<'a, T>(list: &'a [u8], item: fn(&'a [u8]) -> Result<T>) -> Result<Vec<T>> {
    let (count, mut rest) = list.split_first_chunk().ok_or_else(|| Error::corrupt("truncated list length"))?;
    (0..u32::from_be_bytes(*count)).map(|_| item(take_cell(&mut rest)?)).collect()
}
