//! Copies the other nodes' events into this node's ring, with one long poll per node for any number of streams.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use throng_cluster::NodeRequest;
use throng_model::Result;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    bus::EventBus,
    event::EncodedEvent,
    ring::{EventOffset, IDLE_TIMEOUT, Origin, RingEntry},
};

const MAX_FETCH_BYTES: usize = 1 << 20;
/// How long a new stream waits for a peer's first response. A later response causes a reset.
const FIRST_FETCH_TIMEOUT: Duration = Duration::from_millis(500);
/// The interval between checks of the peer list, and the delay before a failed fetch is retried.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Waits for a node's local events after `offset`. Without an `offset`, returns only the end offset of its ring.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FetchEvents {
    offset: Option<EventOffset>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FetchEventsResponse {
    /// `None` if events may have been missed.
    events: Option<Vec<EncodedEvent>>,
    next_offset: EventOffset,
}

impl NodeRequest for FetchEvents {
    type Handler = EventBus;
    type Response = FetchEventsResponse;
    const NAME: &str = "FetchEvents";

    async fn handle(self, bus: &Arc<EventBus>) -> Result<FetchEventsResponse> {
        let mut ring_changed = bus.ring_changed.subscribe();
        let end_offset = bus.ring.write().activate();
        let Some(mut offset) = self.offset else {
            return Ok(FetchEventsResponse { events: None, next_offset: end_offset });
        };
        let wait_for_events = async {
            loop {
                ring_changed.mark_unchanged();
                match bus.ring.read().read(&mut offset, MAX_FETCH_BYTES, |entry| entry.origin == Origin::Local) {
                    Some(entries) if entries.is_empty() => {}
                    entries => return entries.map(|entries| entries.into_iter().map(RingEntry::to_event).collect()),
                }
                _ = ring_changed.changed().await;
            }
        };
        let events = timeout(bus.cluster.timeout() / 3, wait_for_events).await.unwrap_or(Some(Vec::new()));
        Ok(FetchEventsResponse { next_offset: if events.is_some() { offset } else { end_offset }, events })
    }
}

impl EventBus {
    /// Returns once the events of every reachable peer are being replicated.
    pub(super) async fn start_replication(self: &Arc<Self>) {
        let mut is_replicating = self.is_replicating.lock().await;
        if *is_replicating || self.cluster.is_standalone() {
            return;
        }
        let addresses = self.cluster.list_peer_addresses();
        let first_fetches = addresses.iter().map(|address| {
            timeout(FIRST_FETCH_TIMEOUT, self.cluster.send_to_node(address, FetchEvents { offset: None }))
        });
        let responses = join_all(first_fetches).await;
        self.ring.write().activate();
        let fetchers = addresses.into_iter().zip(responses).map(|(address, response)| {
            let offset = response.ok().and_then(Result::ok).map(|response| response.next_offset);
            let fetcher = self.spawn_fetcher(&address, offset);
            (address, fetcher)
        });
        self.tasks.spawn_background(self.clone().supervise_fetchers(fetchers.collect()));
        *is_replicating = true;
    }

    /// Keeps one of `fetchers` for each peer address, until there has been no stream for `IDLE_TIMEOUT`.
    async fn supervise_fetchers(self: Arc<Self>, mut fetchers: HashMap<String, DropGuard>) {
        let mut last_stream_time = Instant::now();
        loop {
            sleep(POLL_INTERVAL).await;
            let addresses = self.cluster.list_peer_addresses();
            let previous_count = fetchers.len();
            fetchers.retain(|address, _| addresses.contains(address));
            if fetchers.len() < previous_count {
                self.append_reset(Origin::Remote);
            }
            for address in addresses {
                fetchers.entry(address).or_insert_with_key(|address| self.spawn_fetcher(address, None));
            }
            let mut is_replicating = self.is_replicating.lock().await;
            if self.stream_count() > 0 {
                last_stream_time = Instant::now();
            } else if last_stream_time.elapsed() > IDLE_TIMEOUT {
                *is_replicating = false;
                return self.ring.write().clear();
            }
        }
    }

    /// Fetches the events after `offset` from the node at `address`, until the returned guard is dropped.
    fn spawn_fetcher(self: &Arc<Self>, address: &str, mut offset: Option<EventOffset>) -> DropGuard {
        let bus = self.clone();
        let address = address.to_owned();
        let cancellation = CancellationToken::new();
        self.tasks.spawn_background(cancellation.clone().run_until_cancelled_owned(async move {
            loop {
                let Ok(response) = bus.cluster.send_to_node(&address, FetchEvents { offset }).await else {
                    sleep(POLL_INTERVAL).await;
                    continue;
                };
                offset = Some(response.next_offset);
                match response.events {
                    Some(events) => bus.append(Origin::Remote, events.into_iter()),
                    None => bus.append_reset(Origin::Remote),
                }
            }
        }));
        cancellation.drop_guard()
    }
}
