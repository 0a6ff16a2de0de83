//! The part of the token ring that one job processes.

use std::fmt;
use std::str::FromStr;

use throng_store::TokenRange;

/// One of N equal subranges of the token ring, written `I/N` with I from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobShard {
    index: u16,
    count: u16,
}

/// Text that is not a valid [`JobShard`].
#[derive(Debug, thiserror::Error)]
#[error("invalid part {0:?}: expected I/N with I from 1 to N, such as 2/4")]
pub struct InvalidJobShard(String);

impl JobShard {
    /// The whole ring, `1/1`.
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    /// The index of this shard, from 1.
    pub fn index(self) -> u16 {
        self.index
    }

    /// The tokens of this shard.
    pub fn range(self) -> TokenRange {
        TokenRange::RING.split(self.count.into()).nth(usize::from(self.index) - 1).expect("index is at most count")
    }
}

impl FromStr for JobShard {
    type Err = InvalidJobShard;

    fn from_str(text: &str) -> Result<Self, InvalidJobShard> {
        match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index), Ok(count))) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err(InvalidJobShard(text.to_owned())),
        }
    }
}

impl fmt::Display for JobShard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shard_indexes_start_at_one() {
        assert_eq!("2/2".parse::<JobShard>().unwrap().range(), TokenRange::new(0, i64::MAX).unwrap());
        for text in ["0/2", "3/2", "0/0", "2", "a/b", "-1/2"] {
            assert!(text.parse::<JobShard>().is_err(), "{text}");
        }
    }
}
