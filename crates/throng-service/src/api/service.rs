//! The [`Service`] type, and the routing of requests to its components.

use std::sync::{Arc, OnceLock};

use throng_cluster::{Cluster, HybridClock, MemoryLimiters, Registered, SlotRequest, Storage, Tasks};
use throng_model::{Error, HotChannels, Result};
use throng_move::StoreMigration;
use throng_patterns::Refreshed;
use tokio_util::sync::DropGuard;

use crate::{
    channel::{ChannelService, ChannelWrite},
    erasure::ErasureRegistry,
    events::EventBus,
    hot_channels::HotChannelTracker,
    jobs::JobRunner,
    metrics::NodeMetrics,
    page_router::PageRouter,
    read_state::ReadStateService,
    response::report_partial_write,
    schema::FormatMigrator,
};

/// One node of Throng. Clones share it, and dropping the last clone stops it as a crash would.
#[derive(Clone)]
pub struct Service {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) clock: Arc<HybridClock>,
    pub(crate) storage: Storage,
    pub(crate) memory: MemoryLimiters,
    pub(crate) tasks: Tasks,
    pub(crate) migration: Arc<StoreMigration>,
    pub(crate) format_migrator: Arc<FormatMigrator>,
    pub(crate) events: Arc<EventBus>,
    pub(crate) erasures: Arc<ErasureRegistry>,
    pub(crate) channels: Arc<ChannelService>,
    pub(crate) read_states: Arc<ReadStateService>,
    pub(crate) page_router: Arc<PageRouter>,
    pub(crate) jobs: Arc<JobRunner>,
    pub(crate) metrics: Arc<NodeMetrics>,
    pub(crate) hot_channels: Arc<HotChannelTracker>,
    /// The merged `hot_channels` of all nodes. Its periodic refresh starts at the first request for it.
    pub(crate) cluster_hot_channels: Arc<OnceLock<Refreshed<HotChannels, Error>>>,
    /// Cancels `tasks.closed` when the last clone is dropped.
    pub(crate) _stop_guard: Arc<DropGuard>,
}

/// Selects the component of type `H`, which handles a request.
pub(super) trait HandlerProvider<H> {
    fn get_handler(&self) -> &Arc<H>;
}

impl HandlerProvider<ChannelService> for Service {
    fn get_handler(&self) -> &Arc<ChannelService> {
        &self.channels
    }
}

impl HandlerProvider<ReadStateService> for Service {
    fn get_handler(&self) -> &Arc<ReadStateService> {
        &self.read_states
    }
}

impl HandlerProvider<JobRunner> for Service {
    fn get_handler(&self) -> &Arc<JobRunner> {
        &self.jobs
    }
}

impl Service {
    /// Validates one of the [`commands`](crate::commands), and commits it on its channel's owner.
    pub async fn write<W: ChannelWrite>(&self, command: W) -> Result<W::Response> {
        command.validate()?;
        self.hot_channels.record_request(command.key());
        self.call(command).await
    }

    /// The limiters that a transport charges its buffers to.
    pub fn memory(&self) -> &MemoryLimiters {
        &self.memory
    }

    /// Runs `request` on the owner of its slot.
    pub(super) async fn call<R: SlotRequest + Registered>(&self, request: R) -> Result<R::Response>
    where
        Self: HandlerProvider<R::Handler>,
    {
        self.cluster.call(self.get_handler(), request).await
    }

    /// Runs `requests` on the owners of their slots, and returns the responses in order. Fails if any request fails.
    pub(super) async fn call_all<R: SlotRequest + Registered>(&self, requests: Vec<R>) -> Result<Vec<R::Response>>
    where
        Self: HandlerProvider<R::Handler>,
    {
        let results = self.cluster.call_all(self.get_handler(), requests).await;
        let has_written = !R::READ_ONLY && results.iter().any(Result::is_ok);
        let responses: Result<_> = results.into_iter().collect();
        if has_written { responses.map_err(report_partial_write) } else { responses }
    }

    /// Applies one timeout to all the steps of `operation`.
    pub(super) async fn run_with_timeout<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.cluster.run_with_timeout(1, operation).await?
    }

    /// Checks this node's lease, and runs `operation` with a timeout. For store access that bypasses a slot's owner.
    pub(super) async fn run_with_lease<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.format_migrator.check_finished()?;
        self.cluster.check_lease()?;
        self.cluster.run_with_timeout(1, operation).await?
    }
}
