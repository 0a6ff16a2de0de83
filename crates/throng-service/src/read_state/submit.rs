//! The caller's side of a write. A blocked update waits in its caller's future, so that a timeout releases its memory.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use throng_model::{Error, Result};
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    time::{sleep, timeout},
};

use super::{
    cache_entry::get_address,
    count_guard::CountGuard,
    join::start_joins,
    load::try_load,
    service::ReadStateService,
    stall::{Admission, get_admission, get_stall_threshold, probe_partitions},
    update::{Update, UpdateGroup, UpdateResponse, group_by},
    writer::enqueue_updates,
};

/// How many users of one request are read from the store at a time.
const MAX_CONCURRENT_LOADS: usize = 128;
const ADMISSION_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Commits `updates`, and stores the result of each at its `index` in `results`.
pub(super) async fn execute_updates(
    service: &Arc<ReadStateService>,
    mut updates: Vec<Update>,
    results: &mut [Result<bool>],
) {
    let load_errors = load_users(service, &updates).await;
    if !load_errors.is_empty() {
        updates.retain(|update| {
            let error = load_errors.get(&get_address(&update.user));
            error.inspect(|&error| results[update.index] = Err(error.clone())).is_none()
        });
    }
    let mut pending_count = updates.len();
    let (sender, mut receiver) = unbounded_channel();
    let mut submission = Submission { service, sender, waits: FuturesUnordered::new() };
    submission.submit_updates(updates);
    while pending_count > 0 {
        tokio::select! {
            biased;
            Some(response) = receiver.recv() => match response {
                UpdateResponse::Completed(completed) => {
                    pending_count -= completed.len();
                    completed.into_iter().for_each(|(index, result)| results[index] = result);
                }
                UpdateResponse::Deferred(updates) => submission.wait_for_locks(updates),
            },
            Some(mut updates) = submission.waits.next() => {
                while let Some(Some(more_updates)) = submission.waits.next().now_or_never() {
                    updates.extend(more_updates);
                }
                submission.submit_updates(updates);
            }
        }
    }
}

/// Loads the users of `updates`, and returns the errors by user address. A user whose load is slow stays uncached.
async fn load_users(service: &Arc<ReadStateService>, updates: &[Update]) -> HashMap<usize, Error> {
    let unloaded = updates.iter().map(|update| &update.user).filter(|user| user.state.lock().should_load());
    let users: HashMap<_, _> = unloaded.map(|user| (get_address(user), user.clone())).collect();
    let mut errors = HashMap::default();
    if !users.is_empty() {
        let loads = stream::iter(users).map(|(address, user)| async move { (address, try_load(service, &user).await) });
        let mut loads = loads.buffer_unordered(MAX_CONCURRENT_LOADS);
        while let Ok(Some((address, result))) = timeout(get_stall_threshold(service), loads.next()).await {
            errors.extend(result.err().map(|error| (address, error)));
        }
    }
    errors
}

struct Submission<'a> {
    service: &'a Arc<ReadStateService>,
    sender: UnboundedSender<UpdateResponse>,
    /// Each resolves to updates that should be submitted again.
    waits: FuturesUnordered<BoxFuture<'a, Vec<Update>>>,
}

impl Submission<'_> {
    /// Queues the updates that can proceed, and starts a wait for the others.
    fn submit_updates(&mut self, mut updates: Vec<Update>) {
        let service = self.service;
        let admission = get_admission(service);
        if admission != Admission::Open {
            self.wait_for_admission(admission, updates.extract_if(.., |update| !update.is_probed).collect());
        }
        let is_blocked = |update: &mut Update| {
            if update.needs_membership_lock() {
                update.membership_lock = service.membership_locks.try_acquire(&update.user, &update.channel);
            }
            update.needs_membership_lock()
        };
        self.wait_for_locks(updates.extract_if(.., is_blocked).collect());
        if service.storage.capabilities().partitioned {
            for update in &mut updates {
                update.accepted_guard = Some(CountGuard::new(&service.accepted_update_count));
            }
        }
        let mut group = UpdateGroup { updates, sender: self.sender.clone() };
        start_joins(service, group.extract_if(|update| update.needs_member_row));
        enqueue_updates(service, group);
    }

    fn wait_for_admission(&mut self, admission: Admission, updates: Vec<Update>) {
        if admission == Admission::Wait && !updates.is_empty() {
            return self.waits.push(Box::pin(sleep(ADMISSION_POLL_INTERVAL).map(|()| updates)));
        }
        for updates in group_by(updates, |update| get_address(&update.user)).into_values() {
            let service = self.service;
            let sender = self.sender.clone();
            self.waits.push(Box::pin(async move {
                let mut group = UpdateGroup { updates, sender };
                if let Err(error) = probe_partitions(service, &group.updates).await {
                    group.fail(&error);
                }
                group.updates.iter_mut().for_each(|update| update.is_probed = true);
                std::mem::take(&mut group.updates)
            }));
        }
    }

    fn wait_for_locks(&mut self, updates: Vec<Update>) {
        let service = self.service;
        for updates in group_by(updates, |update| get_address(&update.user)).into_values() {
            self.waits.push(Box::pin(async move {
                let user = updates[0].user.clone();
                let can_proceed = |update: &Update| {
                    !update.needs_membership_lock() || !service.membership_locks.is_held(&user, &update.channel)
                };
                loop {
                    // Created before the check, so that it sees a release that follows the check.
                    let unlocked = user.unlocked.notified();
                    let is_locked = user.state.lock().is_locked;
                    if !is_locked && updates.iter().any(can_proceed) {
                        return updates;
                    }
                    unlocked.await;
                }
            }));
        }
    }
}
