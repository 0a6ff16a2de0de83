//! One replica of a simulated cluster, and last-write-wins reconciliation.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

/// The last write to a row that a replica has seen.
#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub(super) timestamp: u64,
    /// `None` is a tombstone.
    pub(super) value: Option<Arc<[u8]>>,
    pub(super) expires_at: Option<Instant>,
}

impl Cell {
    /// As in CQL: the later timestamp wins, then a deletion, then the greater value.
    fn precedence(&self) -> impl Ord {
        (self.timestamp, self.value.is_none(), &self.value, self.expires_at)
    }

    pub(super) fn live_value(&self) -> Option<&[u8]> {
        self.value.as_deref().filter(|_| self.expires_at.is_none_or(|expires_at| Instant::now() < expires_at))
    }
}

#[derive(Clone, Default)]
pub(super) struct Replica(BTreeMap<Vec<u8>, Cell>);

impl Replica {
    pub(super) fn apply(&mut self, key: &[u8], cell: &Cell) {
        if self.0.get(key).is_none_or(|existing| cell.precedence() > existing.precedence()) {
            self.0.insert(key.to_vec(), cell.clone());
        }
    }

    /// Applies the cells that `other` has in `range`.
    pub(super) fn merge_range(&mut self, other: &Self, range: &Range<Vec<u8>>) {
        other.0.range(range.clone()).for_each(|(key, cell)| self.apply(key, cell));
    }

    pub(super) fn cells(&self) -> impl DoubleEndedIterator<Item = (&[u8], &Cell)> {
        self.0.iter().map(|(key, cell)| (key.as_slice(), cell))
    }
}
