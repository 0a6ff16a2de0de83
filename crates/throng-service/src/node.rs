//! Builds the components of a node, and registers them with its cluster.

mod foundation;

use std::sync::Arc;

use foundation::{Foundation, build_foundation};
use throng_cluster::PeerConfig;
use throng_model::{Code, Error, Result};
use throng_store::Store;

use crate::{
    api::Service,
    cache::CacheBudget,
    channel::{ChannelDependencies, ChannelService},
    config::{Config, MemoryBudget},
    erasure::ErasureRegistry,
    events::EventBus,
    hot_channels::HotChannelTracker,
    jobs::{JobDependencies, JobRunner},
    metrics::NodeMetrics,
    page_router::PageRouter,
    read_state::{ReadStateDependencies, ReadStateService},
};

impl Service {
    /// Creates a node, which serves nothing until [`start`](Self::start) is called. A multi-process store requires
    /// `peer_config`. Any other store needs it only to be moved.
    pub async fn new(store: Arc<dyn Store>, config: Config, peer_config: Option<PeerConfig>) -> Result<Self> {
        if store.capabilities().multi_process && peer_config.is_none() {
            let detail = "a node on a multi-process store requires a `peer_config` with its advertised address";
            return Err(Error::new(Code::Internal, detail));
        }
        let budget = MemoryBudget::new(&config, store.capabilities());
        let Foundation { clock, storage, memory, tasks, committer, cluster, migration, format_migrator } =
            build_foundation(store, &config, &budget, peer_config);
        let cache_budget = Arc::new(CacheBudget::new(budget.pinned_caches));
        let events =
            EventBus::new(cluster.clone(), memory.clone(), tasks.clone(), budget.events, config.event_encoder.clone());
        let erasures = ErasureRegistry::new(storage.clone());
        let channel_dependencies = ChannelDependencies {
            cluster: cluster.clone(),
            clock: clock.clone(),
            storage: storage.clone(),
            committer: committer.clone(),
            memory: memory.clone(),
            tasks: tasks.clone(),
            events: events.clone(),
            erasures: erasures.clone(),
            cache_budget: cache_budget.clone(),
        };
        let channels = ChannelService::new(channel_dependencies, &config, &budget);
        let read_state_dependencies = ReadStateDependencies {
            cluster: cluster.clone(),
            clock: clock.clone(),
            storage: storage.clone(),
            committer: committer.clone(),
            memory: memory.clone(),
            tasks: tasks.clone(),
            events: events.clone(),
            erasures: erasures.clone(),
            channels: channels.clone(),
            cache_budget,
        };
        let read_states = ReadStateService::new(read_state_dependencies, &config);
        let page_router = PageRouter::new(cluster.clone(), channels.clone(), budget.stale_pages);
        let jobs = JobRunner::new(JobDependencies {
            cluster: cluster.clone(),
            clock: clock.clone(),
            storage: storage.clone(),
            committer: committer.clone(),
            memory: memory.clone(),
            tasks: tasks.clone(),
            events: events.clone(),
            channels: channels.clone(),
            read_states: read_states.clone(),
            page_router: page_router.clone(),
            erasures: erasures.clone(),
        });
        let hot_channels = Arc::new(HotChannelTracker::default());
        let metrics = Arc::new(NodeMetrics {
            cluster: cluster.clone(),
            storage: storage.clone(),
            memory: memory.clone(),
            events: events.clone(),
            channels: channels.clone(),
            read_states: read_states.clone(),
            page_router: page_router.clone(),
            jobs: jobs.clone(),
            hot_channels: hot_channels.clone(),
            memory_budget_bytes: config.memory,
        });

        cluster.register_handler(&channels);
        cluster.register_handler(&read_states);
        cluster.register_handler(&events);
        cluster.register_handler(&jobs);
        cluster.register_handler(&metrics);
        // After a rollback, the stale pages must be dropped before `events` tells subscribers to read again.
        cluster.add_listener(&page_router);
        cluster.add_listener(&events);
        cluster.add_listener(&channels);
        cluster.add_listener(&read_states);
        cluster.add_listener(&jobs);

        Ok(Self {
            _stop_guard: Arc::new(tasks.closed.clone().drop_guard()),
            cluster,
            clock,
            storage,
            memory,
            tasks,
            migration,
            format_migrator,
            events,
            erasures,
            channels,
            read_states,
            page_router,
            jobs,
            metrics,
            hot_channels,
            cluster_hot_channels: Arc::default(),
        })
    }
}
