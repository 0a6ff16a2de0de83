//! Chooses the points at which to split a range of keys, without knowing which keys it contains.
//!
//! A key is treated as a sequence of digits: one for each integer column, and one for each character or terminator of a
//! text column. A failed request costs as much as hundreds of empty ones, so a split has many points.

use std::iter::successors;
use std::ops::Range;

use throng_store::{Column, ColumnType, Order, Table};

/// The number of equal parts into which a digit is split. It is also the number of ASCII characters.
const FAN_OUT: u64 = 128;
/// The ratio between successive distances of the points around an integer.
const DISTANCE_RATIO: u64 = 16;
const MAX_BIGINT: u64 = i64::MAX as u64;
/// The code points that are not characters.
const SURROGATES: Range<u64> = 0xd800..0xe000;

/// A half-open range of encoded keys. Its ends need not be complete keys.
pub(crate) type KeyRange = Range<Vec<u8>>;

/// The keys that consist of a fixed prefix and then the given columns.
pub(crate) struct KeySpace<'a> {
    prefix: &'a [u8],
    columns: Vec<Domain>,
}

/// The encoded values of a column.
#[derive(Clone, Copy)]
enum Domain {
    Integer { min: u64, max: u64 },
    Text,
}

struct Digit {
    /// The byte offset in the key.
    offset: usize,
    value: u64,
    domain: Domain,
}

/// The result of [`KeySpace::split_range`]. Every point is a complete key.
pub(crate) struct Split {
    /// The range that was split, with each end that is in the key space rounded up to a complete key.
    pub(crate) range: KeyRange,
    /// The ends of `range` that are in the key space, ascending.
    pub(crate) end_points: Vec<Vec<u8>>,
    /// `end_points` and the points between them, ascending.
    pub(crate) points: Vec<Vec<u8>>,
}

impl<'a> KeySpace<'a> {
    /// The keys that consist of `prefix` and the clustering columns of `table`.
    pub(crate) fn for_clustering(prefix: &'a [u8], table: &Table) -> Self {
        let get_domain = |column: &Column| match (column.kind, table.order) {
            (ColumnType::U64, Order::Ascending) => Domain::Integer { min: 0, max: MAX_BIGINT },
            (ColumnType::U64, Order::Descending) => Domain::Integer { min: !MAX_BIGINT, max: u64::MAX },
            _ => Domain::Text,
        };
        Self { prefix, columns: table.clustering.iter().map(get_domain).collect() }
    }

    /// The keys that consist of `prefix` and any big-endian `u64`.
    pub(crate) fn for_integer(prefix: &'a [u8]) -> Self {
        Self { prefix, columns: vec![Domain::Integer { min: 0, max: u64::MAX }] }
    }

    /// Splits `range`, which must start in this key space. Returns `None` if it contains fewer than two keys.
    ///
    /// The first digit that varies is split evenly. More points surround both ends and `sample_columns`, the encoded
    /// columns of a typical key, so that one split skips any prefix that the actual keys share with one of the three.
    pub(crate) fn split_range(&self, range: &KeyRange, sample_columns: Option<&[u8]>) -> Option<Split> {
        let (start, start_digits) = self.complete_key(range.start.clone());
        let end = range.end.starts_with(self.prefix).then(|| self.complete_key(range.end.clone()));
        let range = start.clone()..end.as_ref().map_or(&range.end, |(key, _)| key).clone();
        let is_interior = |point: &Vec<u8>| range.start < *point && *point < range.end;

        let mut points = start_digits.iter().enumerate().find_map(|(index, digit)| {
            let shared_end = end.as_ref().filter(|(key, _)| key.starts_with(&start[..digit.offset]));
            let values = digit.list_even_values(shared_end.map(|(_, digits)| digits[index].value));
            let points = values.filter_map(|value| self.replace_digit(&start, digit, value)).filter(is_interior);
            Some(Vec::from_iter(points)).filter(|points| !points.is_empty())
        })?;

        let mut anchors = Vec::from_iter([(start, start_digits)].into_iter().chain(end));
        let end_points = Vec::from_iter(anchors.iter().map(|(key, _)| key.clone()));
        if let ([_], Some(Domain::Integer { max, .. })) = (anchors.as_slice(), self.columns.first()) {
            // The range is unbounded, and the low ids of a descending table are at the end of the key space.
            anchors.push(self.complete_key([self.prefix, &max.to_be_bytes()].concat()));
        }
        anchors.extend(sample_columns.map(|columns| self.complete_key([self.prefix, columns].concat())));
        for (key, digits) in &anchors {
            for digit in digits {
                let values = digit.list_nearby_values().into_iter();
                points.extend(values.filter_map(|value| self.replace_digit(key, digit, value)).filter(is_interior));
            }
        }
        points.extend_from_slice(&end_points);
        points.sort_unstable();
        points.dedup();
        Some(Split { range, end_points, points })
    }

