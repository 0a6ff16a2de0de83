//! Reports a node's counters and gauges, to Prometheus and to other nodes. No label value comes from user input.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};
use serde::{Deserialize, Serialize};
use throng_cluster::{Cluster, MemoryLimiters, NodeRequest, Storage, register_requests};
use throng_model::{HotChannel, Result};

use crate::{
    channel::ChannelService, events::EventBus, hot_channels::HotChannelTracker, jobs::JobRunner,
    page_router::PageRouter, read_state::ReadStateService,
};

/// The components whose counters are reported.
pub(crate) struct NodeMetrics {
    pub cluster: Arc<Cluster>,
    pub storage: Storage,
    pub memory: MemoryLimiters,
    pub events: Arc<EventBus>,
    pub channels: Arc<ChannelService>,
    pub read_states: Arc<ReadStateService>,
    pub page_router: Arc<PageRouter>,
    pub jobs: Arc<JobRunner>,
    pub hot_channels: Arc<HotChannelTracker>,
    pub memory_budget_bytes: usize,
}

register_requests!(NodeMetrics { slot: [], node: [GetNodeStatus] });

/// The status that one node reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct NodeStatus {
    /// The address at which other nodes reach it. A node on an embedded store has none.
    pub address: Option<String>,
    /// Whether it responded. If not, the other fields come from the slot map or are zero.
    pub reachable: bool,
    /// Whether it accepts requests.
    pub ready: bool,
    /// How many of the 256 slots it owns.
    pub slots: usize,
    /// The bytes in its caches and queues.
    pub memory_bytes: usize,
    /// The byte limit of its caches and queues.
    pub memory_budget_bytes: usize,
    /// The number of cached channels.
    pub channels: usize,
    /// The number of cached read states.
    pub read_states: usize,
    /// The number of open event streams.
    pub streams: usize,
    /// The number of read queries that it has sent to the store.
    pub store_reads: u64,
    /// The number of writes that it has sent to the store.
    pub store_writes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetNodeStatus;

#[derive(Serialize, Deserialize)]
pub(crate) struct NodeStatusResponse {
    pub status: NodeStatus,
    pub hot_channels: Vec<HotChannel>,
}

impl NodeRequest for GetNodeStatus {
    type Handler = NodeMetrics;
    type Response = NodeStatusResponse;
    const NAME: &str = "GetNodeStatus";

    async fn handle(self, metrics: &Arc<NodeMetrics>) -> Result<NodeStatusResponse> {
        Ok(NodeStatusResponse { status: metrics.get_status(), hot_channels: metrics.hot_channels.list_top_channels() })
    }
}

impl NodeMetrics {
    fn get_status(&self) -> NodeStatus {
        let store = self.storage.counters();
        NodeStatus {
            address: self.cluster.address().map(String::from),
            reachable: true,
            ready: self.cluster.check_ready().is_ok(),
            slots: self.cluster.count_owned_slots(),
            memory_bytes: self.get_memory_usage().iter().map(|(_, bytes)| bytes).sum(),
            memory_budget_bytes: self.memory_budget_bytes,
            channels: self.channels.get_stats().channel_count,
            read_states: self.read_states.count_cached_states(),
            streams: self.events.stream_count(),
            store_reads: store.reads,
            store_writes: store.writes,
        }
    }

