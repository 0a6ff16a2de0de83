//! Group commit. A user always maps to the same shard, which collects updates while its previous batch is in flight.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::timeout;

use super::{
    batch::Batch,
    cache_entry::get_address,
    lock::UserLock,
    service::ReadStateService,
    update::{Update, UpdateGroup},
    user::{SHARD_COUNT, get_shard_index},
};

/// How long a shard waits for a batch before it starts the next one concurrently.
const MAX_BATCH_WAIT: Duration = Duration::from_millis(50);

/// Queues one group on each shard that has any of the updates, so that a thousand acks cost a few wake-ups.
pub(super) fn enqueue_updates(service: &Arc<ReadStateService>, mut group: UpdateGroup) {
    let mut updates_by_shard = [const { Vec::new() }; SHARD_COUNT];
    let expected_count = group.updates.len().div_ceil(SHARD_COUNT) * 5 / 4;
    for update in group.updates.drain(..) {
        let updates = &mut updates_by_shard[get_shard_index(&update.user)];
        if updates.is_empty() {
            updates.reserve_exact(expected_count);
        }
        updates.push(update);
    }
    for (shard_index, updates) in updates_by_shard.into_iter().enumerate().filter(|(_, updates)| !updates.is_empty()) {
        if service.shards[shard_index].push_group(UpdateGroup { updates, sender: group.sender.clone() }) {
            service.tasks.spawn_writer(run_shard(service.clone(), shard_index));
        }
    }
}

/// Each batch runs in its own task, so that neither a stall nor a panic stops the shard.
async fn run_shard(service: Arc<ReadStateService>, shard_index: usize) {
    let shard = &service.shards[shard_index];
    loop {
        let _batch_lock = shard.batch_lock.lock().await;
        let Some(groups) = shard.take_groups() else { return };
        if let Some(task) = lock_users(groups).start(&service) {
            _ = timeout(MAX_BATCH_WAIT, task).await;
        }
    }
}

/// Returns a batch of the updates whose users could be locked, and defers the others.
fn lock_users(mut groups: Vec<UpdateGroup>) -> Batch {
    let update_count = groups.iter().map(|group| group.updates.len()).sum();
    let mut locks = HashMap::with_capacity_and_hasher(update_count, Default::default());
    for group in &mut groups {
        if group.sender.is_closed() {
            // A join has written its member row, so it is completed even without a caller.
            group.updates.retain(|update| update.change.affects_membership());
        }
        let is_blocked = |update: &Update| {
            locks.entry(get_address(&update.user)).or_insert_with(|| UserLock::try_acquire(&update.user)).is_none()
        };
        group.extract_if(is_blocked).defer();
    }
    groups.retain(|group| !group.updates.is_empty());
    Batch { locks: locks.into_values().flatten().collect(), groups }
}
