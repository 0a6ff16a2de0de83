//! One event stream: a filter and an offset in the ring.

use std::{
    fmt::Display,
    pin::Pin,
    sync::{
        Arc,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use throng_cluster::Reservation;
use throng_model::{ChannelId, EventFilter, EventKind, Result};
use tokio::{
    sync::watch,
    time::{Instant, Sleep, sleep},
};

use super::{
    bus::EventBus,
    event::EncodedEvent,
    ring::{EventOffset, RingEntry},
};
use crate::json::UNRESERVED_BYTES;

/// Short enough that proxies do not close an idle stream.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// A chunk for the transport ends with the first frame that reaches this size.
const MAX_CHUNK_BYTES: usize = 16 << 10;
/// The delay before a chunk whose memory reservation failed is retried.
const MEMORY_RETRY_INTERVAL: Duration = Duration::from_millis(20);

struct Subscriber {
    bus: Arc<EventBus>,
    ring_changed: watch::Receiver<()>,
    keep_alive_timer: Pin<Box<Sleep>>,
    _stream_token: Arc<()>,
    /// Sorted. Empty matches all channels.
    channel_ids: Box<[ChannelId]>,
    _filter_reservation: Reservation,
    /// Whether events are pending because the memory reservation for their chunk failed.
    is_deferred: bool,
    /// Empty matches all kinds.
    kinds: Vec<EventKind>,
    /// `None` if `last_event_id` could not be parsed, until the resulting `reset` is sent.
    offset: Option<EventOffset>,
}

impl EventBus {
    /// Returns a stream of frames, with every event that matches `filter` of any write that begins after this returns.
    ///
    /// With `last_event_id`, it resumes after that event, or begins with a `reset` if it cannot.
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        filter: EventFilter,
        last_event_id: Option<&str>,
    ) -> Result<impl Stream<Item = Bytes> + Send + use<>> {
        let mut channel_ids = filter.channel_id.into_boxed_slice();
        channel_ids.sort_unstable();
        let mut kinds = filter.r#type;
        kinds.sort_unstable_by_key(|kind| kind.as_str());
        kinds.dedup();
        let filter_bytes = size_of_val(&*channel_ids) + channel_ids.iter().map(|id| id.len()).sum::<usize>();
        let _filter_reservation = self.memory.requests.reserve(filter_bytes)?;
        let ring_changed = self.ring_changed.subscribe();
        let _stream_token = self.stream_token.clone();
        self.start_replication().await;
        let end_offset = self.ring.write().activate();
        let subscriber = Subscriber {
            bus: self.clone(),
            ring_changed,
            keep_alive_timer: Box::pin(sleep(KEEP_ALIVE_INTERVAL)),
            _stream_token,
            channel_ids,
            _filter_reservation,
            is_deferred: false,
            kinds,
            offset: last_event_id.filter(|id| !id.is_empty()).map_or(Some(end_offset), |id| id.parse().ok()),
        };
        Ok(stream::unfold((subscriber, true), |(mut subscriber, is_first)| async move {
            // The first chunk is sent immediately, so that the client has an id to resume from before any event.
            let chunk = if is_first {
                subscriber.try_read_chunk().unwrap_or_else(|| subscriber.encode_keep_alive())
            } else {
                subscriber.wait_for_chunk().await?
            };
            Some((chunk, (subscriber, false)))
        }))
    }
}

impl Subscriber {
    /// Returns the next events or a keep-alive, or `None` once the bus is closed.
    async fn wait_for_chunk(&mut self) -> Option<Bytes> {
        // Postponing a timer takes no lock, whereas creating one takes a lock that all streams share.
        self.keep_alive_timer.as_mut().reset(Instant::now() + KEEP_ALIVE_INTERVAL);
        loop {
            let chunk = self.try_read_chunk();
            if self.bus.is_closed.load(SeqCst) {
                return None;
            } else if chunk.is_some() {
                return chunk;
            }
            tokio::select! {
                biased;
                _ = self.ring_changed.changed() => {}
                () = async { Box::pin(sleep(MEMORY_RETRY_INTERVAL)).await }, if self.is_deferred => {}
                () = &mut self.keep_alive_timer => return Some(self.encode_keep_alive()),
            }
        }
    }

    /// Returns the matching frames after `offset`, or a `reset` if `offset` is not in the ring.
    fn try_read_chunk(&mut self) -> Option<Bytes> {
        self.ring_changed.mark_unchanged();
        let ring = self.bus.ring.read();
        self.is_deferred = false;
        let mut offset = self.offset;
        let entries =
            offset.as_mut().and_then(|offset| ring.read(offset, MAX_CHUNK_BYTES, |entry| self.is_match(entry)));
        let Some(entries) = entries else {
            self.bus.reset_count.fetch_add(1, Relaxed);
            let EncodedEvent { kind, data, .. } = EncodedEvent::new_reset();
            return Some(self.bus.encoder.encode_event(self.offset.insert(ring.end_offset()), kind, &data).bytes);
        };
        // A shared frame is reserved too, because a stalled reader holds it after the ring has evicted it.
        let chunk_bytes: usize = entries.iter().map(|entry| entry.frame().len()).sum();
        let reservation = (chunk_bytes > UNRESERVED_BYTES).then(|| self.bus.memory.responses.reserve(chunk_bytes));
        let Ok(reservation) = reservation.transpose() else {
            self.is_deferred = true;
            return None;
        };
        self.offset = offset;
        let chunk = match entries.as_slice() {
            [] => return None,
            [entry] => entry.frame().clone(),
            entries => entries.iter().map(|entry| &**entry.frame()).collect::<Vec<_>>().concat().into(),
        };
        Some(match reservation {
            Some(reservation) => reservation.attach(chunk),
            None => chunk,
        })
    }

    fn is_match(&self, entry: &RingEntry) -> bool {
        (self.kinds.is_empty() || entry.kind == EventKind::Reset || self.kinds.contains(&entry.kind))
            && (self.channel_ids.is_empty()
                || entry.channel_id.as_ref().is_none_or(|id| self.channel_ids.binary_search(id).is_ok()))
    }

    /// The id in a keep-alive advances the client's resume offset past the events that were filtered out.
    fn encode_keep_alive(&self) -> Bytes {
        self.bus.encoder.encode_keep_alive(self.offset.as_ref().map(|offset| offset as &dyn Display))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.bus.ring.write().activate();
    }
}
