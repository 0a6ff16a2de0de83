//! The result of a read.

use std::ops::Range;

use crate::error::Result;
use crate::row::{RawRow, Row};

/// Rows, packed into one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    bytes: Vec<u8>,
    /// The end offsets of each row's key and value in `bytes`.
    ends: Vec<(u32, u32)>,
    value_bytes: usize,
}

impl Rows {
    /// Allocates capacity for `row_count` rows of typical size.
    pub fn with_capacity(row_count: usize) -> Self {
        Self { bytes: Vec::with_capacity(row_count * 160), ends: Vec::with_capacity(row_count), value_bytes: 0 }
    }

    /// Copies `rows` into buffers with no spare capacity.
    pub fn packed<'a>(rows: impl Iterator<Item = RawRow<'a>> + Clone) -> Self {
        let (count, bytes) = rows.clone().fold((0, 0), |sum, row| (sum.0 + 1, sum.1 + row.key.len() + row.value.len()));
        let mut packed = Self { bytes: Vec::with_capacity(bytes), ends: Vec::with_capacity(count), value_bytes: 0 };
        rows.for_each(|row| packed.push(row));
        packed
    }

    /// The allocated heap memory.
    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<(u32, u32)>()
    }

    /// Appends a row.
    #[inline]
    pub fn push(&mut self, row: RawRow) {
        self.bytes.extend_from_slice(row.key);
        let key_end = self.bytes.len();
        self.bytes.extend_from_slice(row.value);
        let end = u32::try_from(self.bytes.len()).expect("a read is bounded far below 4 GiB");
        self.ends.push((key_end as u32, end));
        self.value_bytes += row.value.len();
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The size of the rows, without their keys.
    pub fn value_bytes(&self) -> usize {
        self.value_bytes
    }

    /// The rows, encoded.
    pub fn raw(&self) -> impl DoubleEndedIterator<Item = RawRow<'_>> + ExactSizeIterator {
        (0..self.len()).map(|index| self.get_row(index))
    }

    /// Returns the number of leading rows that satisfy `predicate`, by binary search. The rows must be partitioned by
    /// it.
    pub fn partition_point(&self, predicate: impl Fn(RawRow) -> bool) -> usize {
        let get_index = |ends: &_| self.ends.element_offset(ends).expect("`ends` is an element of `self.ends`");
        self.ends.partition_point(|ends| predicate(self.get_row(get_index(ends))))
    }

    /// Appends the rows of `other` at the indexes `rows`, with one copy.
    pub fn extend_from(&mut self, other: &Self, rows: Range<usize>) {
        let from = other.get_start_offset(rows.start);
        let to = other.get_start_offset(rows.end);
        let offset = self.get_start_offset(self.len());
        self.bytes.extend_from_slice(&other.bytes[from as usize..to as usize]);
        for &(key_end, end) in &other.ends[rows] {
            self.ends.push((key_end - from + offset, end - from + offset));
            self.value_bytes += (end - key_end) as usize;
        }
    }

    #[inline]
    fn get_row(&self, index: usize) -> RawRow<'_> {
        let (start, (key_end, end)) = (self.get_start_offset(index) as usize, self.ends[index]);
        RawRow { key: &self.bytes[start..key_end as usize], value: &self.bytes[key_end as usize..end as usize] }
    }

    #[inline]
    fn get_start_offset(&self, index: usize) -> u32 {
        index.checked_sub(1).map_or(0, |previous| self.ends[previous].1)
    }

    /// The rows, decoded.
    pub fn decode<'a, R: Row<'a>>(&'a self) -> Result<Vec<R>> {
        self.raw().map(R::decode).collect()
    }

    /// The first row, decoded.
    pub fn first<'a, R: Row<'a>>(&'a self) -> Result<Option<R>> {
        self.raw().next().map(R::decode).transpose()
    }
}
