//! One queued change to one read state, with its memory reservation and the channel that returns its result.

use std::{
    hash::Hash,
    sync::atomic::Ordering::{Relaxed, SeqCst},
};

use foldhash::HashMap;
use throng_cluster::{MemoryLimiter, Reservation};
use throng_model::{Code, Error, Result};
use tokio::sync::mpsc::UnboundedSender;

use super::{
    change::ReadStateChange, count_guard::CountGuard, interned_channel::ChannelRef, lock::MembershipLock,
    user::PinnedUser,
};
use crate::erasure::UserGuard;

/// The size of an update with its entry in a batch, its row and its event, excluding the ids in them.
const UPDATE_BYTES: usize = 384;
/// The size of a task that writes for one user or one channel, with its call to the store.
pub(super) const TASK_BYTES: usize = 1536;

pub(super) struct Update {
    /// Its index among its caller's updates.
    pub index: usize,
    pub user: PinnedUser,
    pub channel: ChannelRef,
    pub change: ReadStateChange,
    pub membership_lock: Option<MembershipLock>,
    /// Counts it in `accepted_update_count` while it cannot be cancelled.
    pub accepted_guard: Option<CountGuard>,
    /// Whether its partitions have accepted a probe.
    pub is_probed: bool,
    /// Whether it is a join whose member row is not written yet.
    pub needs_member_row: bool,
    /// Set for a join, so that an erasure of its user waits for it.
    _user_guard: Option<UserGuard>,
    _reservation: Reservation,
}

impl Update {
    /// Fails with `overloaded` if the update does not fit in `limiter`, or if its request, user or channel has too
    /// much queued. `is_partitioned` is the capability of the store.
    pub(super) fn new(
        limiter: &MemoryLimiter,
        is_partitioned: bool,
        index: usize,
        user: PinnedUser,
        channel: ChannelRef,
        change: ReadStateChange,
        user_guard: Option<UserGuard>,
    ) -> Result<Self> {
        let mut bytes = UPDATE_BYTES + 2 * (user.id.len() + channel.channel_id.len());
        let mut queued_count = user.update_count.load(Relaxed).max(index);
        if change.affects_membership() {
            queued_count = queued_count.max(channel.lock_count.load(SeqCst));
        }
        // On a partitioned store, any update can end up in a task of its own.
        if change.affects_membership() || is_partitioned {
            bytes += TASK_BYTES;
        }
        let _reservation = limiter.reserve_for_key(queued_count * bytes, bytes)?;
        user.update_count.fetch_add(1, Relaxed);
        Ok(Self {
            index,
            user,
            channel,
            change,
            membership_lock: None,
            accepted_guard: None,
            is_probed: false,
            needs_member_row: matches!(change, ReadStateChange::Join(_)),
            _user_guard: user_guard,
            _reservation,
        })
    }

    pub(super) fn needs_membership_lock(&self) -> bool {
        self.change.affects_membership() && self.membership_lock.is_none()
    }
}

impl Drop for Update {
    fn drop(&mut self) {
        self.user.update_count.fetch_sub(1, Relaxed);
    }
}

/// A writer's response to some of one caller's updates.
pub(super) enum UpdateResponse {
    /// The result for each `index`.
    Completed(Vec<(usize, Result<bool>)>),
    /// Their users are locked. The caller holds them until it can submit them again, so its timeout frees them.
    Deferred(Vec<Update>),
}

/// Some updates of one caller, in order. Those that it still holds when it is dropped, as by a panic, fail.
pub(super) struct UpdateGroup {
    pub updates: Vec<Update>,
    pub sender: UnboundedSender<UpdateResponse>,
}

impl UpdateGroup {
    /// Splits it by `get_key`, and keeps the order within each group.
    pub(super) fn split_by<K: Eq + Hash>(mut self, get_key: impl Fn(&Update) -> K) -> impl Iterator<Item = (K, Self)> {
        let groups = group_by(std::mem::take(&mut self.updates), get_key);
        groups.into_iter().map(move |(key, updates)| (key, Self { updates, sender: self.sender.clone() }))
    }

    /// Moves the updates for which `predicate` is true to a new group.
    pub(super) fn extract_if(&mut self, mut predicate: impl FnMut(&Update) -> bool) -> Self {
        let updates = self.updates.extract_if(.., |update| predicate(update)).collect();
        Self { updates, sender: self.sender.clone() }
    }

    /// Sends `results`, one for each update, after releasing the updates' locks and memory.
    pub(super) fn complete(&mut self, results: impl IntoIterator<Item = Result<bool>>) {
        if !self.updates.is_empty() {
            let results = self.updates.drain(..).map(|update| update.index).zip(results).collect();
            _ = self.sender.send(UpdateResponse::Completed(results));
        }
    }

    pub(super) fn fail(&mut self, error: &Error) {
        self.complete(std::iter::repeat_with(|| Err(error.clone())));
    }

    /// Returns the updates to the caller, which submits them again once their users are unlocked.
    pub(super) fn defer(mut self) {
        if !self.updates.is_empty() {
            self.updates.iter_mut().for_each(|update| update.accepted_guard = None);
            _ = self.sender.send(UpdateResponse::Deferred(std::mem::take(&mut self.updates)));
        }
    }
}

impl Drop for UpdateGroup {
    fn drop(&mut self) {
        if !self.updates.is_empty() {
            self.fail(&Error::new(Code::Internal, "the read-state writer failed; the update may have been stored"));
        }
    }
}

pub(super) fn group_by<K: Eq + Hash>(updates: Vec<Update>, get_key: impl Fn(&Update) -> K) -> HashMap<K, Vec<Update>> {
    let mut groups = HashMap::<K, Vec<Update>>::default();
    for update in updates {
        groups.entry(get_key(&update)).or_insert_with(|| Vec::with_capacity(1)).push(update);
    }
    groups
}
