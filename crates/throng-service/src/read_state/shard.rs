//! The queues of one writer shard: updates that wait for a batch, and users who wait for a flush.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{cache_entry::get_address, update::UpdateGroup, user::PinnedUser};

/// A batch ends with the first group that reaches this number of updates.
const MAX_BATCH_UPDATES: usize = 4096;

#[derive(Default)]
pub(super) struct WriterShard {
    queue: Mutex<UpdateQueue>,
    /// Held while the shard waits for a batch. A flush takes it so that it can lock users who are in every batch.
    pub batch_lock: tokio::sync::Mutex<()>,
    pub dirty_users: Mutex<DirtyUsers>,
}

#[derive(Default)]
struct UpdateQueue {
    groups: VecDeque<UpdateGroup>,
    has_task: bool,
}

/// The users of one shard who have unwritten cursors. Each is pinned in the cache while it is listed here.
#[derive(Default)]
pub(super) struct DirtyUsers {
    /// Keyed by due time and address.
    pub queued: BTreeMap<(Instant, usize), PinnedUser>,
    /// Keyed by address.
    pub in_flight: HashMap<usize, PinnedUser>,
    pub in_flight_bytes: usize,
}

impl WriterShard {
    /// Queues `group`. Returns true if the shard has no task, in which case the caller must start one.
    #[must_use]
    pub(super) fn push_group(&self, group: UpdateGroup) -> bool {
        let mut queue = self.queue.lock();
        queue.groups.push_back(group);
        !std::mem::replace(&mut queue.has_task, true)
    }

    /// Takes the groups of the next batch. If there are none, the shard's task must end.
    pub(super) fn take_groups(&self) -> Option<Vec<UpdateGroup>> {
        let mut queue = self.queue.lock();
        if queue.groups.is_empty() {
            *queue = UpdateQueue::default();
            return None;
        }
        let mut groups = Vec::new();
        let mut update_count = 0;
        while update_count < MAX_BATCH_UPDATES
            && let Some(group) = queue.groups.pop_front()
        {
            update_count += group.updates.len();
            groups.push(group);
        }
        Some(groups)
    }

    /// Schedules a flush of `user` after `delay`. The caller has set the user's `is_dirty`.
    pub(super) fn schedule_flush(&self, user: &PinnedUser, delay: Duration) {
        let due_time = Instant::now() + delay;
        self.dirty_users.lock().queued.insert((due_time, get_address(user)), user.clone());
    }
}
