//! Writes the acks that were acknowledged from memory: when they are due, when the cache is full, and before a
//! handover.
//!
//! A cursor stays marked as unwritten until a write of it succeeds. So a flush makes one attempt for many users, then
//! one for each, and returns a user whose partition is stalled to the end of the queue.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use futures_util::future::join_all;
use throng_cluster::{OwnershipEpoch, Reservation};
use throng_model::MessageId;
use throng_store::WriteBatch;
use tokio::time::{Instant, sleep, timeout};

use super::{
    cache_entry::get_address,
    interned_channel::ChannelRef,
    lock::UserLock,
    service::ReadStateService,
    shard::{DirtyUsers, WriterShard},
    stall::{get_stall_threshold, try_write, write_with_retry},
    transaction::put_state,
    update::TASK_BYTES,
    user::PinnedUser,
};

const FLUSH_INTERVAL: Duration = Duration::from_millis(50);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The delay after a user's flush has failed.
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The limits of one write: small enough that the acks that wait for its users' locks are hardly delayed.
const MAX_FLUSH_USERS: usize = 256;
const MAX_FLUSH_ROWS: usize = 4096;
/// The size of a row in a flush, excluding the ids in it.
const ROW_BYTES: usize = 64;

impl ReadStateService {
    /// Starts the background task that flushes deferred acks, if `ack_write_behind` is set.
    pub(crate) fn start_write_behind(self: &Arc<Self>) {
        if let Some(delay) = self.ack_write_behind {
            self.tasks.spawn_background(run_flush_loop(self.clone(), delay));
        }
    }

    /// Writes every unwritten cursor.
    pub(crate) async fn flush(self: &Arc<Self>) {
        drain_users(self, Duration::MAX, |_| true).await;
    }
}

async fn run_flush_loop(service: Arc<ReadStateService>, delay: Duration) {
    loop {
        sleep(FLUSH_INTERVAL.min(delay)).await;
        // A user with unwritten cursors cannot be evicted, so a full cache makes every flush due.
        let is_cache_full = service.cache_budget.used_bytes() > service.cache_budget.total_bytes();
        flush_due_users(&service, if is_cache_full { Instant::now() + delay } else { Instant::now() }).await;
    }
}

/// Writes the unwritten cursors of `ownerships`, which are closed.
///
/// The other users of these slots are unavailable meanwhile, so it returns after half a timeout without progress.
pub(super) async fn flush_for_handover(service: &Arc<ReadStateService>, ownerships: &[Arc<OwnershipEpoch>]) {
    let addresses: HashSet<_> = ownerships.iter().map(get_address).collect();
    drain_users(service, service.cluster.timeout() / 2, |user| addresses.contains(&get_address(&user.ownership))).await;
}

/// Flushes the users that `is_selected` accepts, until none is dirty or their count has not fallen for `idle_timeout`.
async fn drain_users(
    service: &Arc<ReadStateService>,
    idle_timeout: Duration,
    is_selected: impl Fn(&PinnedUser) -> bool,
) {
    let start_time = Instant::now();
    let mut progress_time = start_time;
    let mut lowest_count = usize::MAX;
    loop {
        let mut user_count = 0;
        for shard in &service.shards {
            let DirtyUsers { queued, in_flight, .. } = &mut *shard.dirty_users.lock();
            let now = Instant::now();
            let not_due: Vec<_> = queued.extract_if((now, 0).., |_, user| is_selected(user)).collect();
            queued.extend(not_due.into_iter().map(|((_, address), user)| ((start_time, address), user)));
            user_count += queued.values().chain(in_flight.values()).filter(|user| is_selected(user)).count();
        }
        if user_count == 0 {
            return;
        }
        if user_count < lowest_count {
            (lowest_count, progress_time) = (user_count, Instant::now());
        } else if progress_time.elapsed() >= idle_timeout {
            return tracing::warn!(user_count, "releasing slots with acks that the store has not accepted");
        }
        flush_due_users(service, Instant::now()).await;
        sleep(DRAIN_POLL_INTERVAL).await;
    }
}

/// Starts a flush of each user who is due by `due_time`.
async fn flush_due_users(service: &Arc<ReadStateService>, due_time: Instant) {
    let flush_shard = async |shard: &WriterShard| {
        // A user who is queued again is left for the next call.
        let mut remaining_count = shard.dirty_users.lock().queued.range(..=(due_time, usize::MAX)).count();
        while remaining_count > 0 {
            let batch_lock = shard.batch_lock.lock().await;
            let flushes = take_due_users(service, shard, due_time);
            drop(batch_lock);
            if flushes.is_empty() {
                return;
            }
            remaining_count = remaining_count.saturating_sub(flushes.len());
            _ = timeout(FLUSH_INTERVAL, service.tasks.spawn_writer(flush_users(service.clone(), flushes))).await;
        }
    };
    join_all(service.shards.iter().map(flush_shard)).await;
}