    /// Returns the lowest complete key that has the digits of `key` before `digit`, and then `value`. Returns `None` if
    /// `value` is outside the digit's domain.
    fn replace_digit(&self, key: &[u8], digit: &Digit, value: u64) -> Option<Vec<u8>> {
        let mut key = key[..digit.offset].to_vec();
        match digit.domain {
            Domain::Integer { min, max } if (min..=max).contains(&value) => key.extend(value.to_be_bytes()),
            Domain::Text if value <= char::MAX.into() => {
                // A surrogate is rounded up to the next character.
                let character = char::from_u32(value as u32).unwrap_or('\u{e000}');
                key.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            _ => return None,
        }
        Some(self.complete_key(key).0)
    }

    /// Returns the lowest complete key that is not below `key`, and its digits.
    fn complete_key(&self, mut key: Vec<u8>) -> (Vec<u8>, Vec<Digit>) {
        let mut digits = Vec::new();
        let mut offset = self.prefix.len();
        for &domain in &self.columns {
            if let Domain::Integer { min, .. } = domain {
                key.resize(key.len().max(offset + size_of::<u64>()), 0);
                let bytes = key[offset..].first_chunk_mut().expect("`key` was padded to hold the integer");
                let value = u64::from_be_bytes(*bytes).max(min);
                *bytes = value.to_be_bytes();
                digits.push(Digit { offset, value, domain });
                offset += size_of::<u64>();
            } else {
                let length = key[offset..].iter().take_while(|&&byte| byte != 0).count();
                key.resize(key.len().max(offset + length + 1), 0);
                for (index, character) in str::from_utf8(&key[offset..=offset + length]).unwrap_or("").char_indices() {
                    digits.push(Digit { offset: offset + index, value: character.into(), domain });
                }
                offset += length + 1;
            }
        }
        (key, digits)
    }
}

impl Digit {
    /// Lists up to `FAN_OUT` evenly spaced values above this one, and not above `limit`. ASCII is split before the rest
    /// of Unicode.
    fn list_even_values(&self, limit: Option<u64>) -> impl Iterator<Item = u64> {
        let max = match self.domain {
            Domain::Integer { max, .. } => max,
            Domain::Text if self.value < FAN_OUT => FAN_OUT,
            Domain::Text if limit == Some(SURROGATES.end) => SURROGATES.start,
            Domain::Text => char::MAX.into(),
        };
        let last = limit.map_or(max, |limit| limit.min(max));
        let step = last.saturating_sub(self.value).div_ceil(FAN_OUT);
        successors(self.value.checked_add(1), move |value| value.checked_add(step))
            .take_while(move |&value| value <= last)
    }

