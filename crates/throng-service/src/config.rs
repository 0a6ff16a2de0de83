//! The settings of a service, and the division of its memory.

use std::{sync::Arc, time::Duration};

use throng_model::Timestamp;
use throng_move::StoreFactory;
use throng_store::Capabilities;

use crate::events::{EventEncoder, JsonLinesEncoder};

/// The settings of a [`Service`](crate::Service).
#[derive(Clone)]
pub struct Config {
    /// The bytes that its caches and queues may hold together.
    pub memory: usize,
    /// How long an operation may take before its caller gets a 503.
    pub timeout: Duration,
    /// Acknowledges acks from memory and writes them after this delay. A crash loses those not yet written.
    pub ack_write_behind: Option<Duration>,
    /// Serves the target of a move whose nodes all stopped during the cutover. The operator confirms that its source is
    /// decommissioned.
    pub confirm_move: bool,
    /// Opens the target of a move. Without it, a move is rejected.
    pub store_factory: Option<Arc<dyn StoreFactory>>,
    /// Encodes each event once, for all subscribers.
    pub event_encoder: Arc<dyn EventEncoder>,
    /// Sizes that only tests change.
    pub tuning: Tuning,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            memory: 512 << 20,
            timeout: Duration::from_secs(3),
            ack_write_behind: None,
            confirm_move: false,
            store_factory: None,
            event_encoder: Arc::new(JsonLinesEncoder),
            tuning: Tuning::default(),
        }
    }
}

/// Sizes that tests shrink, so that a short history crosses every boundary, and a clock that they can step.
#[derive(Clone)]
pub struct Tuning {
    /// The number of messages after which a bucket is closed.
    pub bucket_messages: u64,
    /// The number of a channel's newest messages that are kept in memory.
    pub tail_messages: usize,
    /// The bytes for channels and read states, in place of their share of [`Config::memory`].
    pub resident_bytes: Option<usize>,
    /// The time of day.
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { bucket_messages: 10_000, tail_messages: 128, resident_bytes: None, wall_clock: Arc::new(Timestamp::now) }
    }
}

/// The bytes of each cache and limiter. They total less than `Config::memory`, which allows for allocator overhead.
#[derive(Clone, Copy)]
pub(crate) struct MemoryBudget {
    /// Channels and read states. Either may use what the other does not, and the range cache has the rest.
    pub pinned_caches: usize,
    pub pages: usize,
    pub stale_pages: usize,
    pub events: usize,
    /// The most that the nonce filter allocates. It needs 1,875 bytes for each send a second.
    pub nonces: usize,
    /// Requests, responses, queued commands and intermediate results.
    pub in_flight: usize,
    /// Requests from other nodes.
    pub peers: usize,
    /// Request heads that are not authenticated yet, and rejections that are not sent yet.
    pub unauthenticated: usize,
    /// Writes that the target of a move has not acknowledged yet.
    pub dual_writes: usize,
    /// Rows that are in the commit log and not yet in their own tables. It also bounds the time of a recovery.
    pub unapplied_rows: usize,
}

impl MemoryBudget {
    pub(crate) fn new(config: &Config, store: Capabilities) -> Self {
        // The minimums let one request of the largest size run beside small ones. They reduce the caches.
        let in_flight = (config.memory / 100 * 16).max(18 << 20);
        let peers = (config.memory / 100 * 3).max(6 << 20);
        let unauthenticated = (config.memory / 100).max(2 << 20);
        let cache_bytes = config.memory.saturating_sub(in_flight + peers + unauthenticated).max(config.memory / 4);
        let get_percentage = |share| cache_bytes / 100 * share;
        let unapplied_rows = get_percentage(8).min(64 << 20);
        let log_bytes = if store.atomic_batches { 0 } else { unapplied_rows };
        Self {
            pinned_caches: config.tuning.resident_bytes.unwrap_or(get_percentage(71) - log_bytes),
            pages: get_percentage(6),
            stale_pages: get_percentage(5),
            events: get_percentage(5).min(256 << 20),
            nonces: get_percentage(8).min(256 << 20),
            in_flight,
            peers,
            unauthenticated,
            dual_writes: in_flight / 3,
            unapplied_rows,
        }
    }
}
