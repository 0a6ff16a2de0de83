//! The exclusive right to migrate a store. Only compare-and-swap enforces it: clocks decide only when to take it over.

use std::{sync::Arc, time::Duration};

use throng_cluster::{NodeId, Versioned, encode_register};
use throng_model::{Code, Error, Result};
use throng_store::Store;
use tokio::{sync::Mutex, time::sleep};

use super::{progress::Progress, retry::retry_store_call};

pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Another node may take the lock over once it has observed the register unchanged for this long.
pub(super) const LOCK_EXPIRY: Duration = Duration::from_secs(6);

pub(super) struct MigrationLock {
    store: Arc<dyn Store>,
    holder_id: NodeId,
    /// The last known state of the register, or `None` once the lock is lost.
    stored: Mutex<Option<Versioned<Progress>>>,
}

impl MigrationLock {
    /// Creates a lock that its first update acquires, unless the register no longer equals `observed`.
    pub(super) fn new(store: Arc<dyn Store>, mut observed: Versioned<Progress>) -> Self {
        let holder_id = NodeId::random();
        observed.value.holder_id = Some(holder_id);
        Self { store, holder_id, stored: Mutex::new(Some(observed)) }
    }

    /// Stores the progress as `change` leaves it, and returns it. Fails if the lock is lost.
    pub(super) async fn update_progress(&self, change: impl FnOnce(&mut Progress)) -> Result<Progress> {
        let mut guard = self.stored.lock().await;
        let stored = guard.as_mut().ok_or_else(new_lock_lost_error)?;
        let mut progress = stored.value.clone();
        change(&mut progress);
        let encoded = encode_register(&progress);
        while !retry_store_call(|| self.store.compare_and_swap(Progress::REGISTER, &stored.register, &encoded)).await? {
            let register = retry_store_call(|| self.store.read_register(Progress::REGISTER)).await?;
            let current = Versioned::<Progress>::decode(Progress::REGISTER, register)?;
            // The lock is still held only if the difference is this node's own swap, whose outcome was unknown.
            if current.value.holder_id != Some(self.holder_id) || current.register.version <= stored.register.version {
                *guard = None;
                return Err(new_lock_lost_error());
            }
            stored.register = current.register;
        }
        *stored = Versioned { register: stored.register.next(encoded), value: progress.clone() };
        Ok(progress)
    }

    /// Confirms that the lock is held, and returns the progress.
    pub(super) async fn renew_lock(&self) -> Result<Progress> {
        self.update_progress(|_| {}).await
    }

    /// Renews the lock periodically, and passes the progress to `report`. Returns only when that fails.
    pub(super) async fn run_heartbeat(&self, mut report: impl FnMut(&Progress)) -> Error {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            match self.renew_lock().await {
                Ok(progress) => report(&progress),
                Err(error) => return error,
            }
        }
    }

    /// Whether an update has found that another node took the lock, or that the register was rolled back.
    pub(super) async fn is_lost(&self) -> bool {
        self.stored.lock().await.is_none()
    }
}

fn new_lock_lost_error() -> Error {
    Error::new(Code::Conflict, format!("this node has lost the lock in register `{}`", Progress::REGISTER))
}