    /// Lists this value and the next. For an integer it adds values at exponentially growing distances on both sides.
    fn list_nearby_values(&self) -> Vec<u64> {
        if matches!(self.domain, Domain::Text) {
            return vec![self.value, self.value + 1];
        }
        let distances = successors(Some(1u64), |distance| distance.checked_mul(DISTANCE_RATIO));
        let values =
            distances.flat_map(|distance| [self.value.checked_sub(distance), self.value.checked_add(distance)]);
        values.flatten().chain([self.value]).collect()
    }
}

#[cfg(test)]
mod tests {
    use throng_store::testing::fixtures::{Post, Room, Ticket, Vote};
    use throng_store::{Key, RangeQuery};

    use super::*;
    use crate::values::decode_key;

    /// Splits the partition of `keys`, and then its fullest part, until no part has over 99% of them. Returns the
    /// number of splits.
    fn count_splits(partition: Key, keys: impl Iterator<Item = Key>, sample: Option<Key>) -> usize {
        let mut keys = Vec::from_iter(keys.map(|key| key.as_bytes().to_vec()));
        keys.sort_unstable();
        let count_keys = |range: &KeyRange| {
            keys.partition_point(|key| *key < range.end) - keys.partition_point(|key| *key < range.start)
        };
        let space = KeySpace::for_clustering(partition.as_bytes(), partition.table());
        let sample_columns = sample.as_ref().map(|key| &key.as_bytes()[key.partition().len()..]);
        let mut range = RangeQuery::new(partition.clone()).get_key_range().unwrap();
        let mut split_count = 0;
        while count_keys(&range) > keys.len() * 99 / 100 {
            let mut points = space.split_range(&range, sample_columns).unwrap().points;
            for point in &points {
                let column_count = partition.table().partition.len() + partition.table().clustering.len();
                assert_eq!(decode_key(partition.table(), point).unwrap().len(), column_count);
            }
            points.push(range.end);
            let parts = points.array_windows().map(|[start, end]| start.clone()..end.clone());
            range = parts.max_by_key(count_keys).unwrap();
            split_count += 1;
        }
        split_count
    }

    #[test]
    fn splits_converge_for_every_key_shape() {
        const SNOWFLAKE: u64 = 1_234_567_890_123_456_789;
        let count_post_splits = |first_id: u64, step: u64, sample_id: Option<u64>| {
            let keys = (0..2000).map(|index| Post::key("a", 0, first_id + index * step));
            count_splits(Post::partition("a", 0), keys, sample_id.map(|id| Post::key("b", 1, id)))
        };
        assert!(count_post_splits(0, 50, None) <= 2);
        assert!(count_post_splits(MAX_BIGINT - 1999, 1, None) <= 2);
        assert!(count_post_splits(SNOWFLAKE, 1 << 28, None) <= 4);
        assert!(count_post_splits(SNOWFLAKE, 50, None) <= 7);
        assert!(count_post_splits(SNOWFLAKE, 50, Some(SNOWFLAKE + 200_000)) <= 2);

        let count_vote_splits = |prefix: &str, has_sample: bool| {
            let keys = (0..2000).map(|index| Vote::key("a", 0, &format!("{prefix}{index:04}")));
            count_splits(Vote::partition("a"), keys, has_sample.then(|| Vote::key("b", 0, &format!("{prefix}9"))))
        };
        assert!(count_vote_splits("user-", false) <= 7);
        assert!(count_vote_splits(&"x".repeat(100), true) <= 2);
        for prefix in ["\u{1}", "\u{7f}", "\u{80}", "👍", "\u{d7ff}", "\u{e000}", "\u{10ffff}"] {
            assert!(count_vote_splits(prefix, false) <= 6, "prefix={prefix:?}");
        }
    }

    #[test]
    fn range_of_one_key_cannot_be_split() {
        for key in [Post::key("a", 0, 0), Post::key("a", 0, 255), Ticket::key("a", "é"), Room::key("a")] {
            let range = RangeQuery::new(key.clone()).get_key_range().unwrap();
            let space = KeySpace::for_clustering(key.partition(), key.table());
            assert!(space.split_range(&range, None).is_none(), "{key:?}");
        }
    }
}
