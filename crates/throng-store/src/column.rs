//! Column types and their encodings.
//!
//! The key encoding preserves sort order. The value encoding is compact, and a column's default is one zero byte.
//! Trailing defaults are omitted, so a later release can append a column.

use crate::error::{Error, Result};

/// A column type, as a runtime value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// [`Text`].
    Text,
    /// [`U64`].
    U64,
    /// [`Bool`].
    Bool,
    /// [`TimestampMillis`].
    TimestampMillis,
    /// [`Blob`].
    Blob,
    /// [`TextList`].
    TextList,
    /// [`LabeledCountList`].
    LabeledCountList,
}

/// The value encoding of a column type.
pub trait Codec {
    /// The decoded value, borrowed from the row where possible. It is never null: an absent value is the default.
    type Value<'a>: Default + PartialEq;
    /// This type, as a value.
    const KIND: ColumnType;

    /// Appends `value` to a row's value.
    fn put(value: &Self::Value<'_>, out: &mut Vec<u8>);

    /// Decodes a value from the front of `input`, and advances it. Returns the default if `input` is empty.
    fn take<'a>(input: &mut &'a [u8]) -> Result<Self::Value<'a>>;
}

/// The key encoding of a column type.
pub trait KeyPart: Codec {
    /// Appends `value` to a key. Only [`U64`] can be `descending`.
    fn put_key(value: &Self::Value<'_>, descending: bool, out: &mut Vec<u8>);

    /// Decodes a value from the front of the key `input`, and advances it.
    fn take_key<'a>(input: &mut &'a [u8], descending: bool) -> Result<Self::Value<'a>>;
}

/// UTF-8 text. In a key it must not contain NUL, and as the only partition column it must not be empty.
#[derive(Debug)]
pub struct Text;

impl Codec for Text {
    type Value<'a> = &'a str;
    const KIND: ColumnType = ColumnType::Text;

    #[inline]
    fn put(value: &&str, out: &mut Vec<u8>) {
        Blob::put(&value.as_bytes(), out);
    }

    #[inline]
    fn take<'a>(input: &mut &'a [u8]) -> Result<&'a str> {
        decode_utf8(Blob::take(input)?)
    }
}

impl KeyPart for Text {
    #[inline]
    fn put_key(value: &&str, descending: bool, out: &mut Vec<u8>) {
        debug_assert!(!descending && !value.contains('\0'));
        out.extend_from_slice(value.as_bytes());
        out.push(0);
    }

    #[inline]
    fn take_key<'a>(input: &mut &'a [u8], _: bool) -> Result<&'a str> {
        let end =
            input.iter().position(|&byte| byte == 0).ok_or_else(|| Error::corrupt("unterminated text in the key"))?;
        let text = decode_utf8(&input[..end]);
        *input = &input[end + 1..];
        text
    }
}

#[inline]
fn decode_utf8(bytes: &[u8]) -> Result<&str> {
    if bytes.is_empty() {
        Ok("")
    } else {
        simdutf8::basic::from_utf8(bytes).map_err(|_| Error::corrupt("invalid UTF-8"))
    }
}

/// An unsigned integer. In a stored key it must be below 2^63, so that it sorts like a CQL `bigint`. A query bound, a
/// lookup key and a value may use the full range.
#[derive(Debug)]
pub struct U64;

impl Codec for U64 {
    type Value<'a> = u64;
    const KIND: ColumnType = ColumnType::U64;

    #[inline]
    fn put(value: &u64, out: &mut Vec<u8>) {
        let mut rest = *value;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<u64> {
        if input.is_empty() {
            return Ok(0);
        }
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let &byte = input.split_off_first().ok_or_else(|| Error::corrupt("truncated integer"))?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::corrupt("integer longer than 64 bits"))
    }
}

impl KeyPart for U64 {
    #[inline]
    fn put_key(value: &u64, descending: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(&if descending { !value } else { *value }.to_be_bytes());
    }

    #[inline]
    fn take_key(input: &mut &[u8], descending: bool) -> Result<u64> {
        let (bytes, rest) = input.split_first_chunk().ok_or_else(|| Error::corrupt("truncated integer in the key"))?;
        *input = rest;
        let value = u64::from_be_bytes(*bytes);
        Ok(if descending { !value } else { value })
    }
}

