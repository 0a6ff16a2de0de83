//! The identity and the size of a cached user or channel.

use std::sync::Arc;

use throng_model::UserId;

/// Identifies a user or an interned channel for as long as it is pinned.
pub(super) fn get_address<T>(entry: &Arc<T>) -> usize {
    Arc::as_ptr(entry).addr()
}

/// Returns the size of the allocation of `id`, which is zero if it is short enough to be stored inline.
pub(super) fn get_heap_bytes(id: &str) -> usize {
    if id.len() > size_of::<UserId>() { id.len() + 8 } else { 0 }
}