fn take_due_users(service: &Arc<ReadStateService>, shard: &WriterShard, due_time: Instant) -> Vec<UserFlush> {
    // Declared before the guard, because dropping a flush takes the same lock.
    let mut flushes = Vec::new();
    let mut taken_keys = Vec::new();
    let mut row_count = 0;
    let mut dirty_users = shard.dirty_users.lock();
    let DirtyUsers { queued, in_flight, in_flight_bytes } = &mut *dirty_users;
    for (&key, user) in queued.range(..=(due_time, usize::MAX)) {
        if flushes.len() == MAX_FLUSH_USERS || row_count == MAX_FLUSH_ROWS {
            break;
        }
        let Some(lock) = UserLock::try_acquire(user) else { continue };
        let rows: Vec<_> = {
            let state = user.state.lock();
            let unwritten =
                state.cached.iter().flat_map(|states| states.iter_unwritten()).take(MAX_FLUSH_ROWS - row_count);
            unwritten.map(|(channel, cursor)| (channel.clone(), cursor)).collect()
        };
        let row_bytes = rows.iter().map(|(channel, _)| ROW_BYTES + user.id.len() + channel.channel_id.len());
        let bytes = TASK_BYTES + row_bytes.sum::<usize>();
        // All shards' flushes count as one key, so that stalled ones leave memory for other work.
        let Ok(reservation) = service.memory.queued.reserve_for_key(*in_flight_bytes * service.shards.len(), bytes)
        else {
            lock.release();
            break;
        };
        row_count += rows.len();
        *in_flight_bytes += bytes;
        in_flight.insert(get_address(user), user.clone());
        taken_keys.push(key);
        flushes.push(UserFlush { service: service.clone(), user: user.clone(), lock: Some(lock), rows, reservation });
    }
    taken_keys.iter().for_each(|key| _ = queued.remove(key));
    flushes
}

async fn flush_users(service: Arc<ReadStateService>, mut flushes: Vec<UserFlush>) {
    if !service.storage.capabilities().write_timestamps {
        let result = write_with_retry(&service, || build_write(&flushes)).await;
        flushes.iter_mut().for_each(|flush| flush.unlock(result.is_ok()));
        if let Err(error) = result {
            tracing::warn!(%error, "cannot write deferred acks; retrying");
            sleep(RETRY_DELAY).await;
        }
    } else if try_write(&service, get_stall_threshold(&service), || build_write(&flushes)).await {
        flushes.iter_mut().for_each(|flush| flush.unlock(true));
    } else {
        flushes.into_iter().for_each(|flush| drop(service.tasks.spawn_writer(flush.write_separately())));
    }
}

fn build_write(flushes: &[UserFlush]) -> WriteBatch {
    let mut write = WriteBatch::default();
    for UserFlush { user, rows, .. } in flushes.iter().filter(|flush| !flush.user.ownership.has_ended()) {
        rows.iter().for_each(|(channel, cursor)| put_state(&mut write, user, channel, Some(*cursor)));
    }
    write
}

/// One attempt to write some of a user's cursors. Dropping it queues the user again if any are still unwritten.
struct UserFlush {
    service: Arc<ReadStateService>,
    user: PinnedUser,
    lock: Option<UserLock>,
    rows: Vec<(ChannelRef, MessageId)>,
    reservation: Reservation,
}

impl UserFlush {
    async fn write_separately(mut self) {
        let service = &self.service;
        let is_written =
            try_write(service, service.cluster.timeout(), || build_write(std::slice::from_ref(&self))).await;
        self.unlock(is_written);
        if !is_written {
            sleep(RETRY_DELAY).await;
        }
    }

    fn unlock(&mut self, is_written: bool) {
        let mut state = self.user.state.lock();
        if let Some(states) = state.cached.as_mut().filter(|_| is_written) {
            self.rows.iter().for_each(|(channel, cursor)| states.set(channel, Some(*cursor), true));
            self.service.cache.evict_if_too_large(&mut state);
            self.service.cache.update_weight(&self.user, &state);
        }
        drop(state);
        self.lock.take().into_iter().for_each(UserLock::release);
    }
}

impl Drop for UserFlush {
    fn drop(&mut self) {
        let user = &self.user;
        let address = get_address(user);
        self.lock = None;
        let mut dirty_users = self.service.get_shard(user).dirty_users.lock();
        dirty_users.in_flight.remove(&address);
        dirty_users.in_flight_bytes -= self.reservation.bytes();
        let mut state = user.state.lock();
        state.is_dirty =
            !user.ownership.has_ended() && state.cached.as_ref().is_some_and(|states| states.has_unwritten());
        if state.is_dirty {
            dirty_users.queued.insert((Instant::now(), address), user.clone());
        }
    }
}
