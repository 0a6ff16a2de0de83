//! Rejects the writes that would store the id of a user whose erasure is running.
//!
//! A write takes a guard, then checks for a fence, and holds the guard until it is committed. An erasure sets its fence
//! and then waits for the guards. So each write is either rejected, or committed before the erasure reads anything.

use foldhash::HashMap;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use throng_model::{Code, Error, Result, UserId};

use super::tracker::{UserGuard, UserTracker};

/// Identifies the fence of one pass of one erasure job.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FenceId {
    pub user_id: UserId,
    pub job_serial: u64,
    pub pass_id: u64,
}

/// One node's fences. They are not stored.
#[derive(Default)]
pub(crate) struct ErasureFence {
    writes: UserTracker,
    /// Each job's fence, with the timestamp at which it was set. No list is empty.
    fences: RwLock<HashMap<UserId, Vec<(FenceId, u64)>>>,
}

impl ErasureFence {
    /// Returns the guard for a write that stores `user_id`, or `None` if that user is being erased.
    pub(crate) fn try_admit_write(&self, user_id: &UserId) -> Option<UserGuard> {
        let guard = self.writes.track_operation(user_id);
        (!self.fences.read().contains_key(user_id)).then_some(guard)
    }

    /// Like [`Self::try_admit_write`], but fails with `conflict`.
    pub(crate) fn admit_write(&self, user_id: &UserId) -> Result<UserGuard> {
        self.try_admit_write(user_id).ok_or_else(|| {
            let detail = format!("user `{user_id}` is being erased; the id can be used again once that is `done`");
            Error::new(Code::Conflict, detail)
        })
    }

    /// Sets the fence `id`, in place of any other of its job, and waits for the writes that were admitted before.
    pub(crate) async fn set_fence(&self, id: FenceId, timestamp: u64) {
        let user_id = id.user_id.clone();
        {
            let mut fences = self.fences.write();
            let user_fences = fences.entry(user_id.clone()).or_default();
            user_fences.retain(|(other, _)| other.job_serial != id.job_serial);
            user_fences.push((id, timestamp));
        }
        self.writes.wait_until_idle(&user_id).await;
    }

    /// Removes the fence `id` if it exists, and returns the timestamp at which it was set.
    pub(crate) fn remove_fence(&self, id: &FenceId) -> Option<u64> {
        let mut fences = self.fences.write();
        let user_fences = fences.get_mut(&id.user_id)?;
        let index = user_fences.iter().position(|(other, _)| other == id)?;
        let (_, timestamp) = user_fences.swap_remove(index);
        if user_fences.is_empty() {
            fences.remove(&id.user_id);
        }
        Some(timestamp)
    }

    pub(crate) fn list_fences(&self) -> Vec<FenceId> {
        self.fences.read().values().flatten().map(|(id, _)| id.clone()).collect()
    }

    pub(crate) fn clear_fences(&self) {
        self.fences.write().clear();
    }
}
