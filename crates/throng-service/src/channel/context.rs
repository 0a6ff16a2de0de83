//! The handles and settings that every channel uses.

use std::{sync::Arc, time::Duration};

use prometheus_client::metrics::counter::Counter;
use throng_cluster::{Committer, HybridClock, MemoryLimiters, Storage};

use super::nonces::NonceFilter;
use crate::{erasure::ErasureRegistry, events::EventBus};

pub(super) struct ChannelContext {
    pub clock: Arc<HybridClock>,
    pub storage: Storage,
    pub committer: Committer,
    pub memory: MemoryLimiters,
    pub events: Arc<EventBus>,
    pub erasures: Arc<ErasureRegistry>,
    pub nonces: NonceFilter,
    /// How many batches have been committed.
    pub batch_count: Counter,
    pub timeout: Duration,
    /// The weight at which a bucket is closed.
    pub bucket_weight: u64,
    /// The capacity of a tail buffer.
    pub tail_messages: usize,
    /// The most reactors that one channel keeps in memory.
    pub max_reactors: usize,
}
