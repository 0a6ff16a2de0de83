//! Batches of row mutations, in a storable encoding.

use std::cmp::Reverse;

use crate::error::{Error, Result};
use crate::key::Key;
use crate::row::{RawRow, Row};

/// The value length that marks a deletion.
const DELETED: u32 = u32::MAX;
/// The bit of the value length that marks a new row.
const NEW_ROW: u32 = 1 << 31;
/// The size of the key length and value length fields.
const HEADER_BYTES: usize = 6;

/// Puts and deletes of complete rows, in any tables. Of several mutations of one row, the last wins.
///
/// Mutations can have timestamps of their own, so that those of several commits share one write. The highest then wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WriteBatch {
    /// For each mutation: the key length (u16), the value length (u32), the key, the value. An empty key
    /// marks the timestamp (u64) of the mutations that follow.
    bytes: Vec<u8>,
}

/// One put or delete of a [`WriteBatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mutation<'a> {
    /// The row's complete key.
    pub key: &'a [u8],
    /// Its new value, or `None` to delete it.
    pub value: Option<&'a [u8]>,
    /// Its timestamp, if that is not the write's.
    pub timestamp: Option<u64>,
    /// Whether the key has never had a row, so that a store need not write the columns that have their defaults.
    pub is_new: bool,
}

impl WriteBatch {
    /// Writes every column of `row`.
    pub fn put<'a>(&mut self, row: &impl Row<'a>) {
        self.push(|out| row.put_key(out), Some(|out: &mut Vec<u8>| row.put_value(out)));
    }

    /// Writes a row that is encoded already.
    pub fn put_raw(&mut self, row: RawRow) {
        self.push(|out| out.extend_from_slice(row.key), Some(|out: &mut Vec<u8>| out.extend_from_slice(row.value)));
    }

    /// [`Self::put_raw`] for a key that has never had a row.
    pub fn put_new_raw(&mut self, row: RawRow) {
        let header = self.bytes.len();
        self.put_raw(row);
        self.bytes[header + 2..][..4].copy_from_slice(&(row.value.len() as u32 | NEW_ROW).to_le_bytes());
    }

    /// Deletes the row with the complete `key`.
    pub fn delete(&mut self, key: &Key) {
        self.delete_raw(key.as_bytes());
    }

    /// Deletes the row at a key that is encoded already.
    pub fn delete_raw(&mut self, key: &[u8]) {
        self.push(|out| out.extend_from_slice(key), None::<fn(&mut Vec<u8>)>);
    }

    /// Adds `mutation`. Its timestamp, if it has one, also applies to later mutations that have none.
    pub fn push_mutation(&mut self, Mutation { key, value, timestamp, is_new }: Mutation) {
        timestamp.into_iter().for_each(|timestamp| self.push_timestamp(timestamp));
        match value {
            Some(value) if is_new => self.put_new_raw(RawRow { key, value }),
            Some(value) => self.put_raw(RawRow { key, value }),
            None => self.delete_raw(key),
        }
    }

    /// Adds the mutations of `other`. Those without a timestamp get `timestamp`.
    pub fn append_at(&mut self, other: &Self, timestamp: u64) {
        self.push_timestamp(timestamp);
        self.bytes.extend_from_slice(&other.bytes);
    }

    fn push_timestamp(&mut self, timestamp: u64) {
        self.put_raw(RawRow { key: &[], value: &timestamp.to_le_bytes() });
    }

    fn push(&mut self, key: impl FnOnce(&mut Vec<u8>), value: Option<impl FnOnce(&mut Vec<u8>)>) {
        let header = self.bytes.len();
        self.bytes.reserve(256);
        self.bytes.extend_from_slice(&[0; HEADER_BYTES]);
        key(&mut self.bytes);
        let key_end = self.bytes.len();
        let key_length = u16::try_from(key_end - header - HEADER_BYTES).expect("a key is under 64 KiB");
        let value_length = value.map_or(DELETED, |value| {
            value(&mut self.bytes);
            (self.bytes.len() - key_end) as u32
        });
        self.bytes[header..][..2].copy_from_slice(&key_length.to_le_bytes());
        self.bytes[header + 2..][..4].copy_from_slice(&value_length.to_le_bytes());
    }

    /// Whether the batch has no mutations.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The encoded mutations, which [`Self::from_bytes`] decodes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Decodes the output of [`Self::as_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut rest = bytes;
        while !rest.is_empty() {
            let offset = bytes.len() - rest.len();
            take_record(&mut rest, &mut None).ok_or_else(|| {
                Error::corrupt(format!(
                    "a write batch of {} bytes has a truncated mutation at byte {offset}",
                    bytes.len()
                ))
            })?;
        }
        Ok(Self { bytes: bytes.to_vec() })
    }

    /// The mutations, in insertion order.
    pub fn changes(&self) -> impl Iterator<Item = Mutation<'_>> {
        let mut rest = self.bytes.as_slice();
        let mut timestamp = None;
        std::iter::from_fn(move || take_record(&mut rest, &mut timestamp)).filter(|mutation| !mutation.key.is_empty())
    }

    /// Returns the winning mutation of each row in `writes`, sorted by key, so that those of a partition are contiguous.
    pub fn deduplicate_mutations<'a>(writes: impl IntoIterator<Item = &'a Self>) -> Vec<Mutation<'a>> {
        let mut mutations: Vec<_> = writes.into_iter().flat_map(Self::changes).collect();
        mutations.reverse();
        mutations.sort_by_key(|mutation| (mutation.key, Reverse(mutation.timestamp)));
        mutations.dedup_by_key(|mutation| mutation.key);
        mutations
    }
}

/// Takes a mutation, or a marker that replaces `timestamp`.
fn take_record<'a>(input: &mut &'a [u8], timestamp: &mut Option<u64>) -> Option<Mutation<'a>> {
    let &[k0, k1, v0, v1, v2, v3] = input.split_off(..HEADER_BYTES)? else { return None };
    let key = input.split_off(..usize::from(u16::from_le_bytes([k0, k1])))?;
    let (value, is_new) = match u32::from_le_bytes([v0, v1, v2, v3]) {
        DELETED => (None, false),
        length => (Some(input.split_off(..(length & !NEW_ROW) as usize)?), length & NEW_ROW != 0),
    };
    if key.is_empty() {
        *timestamp = Some(u64::from_le_bytes(value?.try_into().ok()?));
    }
    Some(Mutation { key, value, timestamp: *timestamp, is_new })
}
