//! The exclusive right to change one channel.

use parking_lot::{MappedRwLockReadGuard, MappedRwLockWriteGuard, RwLockReadGuard, RwLockWriteGuard};
use throng_cluster::Slot;
use throng_model::{Code, Error, Result};
use tokio::time::timeout;

use super::{
    entry::SharedChannel,
    header_state::HeaderState,
    mailbox::BatchTracker,
    read_set::ReadSet,
    state::ChannelState,
    transaction::{ChannelTransaction, PreparedCommit},
};
use crate::schema::ChannelRow;

/// Only the channel's task has one, so the state cannot change between its reads and its commits.
pub(super) struct ChannelWriter<'a> {
    pub channel: &'a SharedChannel,
    batch: &'a BatchTracker,
}

impl<'a> ChannelWriter<'a> {
    pub(super) fn new(channel: &'a SharedChannel, batch: &'a BatchTracker) -> Self {
        Self { channel, batch }
    }

    pub(super) fn lock_state_mut(&self) -> RwLockWriteGuard<'_, Option<ChannelState>> {
        self.channel.lock_state_mut(self.batch)
    }

    pub(super) fn lock_header_state_mut(&self) -> RwLockWriteGuard<'_, Option<Box<HeaderState>>> {
        self.channel.lock_header_state_mut(self.batch)
    }

    /// Panics unless the state is loaded.
    pub(super) fn state(&self) -> MappedRwLockReadGuard<'_, ChannelState> {
        RwLockReadGuard::map(self.channel.lock_state(), |state| state.as_ref().expect("the state is loaded"))
    }

    /// Panics unless the state is loaded.
    pub(super) fn state_mut(&self) -> MappedRwLockWriteGuard<'_, ChannelState> {
        RwLockWriteGuard::map(self.lock_state_mut(), |state| state.as_mut().expect("the state is loaded"))
    }

    /// Returns an empty read set, with the time of the next batch.
    pub(super) fn create_read_set(&self) -> ReadSet {
        let context = &self.channel.context;
        let hash_key = context.erasures.get_hash_key().expect("a node that owns a slot has started");
        ReadSet::new(context.clock.now().max(self.state().header.head.time()), hash_key)
    }

    /// Cancels `read` after the timeout, so that a stalled read does not retain commands whose callers have cancelled.
    pub(super) async fn read_with_timeout<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let duration = self.channel.context.timeout;
        timeout(duration, read).await.unwrap_or_else(|_| {
            Err(Error::new(Code::Timeout, format!("a read of the store timed out after {duration:?} (--timeout)")))
        })
    }

    /// Runs `mutate` on a transaction, makes that durable, applies it to the state, and then publishes its events. It
    /// fails with `overloaded` only before it writes.
    pub(super) async fn commit<T>(
        &self,
        read_set: ReadSet,
        mutate: impl FnOnce(&mut ChannelTransaction) -> Result<T>,
    ) -> Result<T> {
        let SharedChannel { id, ownership, context, .. } = self.channel;
        let (response, PreparedCommit { batch, delta, events, before_images, memory_bytes, user_guards }) = {
            let state = self.state();
            let fence = &context.erasures.fence;
            let mut transaction =
                ChannelTransaction::new(id, &state, read_set, &context.memory, fence, context.bucket_weight);
            (mutate(&mut transaction)?, transaction.prepare()?)
        };
        if batch.is_empty() {
            return Ok(response);
        }
        let _commit_guard = self.batch.begin_commit(&context.memory.queued, memory_bytes)?;
        if !before_images.is_empty() {
            self.state().undo_log.begin_batch(before_images, &context.memory.responses);
        }
        // Other nodes read whether the channel exists, and its generation, from its row.
        let is_existence_changed = delta.header.as_ref().is_some_and(|new| {
            let old = &self.state().header;
            (old.in_use, old.generation) != (new.in_use, new.generation)
        });
        let shared_key = is_existence_changed.then(|| ChannelRow::key(id));
        let result = context.committer.commit(Slot::from_key(id), ownership, batch, shared_key).await;
        {
            let mut state = self.state_mut();
            state.undo_log.finish_batch();
            result?;
            state.apply(id, delta, context.tail_messages)?;
        }
        context.batch_count.inc();
        context.events.publish(events.into_iter().map(|event| (id, event)));
        drop(user_guards);
        Ok(response)
    }

    /// Removes some reactors of deleted messages, and returns whether there were any.
    pub(super) async fn remove_orphans(&self) -> Result<bool> {
        let header = {
            let state = self.channel.lock_state();
            state.as_ref().map(|state| &state.header).filter(|header| !header.orphans.is_empty()).cloned()
        };
        let Some(header) = header else { return Ok(false) };
        let channel = self.channel.at_generation(header.generation);
        let mut step = header.orphans.plan_removal(&self.channel.context.storage, channel).await?;
        let commit = self.commit(self.create_read_set(), |transaction| {
            transaction.batch = std::mem::take(&mut step.batch);
            transaction.header_mut().orphans.advance(step);
            Ok(true)
        });
        Box::pin(commit).await
    }
}
