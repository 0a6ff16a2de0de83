//! The users and interned channels that are in memory, and the limits on their size.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use throng_cluster::OwnershipEpoch;
use throng_model::{ChannelId, MessageId, UserId};
use tokio::time::Instant;

use super::{
    cache_entry::get_heap_bytes,
    interned_channel::{ChannelRef, InternedChannel},
    states::UserReadStates,
    user::{PinnedUser, User, UserState},
};
use crate::{
    cache::{BudgetedCache, CacheBudget, PinResult, PinnedCache},
    fingerprint::compute_fingerprint,
};

/// The interval between attempts to load a user who was too large or too slow.
pub(super) const RELOAD_INTERVAL: Duration = Duration::from_secs(60);
/// One user may use `1 / USER_SHARE_DIVISOR` of the budget, and at least `MIN_USER_BYTES`.
const USER_SHARE_DIVISOR: usize = 16;
const MIN_USER_BYTES: usize = 256;
/// Eviction is approximate, so the cache counts as full only this far past its budget, plus one user's share.
const EVICTION_SLACK_BYTES: usize = 64 << 10;
/// An incremental eviction of unreferenced channels ends after this many consecutive channels that are in use.
const MAX_CHANNEL_EVICTION_SKIPS: usize = 4;

pub(super) struct ReadStateCache {
    budget: Arc<CacheBudget>,
    users: PinnedCache<User>,
    /// One entry per generation of a channel, for any number of read states that point to it.
    channels: PinnedCache<InternedChannel>,
    /// The number of read states of all cached users.
    state_count: Arc<AtomicUsize>,
}

impl ReadStateCache {
    /// Creates a cache and registers it with `budget`.
    pub(super) fn new(budget: Arc<CacheBudget>) -> Arc<Self> {
        let cache = Arc::new(Self {
            users: PinnedCache::new(budget.total_bytes()),
            // Fewer shards, so that the incremental eviction in `intern_channel` visits few empty ones.
            channels: PinnedCache::new(budget.total_bytes() / 8),
            state_count: Arc::default(),
            budget,
        });
        cache.budget.set_read_states(Arc::<Self>::downgrade(&cache));
        cache
    }

    pub(super) fn state_count(&self) -> usize {
        self.state_count.load(Relaxed)
    }

    /// Finds a user without counting that as a use.
    pub(super) fn peek_user(&self, id: &UserId, ownership: &Arc<OwnershipEpoch>) -> Option<PinnedUser> {
        self.users.peek(compute_fingerprint(id), |user| user.has_key(id, ownership))
    }

    /// Finds or creates a user, who is not evicted for as long as the result is held.
    pub(super) fn pin_user(&self, id: &UserId, ownership: &Arc<OwnershipEpoch>) -> PinnedUser {
        let create_user = || User::new(id.clone(), ownership.clone());
        let PinResult { entry: user, is_new } =
            self.users.pin(compute_fingerprint(id), |user| user.has_key(id, ownership), create_user);
        if is_new {
            self.update_weight(&user, &user.state.lock());
        }
        user
    }

    pub(super) fn intern_channel(&self, channel_id: &str, generation: u64) -> ChannelRef {
        let is_match =
            |channel: &InternedChannel| channel.generation == generation && channel.channel_id.as_str() == channel_id;
        let create_channel =
            || InternedChannel { channel_id: ChannelId::trusted(channel_id), generation, lock_count: 0.into() };
        let PinResult { entry: channel, is_new } =
            self.channels.pin(compute_fingerprint((channel_id, generation)), is_match, create_channel);
        if is_new {
            self.channels.set_heap_bytes(&channel, get_heap_bytes(channel_id));
            self.channels.evict_to(0, MAX_CHANNEL_EVICTION_SKIPS);
        }
        channel
    }

    /// Creates one user's states, which count toward `state_count` until they are dropped.
    pub(super) fn create_states(&self, cursors: Vec<(ChannelRef, MessageId)>) -> UserReadStates {
        UserReadStates::new(cursors.into_iter(), self.state_count.clone())
    }

    /// Records the size of `user`, whose locked state is `state`.
    pub(super) fn update_weight(&self, user: &PinnedUser, state: &UserState) {
        self.set_state_bytes(user, state.cached.as_ref().map_or(0, UserReadStates::bytes));
    }

    pub(super) fn set_state_bytes(&self, user: &PinnedUser, state_bytes: usize) {
        self.users.set_heap_bytes(user, get_heap_bytes(&user.id) + state_bytes);
    }

    /// Returns the maximum size of one user's states, including their interned channels.
    pub(super) fn get_max_user_bytes(&self) -> usize {
        (self.budget.total_bytes() / USER_SHARE_DIVISOR).max(MIN_USER_BYTES)
    }

    /// Whether the cache exceeds its part of the budget. After an eviction, that means that its users are pinned.
    pub(super) fn is_full(&self) -> bool {
        let total_bytes = self.budget.total_bytes();
        let limit = total_bytes - self.budget.channel_bytes().min(total_bytes / 2);
        self.bytes() > limit + self.get_max_user_bytes() + EVICTION_SLACK_BYTES
    }

    /// Drops the cached states of `state` if they exceed one user's share. The caller holds the user's lock.
    pub(super) fn evict_if_too_large(&self, state: &mut UserState) {
        if state.cached.as_ref().is_some_and(|states| states.bytes_with_channels() > self.get_max_user_bytes()) {
            state.uncached_until = Some(Instant::now() + RELOAD_INTERVAL);
            state.evict_unless_unwritten();
        }
    }

    /// Drops the cached states of `state` if pinned users fill the cache. The caller holds the user's lock.
    pub(super) fn evict_if_full(&self, state: &mut UserState) {
        if self.is_full() {
            state.evict_unless_unwritten();
        }
    }

    /// Evicts the users of the slots that this node no longer owns.
    pub(super) fn evict_ended_ownerships(&self) {
        self.users.evict_if(|user| user.ownership.has_ended());
    }
}

impl BudgetedCache for ReadStateCache {
    fn bytes(&self) -> usize {
        self.users.bytes() + self.channels.bytes()
    }

    fn evict_to(&self, limit: usize, max_skips: usize) {
        // Unreferenced channels are evicted before any user, and again once the evicted users have released theirs.
        let evict_channels = |max_skips| self.channels.evict_to(limit.saturating_sub(self.users.bytes()), max_skips);
        evict_channels(MAX_CHANNEL_EVICTION_SKIPS);
        self.users.evict_to(limit.saturating_sub(self.channels.bytes()), max_skips);
        evict_channels(max_skips);
    }
}
