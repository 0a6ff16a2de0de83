//! Counts the operations in progress for each user.

use std::{collections::hash_map::Entry, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::fingerprint::compute_fingerprint;

const SHARD_COUNT: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The number of guards, by the fingerprint of the user id. A collision only makes a wait longer.
type Shard = Mutex<HashMap<u64, usize>>;

#[derive(Default)]
pub(crate) struct UserTracker([Arc<Shard>; SHARD_COUNT]);

/// One operation in progress.
pub(crate) struct UserGuard {
    shard: Arc<Shard>,
    fingerprint: u64,
}

impl UserTracker {
    pub(crate) fn track_operation(&self, user_id: &str) -> UserGuard {
        let (shard, fingerprint) = self.find_shard(user_id);
        *shard.lock().entry(fingerprint).or_default() += 1;
        UserGuard { shard: shard.clone(), fingerprint }
    }

    /// Returns once `user_id` has no guard.
    pub(crate) async fn wait_until_idle(&self, user_id: &str) {
        let (shard, fingerprint) = self.find_shard(user_id);
        while shard.lock().contains_key(&fingerprint) {
            sleep(POLL_INTERVAL).await;
        }
    }

    fn find_shard(&self, user_id: &str) -> (&Arc<Shard>, u64) {
        let fingerprint = compute_fingerprint(user_id);
        (&self.0[fingerprint as usize % SHARD_COUNT], fingerprint)
    }
}

impl Drop for UserGuard {
    fn drop(&mut self) {
        if let Entry::Occupied(mut entry) = self.shard.lock().entry(self.fingerprint) {
            *entry.get_mut() -= 1;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
    }
}
