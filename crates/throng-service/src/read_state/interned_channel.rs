//! The channel that a read state points to.

use std::sync::{Arc, atomic::AtomicUsize};

use throng_model::ChannelId;

use crate::cache::CacheEntry;

/// One generation of one channel, shared by all read states in it.
pub(super) struct InternedChannel {
    pub channel_id: ChannelId,
    pub generation: u64,
    /// The number of membership locks that are held on it.
    pub lock_count: AtomicUsize,
}

pub(super) type ChannelRef = Arc<CacheEntry<InternedChannel>>;
