//! The eviction order of the SIEVE algorithm (Zhang et al., NSDI 2024).
//!
//! The hand moves from old entries to new, and skips those visited since its last pass. Retained entries are not moved,
//! so a scan of keys that are read once mostly evicts its own keys, and a hit only sets a flag.

use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use slab::Slab;

pub(super) type Id = usize;

struct Node<T> {
    item: T,
    visited: AtomicBool,
    older: Id,
    newer: Id,
}

/// A circular list, in which the newest entry is followed by the oldest.
pub(super) struct Sieve<T> {
    nodes: Slab<Node<T>>,
    /// Like `hand`, undefined while the list is empty.
    oldest: Id,
    hand: Id,
}

impl<T> Sieve<T> {
    pub(super) const NODE_BYTES: usize = size_of::<Node<T>>();

    pub(super) fn new() -> Self {
        Self { nodes: Slab::new(), oldest: 0, hand: 0 }
    }

    pub(super) fn push(&mut self, item: T) -> Id {
        let id = self.nodes.vacant_key();
        if self.nodes.is_empty() {
            (self.oldest, self.hand) = (id, id);
        }
        let (older, newer) = (self.nodes.get(self.oldest).map_or(id, |oldest| oldest.older), self.oldest);
        self.nodes.insert(Node { item, visited: AtomicBool::new(false), older, newer });
        self.nodes[older].newer = id;
        self.nodes[newer].older = id;
        id
    }

    pub(super) fn remove(&mut self, id: Id) -> T {
        let Node { older, newer, .. } = self.nodes[id];
        self.nodes[older].newer = newer;
        self.nodes[newer].older = older;
        for end in [&mut self.oldest, &mut self.hand] {
            if *end == id {
                *end = newer;
            }
        }
        self.nodes.remove(id).item
    }

    #[inline]
    pub(super) fn visit(&self, id: Id) {
        let visited = &self.nodes[id].visited;
        // An unconditional store would move a hot entry's cache line between cores.
        if !visited.load(Relaxed) {
            visited.store(true, Relaxed);
        }
    }

    /// The entry to evict next.
    pub(super) fn select_victim(&mut self) -> Option<Id> {
        loop {
            let node = self.nodes.get_mut(self.hand)?;
            if !std::mem::take(node.visited.get_mut()) {
                return Some(self.hand);
            }
            self.hand = node.newer;
        }
    }
}

impl<T> Index<Id> for Sieve<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        &self.nodes[id].item
    }
}

impl<T> IndexMut<Id> for Sieve<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.nodes[id].item
    }
}
