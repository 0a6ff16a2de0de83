//! Commits the updates of some locked users in one write, or in one write per user if that stalls.

use std::sync::Arc;

use foldhash::HashMap;
use throng_model::Result;
use tokio::task::JoinHandle;

use super::{
    cache_entry::get_address,
    lock::UserLock,
    members::complete_updates,
    service::ReadStateService,
    stall::{get_stall_threshold, try_write, write_with_retry},
    transaction::Transaction,
    update::{TASK_BYTES, UpdateGroup},
};

#[derive(Default)]
pub(super) struct Batch {
    pub locks: Vec<UserLock>,
    pub groups: Vec<UpdateGroup>,
}

impl Batch {
    /// Starts a task for each uncached user, whose rows must be read first. Returns the task of the cached users.
    pub(super) fn start(self, service: &Arc<ReadStateService>) -> Option<JoinHandle<()>> {
        if self.locks.iter().all(|lock| lock.is_cached) {
            return (!self.locks.is_empty()).then(|| self.spawn(service));
        }
        let mut batches = self.split_by(|lock| (!lock.is_cached).then(|| get_address(&lock.user)));
        let cached_task = batches.remove(&None).map(|batch| batch.spawn(service));
        batches.into_values().for_each(|batch| drop(batch.spawn(service)));
        cached_task
    }

    fn spawn(self, service: &Arc<ReadStateService>) -> JoinHandle<()> {
        service.tasks.spawn_writer(self.run(service.clone()))
    }

    fn split_by(self, get_batch_key: impl Fn(&UserLock) -> Option<usize>) -> HashMap<Option<usize>, Self> {
        let mut batches = HashMap::<_, Self>::default();
        let mut keys_by_user = HashMap::default();
        for lock in self.locks {
            keys_by_user.insert(get_address(&lock.user), get_batch_key(&lock));
            batches.entry(get_batch_key(&lock)).or_default().locks.push(lock);
        }
        for group in self.groups {
            for (key, group) in group.split_by(|update| keys_by_user[&get_address(&update.user)]) {
                batches.entry(key).or_default().groups.push(group);
            }
        }
        batches
    }

    async fn run(mut self, service: Arc<ReadStateService>) {
        // On a partitioned store, each update has reserved this already.
        let _reservation =
            (!service.storage.capabilities().partitioned).then(|| service.memory.queued.reserve_unchecked(TASK_BYTES));
        let Some(results) = self.commit(&service).await.transpose() else {
            let batches = self.split_by(|lock| Some(get_address(&lock.user)));
            return batches.into_values().for_each(|batch| drop(batch.spawn(&service)));
        };
        self.locks.drain(..).for_each(UserLock::release);
        match results {
            Ok(results) => {
                self.groups.into_iter().zip(results).for_each(|(group, results)| {
                    complete_updates(&service, group, results);
                });
            }
            Err(error) => self.groups.iter_mut().for_each(|group| group.fail(&error)),
        }
        service.cache_budget.evict_excess();
    }

    /// Returns the results for each group, or `None` if the outcome of the write is unknown and it must be repeated
    /// for each user.
    async fn commit(&self, service: &ReadStateService) -> Result<Option<Vec<Vec<Result<bool>>>>> {
        let mut transaction = Transaction::new(service, self.groups.iter().map(|group| group.updates.len()).sum());
        if let [UserLock { user, is_cached: false, .. }] = self.locks.as_slice() {
            let updates = self.groups.iter().flat_map(|group| &group.updates).collect();
            Box::pin(service.cluster.run_with_timeout(1, transaction.read_stored_states(user, updates))).await??;
        }
        let groups = self.groups.iter();
        let results = groups.map(|group| group.updates.iter().map(|update| transaction.add_update(update)).collect());
        let results = results.collect();
        // An embedded store has one WAL for all partitions, so a split would gain nothing.
        if self.locks.len() == 1 || !service.storage.capabilities().partitioned {
            write_with_retry(service, || transaction.build_write()).await?;
        } else if !Box::pin(try_write(service, get_stall_threshold(service), || transaction.build_write())).await {
            return Ok(None);
        }
        transaction.apply();
        Ok(Some(results))
    }
}