/// True or false.
#[derive(Debug)]
pub struct Bool;

impl Codec for Bool {
    type Value<'a> = bool;
    const KIND: ColumnType = ColumnType::Bool;

    #[inline]
    fn put(value: &bool, out: &mut Vec<u8>) {
        out.push((*value).into());
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<bool> {
        Ok(U64::take(input)? != 0)
    }
}

/// An optional time in milliseconds since 1970. A CQL null is a tombstone, so CQL stores `None` as
/// [`TimestampMillis::NONE_IN_CQL`].
#[derive(Debug)]
pub struct TimestampMillis;

impl TimestampMillis {
    /// 0001-01-01, which represents `None` in a CQL `timestamp`. Every stored time is later.
    pub const NONE_IN_CQL: i64 = -62_135_596_800_000;
}

impl Codec for TimestampMillis {
    type Value<'a> = Option<i64>;
    const KIND: ColumnType = ColumnType::TimestampMillis;

    #[inline]
    fn put(value: &Option<i64>, out: &mut Vec<u8>) {
        U64::put(&value.map_or(0, |millis| millis.wrapping_sub(Self::NONE_IN_CQL) as u64), out);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<Option<i64>> {
        let offset = U64::take(input)?;
        Ok((offset != 0).then(|| (offset as i64).wrapping_add(Self::NONE_IN_CQL)))
    }
}

/// Bytes.
#[derive(Debug)]
pub struct Blob;

impl Codec for Blob {
    type Value<'a> = &'a [u8];
    const KIND: ColumnType = ColumnType::Blob;

    #[inline]
    fn put(value: &&[u8], out: &mut Vec<u8>) {
        U64::put(&(value.len() as u64), out);
        out.extend_from_slice(value);
    }

    #[inline]
    fn take<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
        let length = U64::take(input)? as usize;
        input.split_off(..length).ok_or_else(|| Error::corrupt("column length exceeds the row"))
    }
}

/// A list of strings, written as one value.
#[derive(Debug)]
pub struct TextList;

impl Codec for TextList {
    type Value<'a> = Vec<&'a str>;
    const KIND: ColumnType = ColumnType::TextList;

    #[inline]
    fn put(value: &Vec<&str>, out: &mut Vec<u8>) {
        U64::put(&(value.len() as u64), out);
        value.iter().for_each(|text| Text::put(text, out));
    }

    #[inline]
    fn take<'a>(input: &mut &'a [u8]) -> Result<Vec<&'a str>> {
        take_list(input, Text::take)
    }
}

/// A list of [`LabeledCount`], written as one value.
#[derive(Debug)]
pub struct LabeledCountList;

/// A label with a total count and a partial count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabeledCount<'a> {
    /// What is counted.
    pub label: &'a str,
    /// The total count.
    pub total: u64,
    /// The part of `total` that is also stored as individual rows.
    pub listed: u64,
}

impl Codec for LabeledCountList {
    type Value<'a> = Vec<LabeledCount<'a>>;
    const KIND: ColumnType = ColumnType::LabeledCountList;

    #[inline]
    fn put(value: &Vec<LabeledCount>, out: &mut Vec<u8>) {
        U64::put(&(value.len() as u64), out);
        for count in value {
            Text::put(&count.label, out);
            U64::put(&count.total, out);
            U64::put(&count.listed, out);
        }
    }

    #[inline]
    fn take<'a>(input: &mut &'a [u8]) -> Result<Vec<LabeledCount<'a>>> {
        take_list(input, |input| {
            Ok(LabeledCount { label: Text::take(input)?, total: U64::take(input)?, listed: U64::take(input)? })
        })
    }
}

#[inline]
fn take_list<'a, T>(input: &mut &'a [u8], take: impl Fn(&mut &'a [u8]) -> Result<T>) -> Result<Vec<T>> {
    match U64::take(input)? {
        0 => Ok(Vec::new()),
        count if count > input.len() as u64 => Err(Error::corrupt("list length exceeds the row")),
        count => (0..count).map(|_| take(input)).collect(),
    }
}
