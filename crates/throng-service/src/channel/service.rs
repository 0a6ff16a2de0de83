//! The caches of all the channels on one node.

use std::sync::Arc;

use throng_cluster::{
    Cluster, ClusterListener, Committer, HybridClock, MemoryLimiters, Registered, SlotRequest, Storage, Tasks,
};
use throng_model::{ChannelId, Emoji, Error, MessageId, ReactorList, Result, UserId};
use throng_patterns::Coalescer;

use super::{
    command::AnyCommand, context::ChannelContext, entry::SharedChannel, mailbox::Mailbox, nonces::NonceFilter,
    page::PageCache, reactor_sets::DIGEST_ENTRY_BYTES,
};
use crate::{
    cache::{BudgetedCache, CacheBudget, PinnedCache},
    config::{Config, MemoryBudget},
    erasure::ErasureRegistry,
    events::EventBus,
    history::RangeCache,
    json::EncodedJson,
};

/// The reactor sets of one channel may use this fraction of the cache budget.
const REACTOR_SHARE_DIVISOR: usize = 12;
/// The capacity of the range cache changes in steps of this fraction of the cache budget.
const RANGE_CACHE_STEP_DIVISOR: usize = 128;

pub(crate) struct ChannelDependencies {
    pub cluster: Arc<Cluster>,
    pub clock: Arc<HybridClock>,
    pub storage: Storage,
    pub committer: Committer,
    pub memory: MemoryLimiters,
    pub tasks: Tasks,
    pub events: Arc<EventBus>,
    pub erasures: Arc<ErasureRegistry>,
    pub cache_budget: Arc<CacheBudget>,
}

/// Handles the requests for the channels that this node owns.
pub struct ChannelService {
    cluster: Arc<Cluster>,
    pub(super) tasks: Tasks,
    pub(super) cache_budget: Arc<CacheBudget>,
    pub(super) context: Arc<ChannelContext>,
    pub(super) channels: PinnedCache<CachedChannel>,
    pub(super) pages: PageCache,
    pub(super) ranges: RangeCache,
    pub(super) lists: ListCoalescers,
}

pub(super) struct CachedChannel {
    pub shared: SharedChannel,
    pub mailbox: Mailbox<AnyCommand>,
}

/// The key of a list includes the channel's version, so no caller joins a read that began before its own write.
#[derive(Default)]
pub(super) struct ListCoalescers {
    pub pins: Coalescer<ListKey<Option<MessageId>>, EncodedJson, Error>,
    pub reactors: Coalescer<ListKey<ReactorPosition>, ReactorList, Error>,
    pub reactor_loads: Coalescer<(ChannelId, Vec<MessageId>), (), Error>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ListKey<P> {
    pub version: u64,
    pub position: P,
    pub limit: usize,
}

type ReactorPosition = (MessageId, Emoji, Option<UserId>);

pub(crate) struct ChannelStats {
    pub channel_count: usize,
    pub channel_bytes: usize,
    pub page_bytes: usize,
    pub history_bytes: usize,
    pub batch_count: u64,
    pub pages_served: u64,
    pub pages_built: u64,
    pub pages_coalesced: u64,
}

impl ChannelService {
    pub(crate) fn new(dependencies: ChannelDependencies, config: &Config, budget: &MemoryBudget) -> Arc<Self> {
        let ChannelDependencies { cluster, clock, storage, committer, memory, tasks, events, erasures, cache_budget } =
            dependencies;
        let context = ChannelContext {
            clock,
            storage,
            committer,
            memory,
            events,
            erasures,
            nonces: NonceFilter::new(budget.nonces),
            batch_count: Default::default(),
            timeout: config.timeout,
            bucket_weight: config.tuning.bucket_messages,
            tail_messages: config.tuning.tail_messages,
            max_reactors: budget.pinned_caches / REACTOR_SHARE_DIVISOR / DIGEST_ENTRY_BYTES,
        };
        let service = Arc::new(Self {
            cluster,
            tasks,
            cache_budget,
            context: Arc::new(context),
            channels: PinnedCache::new(budget.pinned_caches),
            pages: PageCache::new(budget.pages),
            ranges: RangeCache::new(budget.pinned_caches),
            lists: ListCoalescers::default(),
        });
        service.cache_budget.set_channels(Arc::<Self>::downgrade(&service));
        service
    }

    /// Runs `request` on the owner of its channel.
    pub(crate) fn call<R: SlotRequest<Handler = Self> + Registered>(
        self: &Arc<Self>,
        request: R,
    ) -> impl Future<Output = Result<R::Response>> {
        self.cluster.call(self, request)
    }

    /// Runs each of `requests` on the owner of its channel, and returns their results in order.
    pub(crate) fn call_all<R: SlotRequest<Handler = Self> + Registered>(
        self: &Arc<Self>,
        requests: Vec<R>,
    ) -> impl Future<Output = Vec<Result<R::Response>>> {
        self.cluster.call_all(self, requests)
    }

    pub(crate) fn get_stats(&self) -> ChannelStats {
        ChannelStats {
            channel_count: self.channels.len(),
            channel_bytes: self.channels.bytes(),
            page_bytes: self.pages.bytes(),
            history_bytes: self.ranges.bytes(),
            batch_count: self.context.batch_count.get(),
            pages_served: self.pages.served_count.get(),
            pages_built: self.pages.built_count.get(),
            pages_coalesced: self.pages.count_coalesced(),
        }
    }
}

impl BudgetedCache for ChannelService {
    fn bytes(&self) -> usize {
        self.channels.bytes()
    }

    fn evict_to(&self, limit: usize, max_skips: usize) {
        self.channels.evict_to(limit, max_skips);
    }

    fn set_free_bytes(&self, free_bytes: usize) {
        self.ranges.set_capacity(free_bytes, self.cache_budget.total_bytes() / RANGE_CACHE_STEP_DIVISOR);
    }
}

impl ClusterListener for ChannelService {
    fn evict_ended_ownerships(&self) {
        self.channels.evict_if(|channel| channel.shared.ownership.has_ended());
    }
}