    /// Returns the bytes in each cache and queue, by the value of the `part` label.
    fn get_memory_usage(&self) -> [(&'static str, usize); 10] {
        let channels = self.channels.get_stats();
        let stale_page_bytes = self.page_router.get_stats().stale_bytes;
        let MemoryLimiters { requests, responses, queued, peers, unauthenticated, .. } = &self.memory;
        [
            ("channels", channels.channel_bytes),
            ("read_states", self.read_states.bytes()),
            ("pages", channels.page_bytes),
            ("history", channels.history_bytes),
            ("stale_pages", stale_page_bytes),
            ("events", self.events.bytes()),
            ("bodies", requests.used_bytes() + peers.used_bytes() + unauthenticated.used_bytes()),
            // A cached page holds a reservation of `responses`, and is reported only as part of its cache.
            ("answers", responses.used_bytes().saturating_sub(channels.page_bytes + stale_page_bytes)),
            ("queued", queued.used_bytes()),
            ("unapplied", self.storage.unapplied_bytes()),
        ]
    }

    fn encode_counters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let store = self.storage.counters();
        let cluster = self.cluster.counters();
        let channels = self.channels.get_stats();
        let router = self.page_router.get_stats();
        let counters = [
            ("throng_store_reads", "Read queries sent to the store.", store.reads),
            ("throng_store_writes", "Writes sent to the store.", store.writes),
            ("throng_store_rows_written", "Rows in the writes sent to the store.", store.rows_written),
            ("throng_store_errors", "Calls to the store that failed.", store.errors),
            ("throng_store_writes_resent", "Retries of writes to the store.", self.storage.resent_write_count()),
            ("throng_channel_batches", "Batches that channels have committed.", channels.batch_count),
            ("throng_pages_served", "Page reads served as the channel's owner.", channels.pages_served),
            ("throng_pages_built", "Pages encoded after a page cache miss.", channels.pages_built),
            (
                "throng_pages_coalesced",
                "Page reads that shared another read's query or RPC.",
                channels.pages_coalesced + router.coalesced_reads,
            ),
            ("throng_stale_page_hits", "Reads with max_stale served from the cache.", router.stale_hits),
            ("throng_stale_page_misses", "Reads with max_stale that waited for a load.", router.stale_misses),
            ("throng_operations_forwarded", "Operations sent to another node.", cluster.forwarded_requests),
            ("throng_operations_timed_out", "Operations that exceeded their timeout.", cluster.timeouts),
            ("throng_shed", "Requests rejected by admission control.", self.memory.rejection_count()),
            ("throng_lease_renewals_failed", "Failed renewals of this node's lease.", cluster.failed_renewals),
            ("throng_event_stream_resets", "Streams that lagged or could not resume.", self.events.reset_count()),
        ];
        for (name, help, value) in counters {
            ConstCounter::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }
        Ok(())
    }

    fn encode_gauges(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let gauges = [
            ("throng_channels_resident", "Channels in memory.", self.channels.get_stats().channel_count),
            ("throng_read_states_resident", "Read states in memory.", self.read_states.count_cached_states()),
            ("throng_event_streams", "Open event streams.", self.events.stream_count()),
            ("throng_chores", "Purges and erasures in progress.", self.jobs.count_active_jobs()),
            ("throng_slots_held", "Slots that this node owns, of 256.", self.cluster.count_owned_slots()),
            ("throng_cluster_nodes", "Nodes in the cluster.", self.cluster.list_peer_addresses().len() + 1),
            ("throng_lease_valid", "Whether this node's lease is valid.", self.cluster.check_lease().is_ok().into()),
            ("throng_cache_budget_bytes", "Byte limit of the service's caches and queues.", self.memory_budget_bytes),
        ];
        let disk_gauges = self.storage.disk_usage().into_iter().flat_map(|disk| {
            [
                ("throng_disk_used_bytes", "Bytes in the embedded store's tables.", disk.used_bytes as usize),
                ("throng_disk_free_bytes", "Bytes that the embedded store may still write.", disk.free_bytes as usize),
            ]
        });
        for (name, help, value) in gauges.into_iter().chain(disk_gauges) {
            ConstGauge::new(value as i64).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        let help = "Bytes in each cache and queue.";
        let mut family = encoder.encode_descriptor("throng_cache_bytes", help, None, MetricType::Gauge)?;
        for (part, bytes) in self.get_memory_usage() {
            ConstGauge::new(bytes as i64).encode(family.encode_family(&[("part", part)])?)?;
        }
        Ok(())
    }
}

/// Reads the metrics at each scrape. The reference is weak, so that a registry does not keep a stopped node in memory.
#[derive(Debug)]
pub(crate) struct MetricsCollector(pub Weak<NodeMetrics>);

impl Collector for MetricsCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(metrics) = self.0.upgrade() else { return Ok(()) };
        metrics.encode_counters(&mut encoder)?;
        metrics.encode_gauges(&mut encoder)
    }
}
