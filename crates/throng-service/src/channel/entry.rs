//! What a channel's readers and its writer share.

use std::sync::{Arc, atomic::AtomicUsize};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use throng_cluster::OwnershipEpoch;
use throng_model::{ChannelId, Result};

use super::{
    context::ChannelContext,
    header_state::{HeaderState, HeaderView},
    mailbox::BatchTracker,
    reactor_sets::ReactorSets,
    state::ChannelState,
};
use crate::history::{ChannelGeneration, Snapshot, SnapshotReader, new_expired_error};

/// How many reads one channel has in flight, when it has many to make.
pub(super) const MAX_CONCURRENT_READS: usize = 16;

pub(super) struct SharedChannel {
    pub id: ChannelId,
    pub ownership: Arc<OwnershipEpoch>,
    pub context: Arc<ChannelContext>,
    /// Absent until it is loaded.
    state: RwLock<Option<ChannelState>>,
    /// Present only between a header-only load and the load of `state`.
    header_state: RwLock<Option<Box<HeaderState>>>,
    /// Held from an import's scan to its commit, so that no other import inserts a message in between.
    pub import_lock: tokio::sync::Mutex<()>,
    /// How many viewers' reactions have been read from the store since reactor sets were last loaded.
    pub viewer_read_count: AtomicUsize,
}

impl SharedChannel {
    pub(super) fn new(id: ChannelId, ownership: Arc<OwnershipEpoch>, context: Arc<ChannelContext>) -> Self {
        Self {
            id,
            ownership,
            context,
            state: None.into(),
            header_state: None.into(),
            import_lock: ().into(),
            viewer_read_count: 0.into(),
        }
    }

    pub(super) fn lock_state(&self) -> RwLockReadGuard<'_, Option<ChannelState>> {
        self.state.read()
    }

    /// Only the writer can call this, since no reader has the mailbox's `BatchTracker`.
    pub(super) fn lock_state_mut(&self, _: &BatchTracker) -> RwLockWriteGuard<'_, Option<ChannelState>> {
        self.state.write()
    }

    /// See [`Self::lock_state_mut`].
    pub(super) fn lock_header_state_mut(&self, _: &BatchTracker) -> RwLockWriteGuard<'_, Option<Box<HeaderState>>> {
        self.header_state.write()
    }

    /// Calls `read` with the header and the newest message, if they are loaded.
    pub(super) fn try_read_header<T>(&self, read: impl FnOnce(HeaderView) -> T) -> Option<T> {
        if let Some(state) = &*self.state.read() {
            return state.is_readable().then(|| read(state.as_header_view()));
        }
        self.header_state.read().as_ref().map(|state| read(state.as_header_view()))
    }

    /// Calls `update` with the reactor sets, the only part of the state that a reader may change, and the generation.
    pub(super) fn update_reactor_sets<T>(&self, update: impl FnOnce(&mut ReactorSets, u64) -> T) -> Result<T> {
        let mut state = self.state.write();
        let state = state.as_mut().ok_or_else(new_expired_error)?;
        Ok(update(&mut state.reactors, state.header.generation))
    }

    /// Calls `read` with a state that the caller has loaded. Fails like an expired snapshot if it was dropped since.
    pub(super) fn with_state<T>(&self, read: impl FnOnce(&ChannelState) -> T) -> Result<T> {
        self.state.read().as_ref().map(read).ok_or_else(new_expired_error)
    }

    pub(super) fn at_generation(&self, generation: u64) -> ChannelGeneration<'_> {
        ChannelGeneration { channel_id: &self.id, generation }
    }

    pub(super) fn at_snapshot<'a>(&'a self, snapshot: &'a Snapshot) -> SnapshotReader<'a> {
        let ChannelContext { storage, memory, .. } = &*self.context;
        SnapshotReader {
            storage,
            limiter: &memory.responses,
            snapshot,
            channel: self.at_generation(snapshot.generation),
        }
    }
}
