//! The read-state service's handles and shared state. Its operations are in the modules that implement them.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use throng_cluster::{Cluster, Committer, HybridClock, MemoryLimiters, Registered, SlotRequest, Storage, Tasks};
use throng_model::{Error, Result};
use throng_patterns::Coalescer;

use super::{
    cache::ReadStateCache,
    entry_page::{EntryPage, RankingQuery},
    lock::MembershipLockTable,
    shard::WriterShard,
    user::{PinnedUser, SHARD_COUNT, get_shard_index},
};
use crate::{
    cache::{BudgetedCache, CacheBudget},
    channel::ChannelService,
    config::Config,
    erasure::ErasureRegistry,
    events::EventBus,
};

pub(crate) struct ReadStateDependencies {
    pub cluster: Arc<Cluster>,
    pub clock: Arc<HybridClock>,
    pub storage: Storage,
    pub committer: Committer,
    pub memory: MemoryLimiters,
    pub tasks: Tasks,
    pub events: Arc<EventBus>,
    pub erasures: Arc<ErasureRegistry>,
    pub channels: Arc<ChannelService>,
    pub cache_budget: Arc<CacheBudget>,
}

/// Serves the read states of the users that this node owns.
pub(crate) struct ReadStateService {
    pub(super) cluster: Arc<Cluster>,
    pub(super) clock: Arc<HybridClock>,
    pub(super) storage: Storage,
    pub(super) committer: Committer,
    pub(super) memory: MemoryLimiters,
    pub(super) tasks: Tasks,
    pub(super) events: Arc<EventBus>,
    pub(super) erasures: Arc<ErasureRegistry>,
    pub(super) channels: Arc<ChannelService>,
    pub(super) cache_budget: Arc<CacheBudget>,
    /// See [`Config::ack_write_behind`].
    pub(super) ack_write_behind: Option<Duration>,
    pub(super) cache: Arc<ReadStateCache>,
    /// Keyed by the address of the user.
    pub(super) loads: Coalescer<usize, (), Error>,
    /// Whether a generation is current, keyed by the address of the interned channel.
    pub(super) generation_checks: Coalescer<usize, bool, Error>,
    pub(super) rankings: Coalescer<RankingQuery, Arc<EntryPage>, Error>,
    pub(super) shards: [WriterShard; SHARD_COUNT],
    pub(super) membership_locks: Arc<MembershipLockTable>,
    /// The number of updates on a partitioned store that can no longer be cancelled.
    pub(super) accepted_update_count: Arc<AtomicUsize>,
    /// The number of writes in flight that have exceeded the stall threshold.
    pub(super) stalled_write_count: Arc<AtomicUsize>,
}

impl ReadStateService {
    pub(crate) fn new(dependencies: ReadStateDependencies, config: &Config) -> Arc<Self> {
        let ReadStateDependencies {
            cluster,
            clock,
            storage,
            committer,
            memory,
            tasks,
            events,
            erasures,
            channels,
            cache_budget,
        } = dependencies;
        Arc::new(Self {
            cluster,
            clock,
            storage,
            committer,
            memory,
            tasks,
            events,
            erasures,
            channels,
            cache: ReadStateCache::new(cache_budget.clone()),
            cache_budget,
            ack_write_behind: config.ack_write_behind,
            loads: Coalescer::new(),
            generation_checks: Coalescer::new(),
            rankings: Coalescer::new(),
            shards: Default::default(),
            membership_locks: Arc::default(),
            accepted_update_count: Arc::default(),
            stalled_write_count: Arc::default(),
        })
    }

    /// Runs `request` on the node that owns its user.
    pub(crate) fn call<R: SlotRequest<Handler = Self> + Registered>(
        self: &Arc<Self>,
        request: R,
    ) -> impl Future<Output = Result<R::Response>> {
        self.cluster.call(self, request)
    }

    /// Runs each of `requests` on the node that owns its user, and returns the results in order.
    pub(crate) fn call_all<R: SlotRequest<Handler = Self> + Registered>(
        self: &Arc<Self>,
        requests: Vec<R>,
    ) -> impl Future<Output = Vec<Result<R::Response>>> {
        self.cluster.call_all(self, requests)
    }

    /// The size of the cache.
    pub(crate) fn bytes(&self) -> usize {
        self.cache.bytes()
    }

    pub(crate) fn count_cached_states(&self) -> usize {
        self.cache.state_count()
    }

    pub(super) fn get_shard(&self, user: &PinnedUser) -> &WriterShard {
        &self.shards[get_shard_index(user)]
    }
}
