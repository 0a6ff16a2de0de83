//! Ranges of the token ring.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The tokens from `first` to `last`, both included. A range is never empty and never wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "(i64, i64)", into = "(i64, i64)")]
pub struct TokenRange {
    first: i64,
    last: i64,
}

impl TokenRange {
    /// Every token.
    pub const RING: Self = Self { first: i64::MIN, last: i64::MAX };

    /// `None` if `first` is above `last`.
    pub fn new(first: i64, last: i64) -> Option<Self> {
        (first <= last).then_some(Self { first, last })
    }

    /// One token, which in practice is one partition.
    pub fn single(token: i64) -> Self {
        Self { first: token, last: token }
    }

    /// The lowest token.
    pub fn first(self) -> i64 {
        self.first
    }

    /// The highest token.
    pub fn last(self) -> i64 {
        self.last
    }

    /// The number of tokens.
    pub fn width(self) -> u128 {
        u128::from(self.last.abs_diff(self.first)) + 1
    }

    /// Splits the range into `count` ordered subranges of nearly equal width, or fewer if it has fewer tokens.
    pub fn split(self, count: u32) -> impl Iterator<Item = Self> {
        let count = u128::from(count.max(1)).min(self.width());
        (0..count).map(move |index| self.slice(self.width() * index / count, self.width() * (index + 1) / count))
    }

    /// A subrange at a random offset, whose width is `fraction` of this range's.
    pub fn sample(self, fraction: f64) -> Self {
        let width = ((self.width() as f64 * fraction) as u128).clamp(1, self.width());
        let start = fastrand::u128(0..=self.width() - width);
        self.slice(start, start + width)
    }

    fn slice(self, start: u128, end: u128) -> Self {
        let token = |offset: u128| self.first.wrapping_add_unsigned(offset as u64);
        Self { first: token(start), last: token(end - 1) }
    }
}

impl TryFrom<(i64, i64)> for TokenRange {
    type Error = String;

    fn try_from((first, last): (i64, i64)) -> Result<Self, Self::Error> {
        Self::new(first, last).ok_or_else(|| format!("first token {first} is greater than last token {last}"))
    }
}

impl From<TokenRange> for (i64, i64) {
    fn from(range: TokenRange) -> Self {
        (range.first, range.last)
    }
}

impl fmt::Display for TokenRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            write!(f, "token {}", self.first)
        } else {
            write!(f, "tokens {} to {}", self.first, self.last)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subranges_cover_every_token_without_wrapping() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut ranges = vec![TokenRange::RING, TokenRange::single(i64::MIN), TokenRange::single(i64::MAX)];
        ranges.extend((0..500).map(|_| {
            let first = random.i64(..);
            TokenRange { first, last: first.saturating_add_unsigned(random.u64(..) >> random.u32(0..64)) }
        }));
        for range in ranges {
            let subranges: Vec<_> = range.split(random.u32(1..300)).collect();
            assert_eq!((subranges[0].first, subranges.last().unwrap().last), (range.first, range.last));
            assert!(subranges.iter().all(|subrange| subrange.first <= subrange.last));
            assert!(subranges.windows(2).all(|pair| pair[0].last + 1 == pair[1].first));
            let sample = range.sample(random.f64());
            assert!(range.first <= sample.first && sample.first <= sample.last && sample.last <= range.last);
        }
    }
}
