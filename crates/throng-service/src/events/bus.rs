//! A node's event ring and the state that its publishers and subscribers share.

use std::sync::{
    Arc,
    atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use parking_lot::RwLock;
use throng_cluster::{Cluster, MemoryLimiters, Tasks};
use throng_model::{ChannelId, UserId};
use tokio::sync::{Mutex, watch};

use super::{
    encoder::EventEncoder,
    event::{ChangeEvent, EncodedEvent},
    ring::{EventRing, Origin},
};

pub(crate) struct EventBus {
    pub(super) cluster: Arc<Cluster>,
    pub(super) memory: MemoryLimiters,
    pub(super) tasks: Tasks,
    pub(super) encoder: Arc<dyn EventEncoder>,
    pub(super) ring: RwLock<EventRing>,
    /// Wakes the readers of `ring`.
    pub(super) ring_changed: watch::Sender<()>,
    /// Each open stream holds a clone, so the reference count is the number of streams plus one.
    pub(super) stream_token: Arc<()>,
    /// Whether the other nodes' events are being copied into `ring`.
    pub(super) is_replicating: Mutex<bool>,
    pub(super) is_closed: AtomicBool,
    pub(super) reset_count: AtomicU64,
}

impl EventBus {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        memory: MemoryLimiters,
        tasks: Tasks,
        capacity_bytes: usize,
        encoder: Arc<dyn EventEncoder>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            memory,
            tasks,
            encoder,
            ring: RwLock::new(EventRing::new(capacity_bytes)),
            ring_changed: watch::Sender::new(()),
            stream_token: Arc::new(()),
            is_replicating: Mutex::new(false),
            is_closed: AtomicBool::new(false),
            reset_count: AtomicU64::new(0),
        })
    }

    /// Ends every open stream, and any that is opened later.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.ring_changed.send_replace(());
    }

    pub(crate) fn stream_count(&self) -> usize {
        Arc::strong_count(&self.stream_token) - 1
    }

    /// How many times a stream was reset because its offset was not in the ring.
    pub(crate) fn reset_count(&self) -> u64 {
        self.reset_count.load(Relaxed)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ring.read().bytes()
    }

    /// Publishes `events`, whose changes must already be visible to reads.
    pub(crate) fn publish<'a>(&self, events: impl Iterator<Item = (&'a ChannelId, ChangeEvent)>) {
        self.append(Origin::Local, events.map(|(channel_id, event)| event.encode(channel_id)));
    }

    /// Removes the buffered events of the erased user `user_id`, and the mentions of them in other events.
    pub(crate) fn remove_user_events(&self, user_id: &UserId) {
        self.ring.write().remove_user_events(&*self.encoder, user_id);
    }

    /// Tells streams that they may have missed events: those of all nodes if `origin` is local, and else this node's.
    pub(super) fn append_reset(&self, origin: Origin) {
        self.append(origin, [EncodedEvent::new_reset()].into_iter());
    }

    /// Drops every buffered event. Each stream in the cluster then receives a `reset`.
    pub(super) fn clear(&self) {
        self.ring.write().clear();
        self.ring_changed.send_replace(());
    }

    pub(super) fn append(&self, origin: Origin, events: impl Iterator<Item = EncodedEvent>) {
        if !self.ring.read().is_active() {
            return;
        }
        let events: Vec<_> = events.collect();
        if !events.is_empty() {
            self.ring.write().append(&*self.encoder, origin, events, self.stream_count() > 0);
            self.ring_changed.send_replace(());
        }
    }
}
