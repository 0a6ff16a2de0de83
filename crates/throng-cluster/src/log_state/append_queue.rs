//! The entries that wait for the next append.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use throng_model::Result;
use throng_store::WriteBatch;
use tokio::sync::{Notify, oneshot};

use super::{format::MAX_ROW_BYTES, ring::RowPin};
use crate::{
    ownership::{OwnershipEpoch, new_not_owner_error},
    slot::Slot,
    tasks::{Tasks, new_shutdown_error},
};

pub(crate) struct PendingAppend {
    pub slot: Slot,
    /// The entry is retried until this ends.
    pub ownership: Arc<OwnershipEpoch>,
    pub batch: Arc<WriteBatch>,
    pub sender: oneshot::Sender<Arc<RowPin>>,
}

pub(crate) struct AppendQueue {
    entries: Mutex<VecDeque<PendingAppend>>,
    has_entries: Notify,
    tasks: Tasks,
}

impl AppendQueue {
    pub(crate) fn new(tasks: Tasks) -> Self {
        Self { entries: Mutex::default(), has_entries: Notify::new(), tasks }
    }

    /// Appends `batch` to the log. After a success, every later owner of `slot` finds it there until the pin is dropped.
    pub(crate) async fn append(
        &self,
        slot: Slot,
        ownership: &Arc<OwnershipEpoch>,
        batch: Arc<WriteBatch>,
    ) -> Result<Arc<RowPin>> {
        let (sender, receiver) = oneshot::channel();
        self.entries.lock().push_back(PendingAppend { slot, ownership: ownership.clone(), batch, sender });
        self.has_entries.notify_one();
        let pin = self.tasks.closed.run_until_cancelled(receiver).await.ok_or_else(new_shutdown_error)?;
        // A successor reads the log only after this epoch has ended.
        pin.ok().filter(|_| !ownership.has_ended()).ok_or_else(new_not_owner_error)
    }

    /// Waits for entries, and takes those that fit in one row.
    pub(crate) async fn take_group(&self) -> Vec<PendingAppend> {
        while self.entries.lock().is_empty() {
            self.has_entries.notified().await;
        }
        let mut entries = self.entries.lock();
        let mut bytes = 0;
        let has_space = |entry: &&PendingAppend| {
            let has_space = bytes < MAX_ROW_BYTES;
            bytes += entry.batch.as_bytes().len();
            has_space
        };
        let count = entries.iter().take_while(has_space).count();
        entries.drain(..count).collect()
    }
}
