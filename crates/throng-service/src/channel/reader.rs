//! A request's access to one channel: it reads the state, and submits commands to the writer.

use std::{ops::Deref, sync::Arc, time::Duration};

use foldhash::HashSet;
use throng_cluster::OwnershipEpoch;
use throng_model::{ChannelId, MessageId, Result};

use super::{
    command::{AnyCommand, Command, ExclusiveCommand},
    entry::SharedChannel,
    header_state::HeaderView,
    mailbox::Mailbox,
    service::{CachedChannel, ChannelService},
    state::ChannelState,
    transaction::ChannelTransaction,
    writer_task::run_writer,
};
use crate::{
    cache::CacheEntry, fingerprint::compute_fingerprint, history::Snapshot, response::create_response_channel,
};

/// How often a caller that waits for the removal of orphans checks it.
const ORPHAN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The channel stays in memory for as long as this is held.
#[derive(Clone)]
pub(super) struct ChannelReader {
    pub service: Arc<ChannelService>,
    entry: Arc<CacheEntry<CachedChannel>>,
}

/// Does nothing. The writer loads the state before it executes any command.
struct LoadState;

impl Command for LoadState {
    type Response = ();
    const IS_QUERY: bool = true;

    fn execute(self, _: &mut ChannelTransaction) -> Result<()> {
        Ok(())
    }
}

impl Deref for ChannelReader {
    type Target = SharedChannel;

    fn deref(&self) -> &SharedChannel {
        &self.entry.shared
    }
}

impl ChannelReader {
    pub(super) fn new(service: &Arc<ChannelService>, ownership: &Arc<OwnershipEpoch>, id: &ChannelId) -> Self {
        let is_match = |CachedChannel { shared, .. }: &CachedChannel| {
            Arc::ptr_eq(&shared.ownership, ownership) && shared.id == *id
        };
        let create_channel = || CachedChannel {
            shared: SharedChannel::new(id.clone(), ownership.clone(), service.context.clone()),
            mailbox: Mailbox::new(),
        };
        let entry = service.channels.pin(compute_fingerprint(id), is_match, create_channel).entry;
        Self { service: service.clone(), entry }
    }

    /// Queues `command` and waits for its response. Dropping the future cancels a queued command, but not a commit.
    pub(super) async fn submit<C: Command>(&self, command: C) -> Result<C::Response> {
        let (sender, response) = create_response_channel();
        let bytes = command.estimate_bytes(&self.id);
        self.post_command(AnyCommand::from_batched(command, sender), bytes, response).await
    }

    /// Like [`Self::submit`].
    pub(super) async fn submit_exclusive<C: ExclusiveCommand>(&self, command: C) -> Result<C::Response> {
        let (sender, response) = create_response_channel();
        let bytes = command.estimate_bytes();
        self.post_command(AnyCommand::from_exclusive(command, sender), bytes, response).await
    }

    async fn post_command<T>(
        &self,
        command: AnyCommand,
        bytes: usize,
        response: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let bytes = bytes + command.get_overhead_bytes();
        let posted = self.entry.mailbox.post(&self.context.memory.queued, self.context.timeout, bytes, command)?;
        if posted.needs_task {
            self.spawn_writer();
        }
        posted.wait_for(response).await
    }

    /// Starts the writer's task without a command, unless it is running.
    pub(super) fn wake_writer(&self) {
        if self.entry.mailbox.claim_task() {
            self.spawn_writer();
        }
    }

    fn spawn_writer(&self) {
        self.service.tasks.spawn_writer(run_writer(self.service.clone(), self.entry.clone()));
    }

    /// Returns once the state is loaded, and every batch before this call's own is committed.
    pub(super) async fn wait_for_writer(&self) -> Result<()> {
        self.submit(LoadState).await
    }

    /// Calls `read` with the state, once it is loaded. Any number of readers wait for one load.
    pub(super) async fn read_state<T>(&self, read: impl Fn(&ChannelState) -> T) -> Result<T> {
        loop {
            if let Some(value) = self.lock_state().as_ref().filter(|state| state.is_readable()).map(&read) {
                return Ok(value);
            }
            self.wait_for_writer().await?;
        }
    }

    /// Like [`Self::read_state`], but if the channel is not in memory, loads only its header and its newest message.
    pub(super) async fn read_header<T>(&self, read: impl Fn(HeaderView) -> T) -> Result<T> {
        loop {
            if let Some(value) = self.try_read_header(&read) {
                return Ok(value);
            }
            let (sender, response) = create_response_channel();
            self.post_command(AnyCommand::from_header_load(sender), 0, response).await?;
        }
    }

    /// Like [`Self::read_state`], and returns a snapshot of the stored messages that is consistent with that state.
    pub(super) async fn read_with_snapshot<T>(&self, read: impl Fn(&ChannelState) -> T) -> Result<(T, Snapshot)> {
        self.read_state(|state| (read(state), state.create_snapshot())).await
    }

    /// Waits until none of the deleted messages `ids` has reactors left.
    pub(super) async fn wait_for_orphan_removal(&self, ids: &[MessageId]) -> Result<()> {
        let ids: HashSet<_> = ids.iter().collect();
        while self.read_state(|state| state.header.orphans.message_ids.iter().any(|id| ids.contains(id))).await? {
            // The task ends if a removal fails.
            self.wake_writer();
            tokio::time::sleep(ORPHAN_POLL_INTERVAL).await;
        }
        Ok(())
    }
}
