//! The locks that order a user's writes. Neither has a queue: a caller waits for `User::unlocked` and tries again.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::{
    cache_entry::get_address,
    interned_channel::ChannelRef,
    user::{PinnedUser, SHARD_COUNT, get_shard_index},
};

/// An exclusive lock for writing a user's read states.
pub(super) struct UserLock {
    pub user: PinnedUser,
    /// Whether the user's states are cached. Only the holder of the lock can change that.
    pub is_cached: bool,
    is_consistent: bool,
}

impl UserLock {
    pub(super) fn try_acquire(user: &PinnedUser) -> Option<Self> {
        let mut state = user.state.lock();
        if std::mem::replace(&mut state.is_locked, true) {
            return None;
        }
        state.version += 1;
        Some(Self { user: user.clone(), is_cached: state.cached.is_some(), is_consistent: false })
    }

    /// Unlocks a user whose cache matches the store. A lock that is dropped instead discards the cache.
    pub(super) fn release(mut self) {
        self.is_consistent = true;
    }
}

impl Drop for UserLock {
    fn drop(&mut self) {
        let mut state = self.user.state.lock();
        if !self.is_consistent {
            (state.cached, state.stored_count) = (None, None);
        }
        state.is_locked = false;
        drop(state);
        self.user.unlocked.notify_waiters();
    }
}

/// The memberships that are locked, sharded by user.
#[derive(Default)]
pub(super) struct MembershipLockTable([Mutex<HashSet<StateKey>>; SHARD_COUNT]);

impl MembershipLockTable {
    pub(super) fn try_acquire(self: &Arc<Self>, user: &PinnedUser, channel: &ChannelRef) -> Option<MembershipLock> {
        self.get_shard(user).lock().insert(get_state_key(user, channel)).then(|| {
            channel.lock_count.fetch_add(1, SeqCst);
            MembershipLock { table: self.clone(), user: user.clone(), channel: channel.clone() }
        })
    }

    pub(super) fn is_held(&self, user: &PinnedUser, channel: &ChannelRef) -> bool {
        self.get_shard(user).lock().contains(&get_state_key(user, channel))
    }

    fn get_shard(&self, user: &PinnedUser) -> &Mutex<HashSet<StateKey>> {
        &self.0[get_shard_index(user)]
    }
}

/// An exclusive lock for creating or removing one membership, which takes a write to each of two tables.
pub(super) struct MembershipLock {
    table: Arc<MembershipLockTable>,
    user: PinnedUser,
    channel: ChannelRef,
}

impl Drop for MembershipLock {
    fn drop(&mut self) {
        self.table.get_shard(&self.user).lock().remove(&get_state_key(&self.user, &self.channel));
        self.channel.lock_count.fetch_sub(1, SeqCst);
        self.user.unlocked.notify_waiters();
    }
}

/// Identifies one read state for as long as its user and its channel are pinned.
pub(super) type StateKey = (usize, usize);

pub(super) fn get_state_key(user: &PinnedUser, channel: &ChannelRef) -> StateKey {
    (get_address(user), get_address(channel))
}
