//! A user's entry in the cache.

use std::sync::{Arc, atomic::AtomicUsize};

use parking_lot::Mutex;
use throng_cluster::OwnershipEpoch;
use throng_model::UserId;
use tokio::{sync::Notify, time::Instant};

use super::states::UserReadStates;
use crate::cache::CacheEntry;

pub(super) const SHARD_COUNT: usize = 8;

pub(super) type PinnedUser = Arc<CacheEntry<User>>;

pub(super) struct User {
    pub id: UserId,
    pub ownership: Arc<OwnershipEpoch>,
    pub state: Mutex<UserState>,
    /// Notified when the user's lock, or one of their membership locks, is released.
    pub unlocked: Notify,
    /// The number of this user's updates in progress, at any stage.
    pub update_count: AtomicUsize,
}

#[derive(Default)]
pub(super) struct UserState {
    /// All of the user's read states, or none. A load sets it while the user is unlocked; only the lock's holder
    /// changes it.
    pub cached: Option<UserReadStates>,
    /// No load is attempted before this time, because the last one was too large or too slow.
    pub uncached_until: Option<Instant>,
    /// The number of rows of a user who is not cached, once a join has counted them.
    pub stored_count: Option<usize>,
    pub is_locked: bool,
    /// Incremented by each lock, so that a load can detect a concurrent write.
    pub version: u64,
    /// Whether the user is in their shard's `dirty_users`.
    pub is_dirty: bool,
}

impl User {
    pub(super) fn new(id: UserId, ownership: Arc<OwnershipEpoch>) -> Self {
        Self { id, ownership, state: Mutex::default(), unlocked: Notify::new(), update_count: AtomicUsize::new(0) }
    }

    pub(super) fn has_key(&self, id: &UserId, ownership: &Arc<OwnershipEpoch>) -> bool {
        Arc::ptr_eq(&self.ownership, ownership) && self.id == *id
    }
}

impl UserState {
    pub(super) fn should_load(&self) -> bool {
        self.cached.is_none() && !self.is_locked && self.uncached_until.is_none_or(|until| until <= Instant::now())
    }

    /// Drops the cached states, unless a cursor has not been written to the store yet.
    pub(super) fn evict_unless_unwritten(&mut self) {
        if let Some(states) = self.cached.take_if(|states| !states.has_unwritten()) {
            self.stored_count = Some(states.len());
        }
    }
}

/// Returns the index of the writer shard of `user`.
pub(super) fn get_shard_index(user: &PinnedUser) -> usize {
    // The cache's tables use the lowest and highest bits of the hash.
    (user.hash() >> 24) as usize % SHARD_COUNT
}
