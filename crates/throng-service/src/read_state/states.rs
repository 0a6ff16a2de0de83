//! One user's read states, in a compact sorted array.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use throng_model::MessageId;

use super::{
    cache_entry::get_heap_bytes,
    interned_channel::{ChannelRef, InternedChannel},
};
use crate::cache::PinnedCache;

/// Marks a cursor that is newer than its row. No message id has this bit set.
const UNWRITTEN_BIT: u64 = 1 << 63;

pub(super) struct UserReadStates {
    /// Ordered by the address of the channel, so that a search follows no pointer.
    entries: Vec<(ChannelRef, u64)>,
    unwritten_count: usize,
    /// The sum of `get_entry_bytes` over `entries`.
    bytes_with_channels: usize,
    /// The number of cached read states of all users.
    total_state_count: Arc<AtomicUsize>,
}

impl UserReadStates {
    pub(super) fn new(
        states: impl Iterator<Item = (ChannelRef, MessageId)>,
        total_state_count: Arc<AtomicUsize>,
    ) -> Self {
        let mut entries: Vec<_> = states.map(|(channel, cursor)| (channel, cursor.0)).collect();
        entries.shrink_to_fit();
        entries.sort_unstable_by_key(|(channel, _)| Arc::as_ptr(channel));
        total_state_count.fetch_add(entries.len(), Relaxed);
        let bytes_with_channels = entries.iter().map(|(channel, _)| Self::get_entry_bytes(&channel.channel_id)).sum();
        Self { entries, unwritten_count: 0, bytes_with_channels, total_state_count }
    }

    /// The cost of one read state in `channel_id`, if no other user shares the interned channel.
    pub(super) fn get_entry_bytes(channel_id: &str) -> usize {
        size_of::<(ChannelRef, u64)>() + PinnedCache::<InternedChannel>::ENTRY_BYTES + get_heap_bytes(channel_id)
    }

    pub(super) fn bytes_with_channels(&self) -> usize {
        self.bytes_with_channels
    }

    pub(super) fn has_unwritten(&self) -> bool {
        self.unwritten_count > 0
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The size of the array, including the allocator's rounding.
    pub(super) fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<(ChannelRef, u64)>() * 9 / 8
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&ChannelRef, MessageId)> {
        self.entries.iter().map(|(channel, cursor)| (channel, MessageId(cursor & !UNWRITTEN_BIT)))
    }

    pub(super) fn get(&self, channel: &ChannelRef) -> Option<MessageId> {
        self.find_index(channel).ok().map(|index| MessageId(self.entries[index].1 & !UNWRITTEN_BIT))
    }

    /// Sets the cursor in `channel`, or removes the read state if `cursor` is `None`.
    pub(super) fn set(&mut self, channel: &ChannelRef, cursor: Option<MessageId>, is_written: bool) {
        let cursor = cursor.map(|cursor| if is_written { cursor.0 } else { cursor.0 | UNWRITTEN_BIT });
        let search_result = self.find_index(channel);
        self.unwritten_count += usize::from(cursor.is_some() && !is_written);
        self.unwritten_count -=
            usize::from(search_result.is_ok_and(|index| self.entries[index].1 & UNWRITTEN_BIT != 0));
        match (search_result, cursor) {
            (Ok(index), Some(cursor)) => self.entries[index].1 = cursor,
            (Ok(index), None) => {
                self.entries.remove(index);
                self.bytes_with_channels -= Self::get_entry_bytes(&channel.channel_id);
                self.total_state_count.fetch_sub(1, Relaxed);
            }
            (Err(index), Some(cursor)) => {
                if self.entries.len() == self.entries.capacity() {
                    self.entries.reserve_exact(self.entries.len() / 8 + 1);
                }
                self.entries.insert(index, (channel.clone(), cursor));
                self.bytes_with_channels += Self::get_entry_bytes(&channel.channel_id);
                self.total_state_count.fetch_add(1, Relaxed);
            }
            (Err(_), None) => {}
        }
    }

    /// Iterates over the cursors that are newer than their rows.
    pub(super) fn iter_unwritten(&self) -> impl Iterator<Item = (&ChannelRef, MessageId)> {
        self.iter().zip(&self.entries).filter(|(_, (_, cursor))| cursor & UNWRITTEN_BIT != 0).map(|(state, _)| state)
    }

    fn find_index(&self, channel: &ChannelRef) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&Arc::as_ptr(channel), |(channel, _)| Arc::as_ptr(channel))
    }
}

impl Drop for UserReadStates {
    fn drop(&mut self) {
        self.total_state_count.fetch_sub(self.entries.len(), Relaxed);
    }
}
