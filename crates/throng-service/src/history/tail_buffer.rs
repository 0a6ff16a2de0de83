//! The contiguous suffix of a sequence that is ordered by message id.

use std::collections::{VecDeque, vec_deque};

use throng_model::MessageId;

/// Holds every item whose id is at or above its floor, and none below.
pub(crate) struct TailBuffer<T> {
    /// Oldest first.
    items: VecDeque<(MessageId, T)>,
    floor: MessageId,
    heap_bytes: usize,
}

/// The memory that an item holds in addition to its own size.
pub(crate) trait HeapSize {
    fn heap_bytes(&self) -> usize;
}

pub(crate) type Items<'a, T> = vec_deque::Iter<'a, (MessageId, T)>;

impl<T: HeapSize> TailBuffer<T> {
    /// A buffer that covers no id yet.
    pub(crate) fn new() -> Self {
        Self { items: VecDeque::new(), floor: MessageId::MAX, heap_bytes: 0 }
    }

    pub(crate) fn floor(&self) -> MessageId {
        self.floor
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.items.capacity() * size_of::<(MessageId, T)>() + self.heap_bytes
    }

    /// Whether it holds everything above `id`.
    pub(crate) fn covers_above(&self, id: MessageId) -> bool {
        self.floor <= id.next()
    }

    pub(crate) fn last(&self) -> Option<&(MessageId, T)> {
        self.items.back()
    }

    pub(crate) fn get(&self, id: MessageId) -> Option<&T> {
        self.find_index(id).ok().map(|index| &self.items[index].1)
    }

    /// The items at or below `id`, and those above it.
    pub(crate) fn split_at(&self, id: MessageId) -> (Items<'_, T>, Items<'_, T>) {
        let index = if id < self.floor() { 0 } else { self.items.partition_point(|item| item.0 <= id) };
        (self.items.range(..index), self.items.range(index..))
    }

    pub(crate) fn iter_above(&self, id: MessageId) -> Items<'_, T> {
        self.split_at(id).1
    }

    /// Inserts, replaces or removes the item at `id`. An id below the floor is ignored.
    pub(crate) fn set(&mut self, id: MessageId, item: Option<T>) {
        if id < self.floor {
            return;
        }
        self.heap_bytes += item.as_ref().map_or(0, T::heap_bytes);
        let old = match (self.find_index(id), item) {
            (Ok(index), Some(item)) => Some(std::mem::replace(&mut self.items[index].1, item)),
            (Ok(index), None) => self.items.remove(index).map(|(_, old)| old),
            (Err(index), Some(item)) => {
                if self.items.len() == self.items.capacity() {
                    self.items.reserve_exact(self.items.len() / 4 + 1);
                }
                self.items.insert(index, (id, item));
                None
            }
            (Err(_), None) => None,
        };
        self.heap_bytes -= old.as_ref().map_or(0, T::heap_bytes);
    }

    /// Adds `older`, the items directly below the floor, newest first. With `is_complete`, no older item exists.
    pub(crate) fn extend_older(&mut self, older: Vec<(MessageId, T)>, is_complete: bool) {
        self.items.reserve_exact(older.len());
        for (id, item) in older {
            self.floor = id;
            self.heap_bytes += item.heap_bytes();
            self.items.push_front((id, item));
        }
        if is_complete {
            self.floor = MessageId::ZERO;
        }
    }

    /// Raises the floor until it holds at most `max_len` items and, unless that is one item, `max_heap_bytes`.
    pub(crate) fn trim(&mut self, max_len: usize, max_heap_bytes: usize) {
        while self.items.len() > max_len || (self.heap_bytes > max_heap_bytes && self.items.len() > 1) {
            let Some((id, item)) = self.items.pop_front() else { break };
            self.floor = id.next();
            self.heap_bytes -= item.heap_bytes();
        }
        if self.items.capacity() > 2 * max_len {
            self.items.shrink_to(max_len + max_len / 4);
        }
    }

    fn find_index(&self, id: MessageId) -> Result<usize, usize> {
        match self.items.back() {
            Some(last) if last.0 >= id => self.items.binary_search_by_key(&id, |item| item.0),
            _ => Err(self.items.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An item whose heap size is its value.
    impl HeapSize for usize {
        fn heap_bytes(&self) -> usize {
            *self
        }
    }

    fn create_buffer() -> TailBuffer<usize> {
        let mut buffer = TailBuffer::new();
        buffer.extend_older([30, 20, 10].map(|id| (MessageId(id), 100)).into(), false);
        buffer
    }

    fn list_ids(items: Items<usize>) -> Vec<u64> {
        items.map(|(id, _)| id.0).collect()
    }

    #[test]
    fn ignores_changes_below_its_floor() {
        let mut buffer = create_buffer();
        for (id, item) in [(5, Some(1)), (15, Some(1)), (20, None), (40, Some(1))] {
            buffer.set(MessageId(id), item);
        }
        let (lower, upper) = buffer.split_at(MessageId(15));
        assert_eq!((list_ids(lower), list_ids(upper)), (vec![10, 15], vec![30, 40]));
        assert_eq!(buffer.heap_bytes, 202);
        assert!(buffer.covers_above(MessageId(9)) && !buffer.covers_above(MessageId(8)));
    }

    #[test]
    fn covers_every_id_once_it_is_complete() {
        let mut buffer = create_buffer();
        buffer.extend_older(Vec::new(), true);
        buffer.set(MessageId(5), Some(1));
        assert_eq!(list_ids(buffer.iter_above(MessageId::ZERO)), [5, 10, 20, 30]);
    }

    #[test]
    fn trims_by_length_and_by_size_but_keeps_one_oversized_item() {
        let mut buffer = create_buffer();
        buffer.trim(2, usize::MAX);
        assert_eq!((buffer.len(), buffer.floor()), (2, MessageId(11)));
        buffer.trim(2, 50);
        assert_eq!((buffer.len(), buffer.floor(), buffer.heap_bytes), (1, MessageId(21), 100));
    }
}
