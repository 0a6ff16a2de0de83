//! The unit of ownership.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The number of slots.
pub const SLOT_COUNT: usize = 256;

/// A set of keys that have the same owner. The hash function is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot(u8);

impl From<u8> for Slot {
    fn from(index: u8) -> Self {
        Self(index)
    }
}

impl From<Slot> for u8 {
    fn from(slot: Slot) -> Self {
        slot.0
    }
}

impl Slot {
    /// The slot that `key` hashes to.
    #[inline]
    pub fn from_key(key: &str) -> Self {
        Self(xxh3_64(key.as_bytes()) as u8)
    }

    /// Every slot, in index order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }

    /// The slot's index, below [`SLOT_COUNT`].
    pub fn index(self) -> usize {
        self.0.into()
    }
}
