//! Concurrent clients on nodes that crash, stall, restart and step their clocks. The store's three replicas delay,
//! partially apply and lose writes, lose responses, and roll registers back.
//!
//! It detects an acknowledged write that is lost, duplicated or skipped by a poller, and a write that is visible and
//! then disappears. Each client checks a read against everything that any client had observed before the read began.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use throng_model::{
    Ack, AddMembers, Code, EditMessage, ListQuery, Message, MessageId, PageQuery, ReadStateList, Result, SendMessage,
};
use throng_service::{SCHEMA, Service};
use throng_store::testing::{NetworkFaults, SimulatedClient, SimulatedCluster};
use tokio::time::{Instant, sleep};

use crate::harness::{
    SimulatedNetwork, WallClock, YEAR_SECONDS, create_small_config, get_seeds, is_transient, parse_json, parse_str,
    read_page, retry_transient_errors, run_with_paused_time, wait_until,
};
use crate::writes::ChannelWrites;

const CHANNELS: [&str; 3] = ["a", "b", "c"];
const NODE_COUNT: usize = 3;
const CLIENT_COUNT: usize = 5;
const FAULT_DURATION: Duration = Duration::from_secs(90);

#[test]
fn no_fault_loses_repeats_or_hides_acknowledged_write() {
    let mut acknowledged = 0;
    for seed in get_seeds(6) {
        run_with_paused_time(seed, async { acknowledged += run_simulation(seed).await });
    }
    assert!(
        acknowledged > 30 * get_seeds(6).count(),
        "only {acknowledged} sends succeeded, too few for a meaningful test"
    );
}

struct SimulatedNode {
    service: Service,
    store: Arc<SimulatedClient>,
    clock: WallClock,
}

struct Simulation {
    store: SimulatedCluster,
    network: Arc<SimulatedNetwork>,
    clock: WallClock,
    nodes: Mutex<BTreeMap<usize, SimulatedNode>>,
    observed: [Mutex<ObservedState>; CHANNELS.len()],
    faults_end_at: Instant,
}

/// Everything that clients have observed of one channel. Observations are never removed.
#[derive(Clone, Default)]
struct ObservedState {
    /// Each message that was acknowledged or read, at its highest version.
    messages: BTreeMap<MessageId, Message>,
    /// The messages for which a delete was sent.
    delete_requested: BTreeSet<MessageId>,
    /// The messages that a client has observed as deleted.
    deleted: BTreeSet<MessageId>,
    /// Each user's last reaction to a message, if it was acknowledged.
    reactions: BTreeMap<(MessageId, usize), Option<bool>>,
    cursor: MessageId,
}

impl ObservedState {
    fn record_message(&mut self, message: &Message) {
        let observed = self.messages.entry(message.id).or_insert_with(|| message.clone());
        assert_eq!(observed.metadata, message.metadata, "two sends were assigned id {}", message.id);
        assert!(
            observed.version != message.version || observed.content == message.content,
            "two edits of {} have the same version",
            message.id
        );
        if message.version > observed.version {
            *observed = message.clone();
        }
    }

    /// Checks a read of the ids `low..=high` that began in the state `before`, and records its messages.
    fn check_read(&mut self, before: &Self, read: &[Message], low: MessageId, high: MessageId) {
        for message in read {
            assert!(!before.deleted.contains(&message.id), "deleted message {} reappeared", message.id);
            assert!(
                before.messages.get(&message.id).is_none_or(|observed| observed.version <= message.version),
                "stale read of message {}",
                message.id
            );
            self.record_message(message);
        }
        for &id in before
            .messages
            .keys()
            .filter(|&&id| (low..=high).contains(&id) && read.iter().all(|message| message.id != id))
        {
            assert!(self.delete_requested.contains(&id), "{id} is missing");
            self.deleted.insert(id);
        }
    }
}

async fn run_simulation(seed: u64) -> usize {
    let simulation = Simulation {
        store: SimulatedCluster::new(&SCHEMA, seed),
        network: Arc::default(),
        clock: WallClock::new(),
        nodes: Mutex::default(),
        observed: Default::default(),
        faults_end_at: Instant::now() + FAULT_DURATION,
    };
    let database_clock = simulation.clock.clone();
    simulation.store.set_clock(move || database_clock.now().as_micros());
    for index in 0..NODE_COUNT {
        simulation.start_node(index, seed.is_multiple_of(2)).await;
    }
    for channel in CHANNELS {
        let join = || async {
            simulation
                .pick_node(&mut Rng::new())
                .add_members(parse_str(channel), AddMembers { user_ids: vec![parse_str("reader")], last_read_id: None })
                .await
        };
        retry_transient_errors(join).await.unwrap();
    }

    let rng = |stream: usize| Rng::with_seed(seed << 8 | stream as u64);
    let callers = join_all((0..CLIENT_COUNT).map(|caller| simulation.run_client(caller, rng(caller))));
    let pollers = join_all((0..CHANNELS.len()).map(|channel| simulation.run_poller(channel, rng(100 + channel))));
    let (_, polled, ()) = tokio::join!(callers, pollers, simulation.inject_faults(rng(200)));

    // Delayed writes arrive. Then the state is verified with warm caches, and again after a restart.
    sleep(Duration::from_secs(40)).await;
    let warm = simulation.verify_state(&polled).await;
    for index in 0..NODE_COUNT {
        simulation.crash_node(index);
    }
    simulation.start_node(0, false).await;
    assert_eq!(simulation.verify_state(&polled).await, warm, "the stored state differs from the cached state");
    let limit = simulation.clock.now().plus(Duration::from_secs(3600));
    assert!(warm.iter().flatten().all(|message| message.created_at < limit), "a clock step raised an id");
    assert!(simulation.store.get_max_timestamp() < limit.as_micros() as u64, "a clock step raised a write timestamp");
    warm.iter().map(Vec::len).sum()
}

impl Simulation {
    async fn start_node(&self, index: usize, evict: bool) {
        loop {
            let (store, clock) = (self.store.connect(), self.clock.fork_clock());
            if let Ok(service) =
                self.network.start_node(&index.to_string(), store.clone(), create_small_config(&clock, evict)).await
            {
                self.nodes.lock().insert(index, SimulatedNode { service, store, clock });
                return;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    fn crash_node(&self, index: usize) {
        self.network.disconnect_node(&index.to_string());
        if let Some(host) = self.nodes.lock().remove(&index) {
            host.store.set_disconnected(true);
        }
    }

    fn pick_node(&self, rng: &mut Rng) -> Service {
        rng.choice(self.nodes.lock().values()).unwrap().service.clone()
    }

    async fn inject_faults(&self, mut rng: Rng) {
        while Instant::now() < self.faults_end_at {
            let fault_rate = rng.choice([0.0, 0.02, 0.1, 0.3]).unwrap();
            let (max_delay, read_repair) = (Duration::from_secs(rng.u64(2..30)), rng.bool());
            self.store.set_faults(NetworkFaults {
                loss_probability: fault_rate / 3.0,
                delay_probability: fault_rate,
                response_loss_probability: fault_rate / 5.0,
                max_delay,
                read_repair,
                ..NetworkFaults::default()
            });
            sleep(Duration::from_millis(rng.u64(..4000))).await;
            let (index, fault_duration) = (rng.usize(..NODE_COUNT), Duration::from_millis(rng.u64(..12_000)));
            let (service, store, clock) = {
                let host = &self.nodes.lock()[&index];
                (host.service.clone(), host.store.clone(), host.clock.clone())
            };
            match rng.u8(..8) {
                kind @ (0 | 1) => {
                    if kind == 0 {
                        service.drain().await;
                        service.close().await;
                    }
                    self.crash_node(index);
                    self.store.set_faults(NetworkFaults::default());
                    sleep(fault_duration).await;
                    self.start_node(index, rng.bool()).await;
                }
                // The node loses the store, but stays reachable by clients and keeps its caches.
                kind @ (2..=4) => {
                    if kind == 2 {
                        store.set_disconnected(true)
                    } else {
                        store.pause.hold()
                    }
                    self.store.set_faults(NetworkFaults::default());
                    sleep(fault_duration).await;
                    store.set_disconnected(false);
                    store.pause.release();
                }
                5 => {
                    let snapshot = self.store.take_snapshot();
                    sleep(fault_duration / 2).await;
                    let prefix = rng.choice(["", "cluster", "node/"]).unwrap();
                    self.store.roll_back_registers(&snapshot, |name| name.starts_with(prefix));
                }
                6 => clock.set_offset_seconds(rng.choice([YEAR_SECONDS, -YEAR_SECONDS]).unwrap()),
                _ => clock.offset_micros.store(rng.i64(-30_000_000..30_000_000), Relaxed),
            }
        }
        self.store.set_faults(NetworkFaults::default());
    }

    async fn run_client(&self, caller: usize, mut rng: Rng) {
        let mut serial = 0;
        while Instant::now() < self.faults_end_at {
            sleep(Duration::from_millis(rng.u64(..300))).await;
            serial += 1;
            let (channel, node) = (rng.usize(..CHANNELS.len()), self.pick_node(&mut rng));
            let outcome = match rng.u8(..10) {
                0..3 => self.send_with_retries(channel, &format!("{caller}-{serial}"), &mut rng).await,
                3..6 => self.modify_message(&node, channel, caller, &format!("{caller}-{serial}"), &mut rng).await,
                6..9 => self.read_and_check_page(&node, channel, &mut rng).await,
                _ => self.ack_and_check_cursor(&node, channel, &mut rng).await,
            };
            assert!(outcome.as_ref().err().is_none_or(|error| is_transient(error.code)), "{outcome:?}");
        }
    }

    /// Retries one nonce on up to three nodes. The outcome may remain unknown.
    async fn send_with_retries(&self, channel: usize, nonce: &str, rng: &mut Rng) -> Result<()> {
        let metadata = Some(parse_str(format!(r#"{{"nonce":"{nonce}"}}"#)));
        let send = SendMessage { nonce: Some(parse_str(nonce)), metadata, ..SendMessage::new(parse_str("ada"), nonce) };
        let highest = self.observed[channel].lock().messages.keys().next_back().copied();
        for _ in 0..rng.u8(1..4) {
            match self.pick_node(rng).send_message(parse_str(CHANNELS[channel]), send.clone()).await {
                Ok(sent) => {
                    let message: Message = parse_json(&sent.message);
                    assert!(Some(message.id) > highest, "message id {} did not increase", message.id);
                    self.observed[channel].lock().record_message(&message);
                    break;
                }
                Err(error) => assert!(is_transient(error.code) || error.code == Code::MessageDeleted, "{error}"),
            }
        }
        Ok(())
    }

    fn pick_message_id(&self, channel: usize, rng: &mut Rng) -> MessageId {
        let depth = if rng.bool() { 2 } else { 30 };
        rng.choice(self.observed[channel].lock().messages.keys().rev().take(depth)).copied().unwrap_or_default()
    }

    async fn modify_message(
        &self,
        node: &Service,
        channel: usize,
        caller: usize,
        text: &str,
        rng: &mut Rng,
    ) -> Result<()> {
        let (id, observed, channel_id) =
            (self.pick_message_id(channel, rng), &self.observed[channel], parse_str(CHANNELS[channel]));
        let before = observed.lock().clone();
        let outcome = match rng.u8(..6) {
            0 => {
                observed.lock().delete_requested.insert(id);
                node.delete_messages(channel_id, vec![id]).await?;
                observed.lock().deleted.insert(id);
                Ok(())
            }
            1 | 2 => {
                let edited = node
                    .edit_message(channel_id, id, EditMessage { content: Some(text.into()), ..EditMessage::default() })
                    .await;
                edited.map(|json| observed.lock().check_read(&before, &[parse_json(&json)], id, id))
            }
            _ => {
                let is_added = rng.u8(..3) > 0;
                // After a request with an unknown outcome, this pair's state is unknown: requests may be reordered.
                let is_certain = observed.lock().reactions.insert((id, caller), None) != Some(None);
                let reacted =
                    node.set_reaction(channel_id, id, parse_str("👍"), parse_str(caller.to_string()), is_added).await;
                reacted.map(|()| _ = observed.lock().reactions.insert((id, caller), is_certain.then_some(is_added)))
            }
        };
        match outcome {
            Err(error) if error.code == Code::NotFound => observed.lock().check_read(&before, &[], id, id),
            outcome => outcome?,
        }
        Ok(())
    }

    async fn read_and_check_page(&self, node: &Service, channel: usize, rng: &mut Rng) -> Result<()> {
        let below = rng.bool().then(|| self.pick_message_id(channel, rng));
        let before = self.observed[channel].lock().clone();
        let page =
            read_page(node, CHANNELS[channel], PageQuery { limit: Some(8), before: below, ..PageQuery::default() })
                .await?;
        let low = page.messages.last().filter(|_| page.has_older).map_or(MessageId::ZERO, |message| message.id);
        self.observed[channel].lock().check_read(
            &before,
            &page.messages,
            low,
            below.map_or(MessageId::MAX, MessageId::previous),
        );
        Ok(())
    }

    async fn ack_and_check_cursor(&self, node: &Service, channel: usize, rng: &mut Rng) -> Result<()> {
        let (id, observed) = (self.pick_message_id(channel, rng), &self.observed[channel]);
        node.ack(parse_str("reader"), parse_str(CHANNELS[channel]), Ack { message_id: Some(id) }).await?;
        let acked = {
            let mut observed = observed.lock();
            observed.cursor = observed.cursor.max(id);
            observed.cursor
        };
        assert!(get_cursor(&self.pick_node(rng), channel).await? >= acked, "an ack was lost");
        Ok(())
    }

    /// Polls a channel with `after`, and returns every id that it received.
    async fn run_poller(&self, channel: usize, mut rng: Rng) -> BTreeSet<MessageId> {
        let mut seen = BTreeSet::new();
        while Instant::now() < self.faults_end_at {
            sleep(Duration::from_millis(rng.u64(..200))).await;
            let (before, after) = (self.observed[channel].lock().clone(), seen.last().copied().unwrap_or_default());
            let query = PageQuery { limit: Some(4), after: Some(after), ..PageQuery::default() };
            if let Ok(page) = read_page(&self.pick_node(&mut rng), CHANNELS[channel], query).await {
                let high =
                    page.messages.first().filter(|_| page.has_newer).map_or(MessageId::MAX, |message| message.id);
                self.observed[channel].lock().check_read(&before, &page.messages, after.next(), high);
                seen.extend(page.messages.iter().map(|message| message.id));
            }
        }
        seen
    }

    /// Reads every channel completely, and checks it against all observations.
    async fn verify_state(&self, polled: &[BTreeSet<MessageId>]) -> Vec<Vec<Message>> {
        let node = self.pick_node(&mut Rng::new());
        wait_until(async || node.check_ready().is_ok()).await;
        let mut channels = Vec::new();
        for (channel, polled) in polled.iter().enumerate() {
            let (mut messages, mut has_older) = (Vec::<Message>::new(), true);
            while has_older {
                let query = PageQuery {
                    limit: Some(7),
                    before: messages.last().map(|message| message.id),
                    ..PageQuery::default()
                };
                let page = retry_transient_errors(|| read_page(&node, CHANNELS[channel], query.clone())).await.unwrap();
                messages.extend(page.messages);
                has_older = page.has_older;
            }
            let observed = self.observed[channel].lock().clone();
            self.observed[channel].lock().check_read(&observed, &messages, MessageId::ZERO, MessageId::MAX);
            let seen = self.observed[channel].lock().messages.clone();
            let nonces: BTreeSet<_> = seen.values().map(|message| message.metadata.as_json()).collect();
            assert_eq!(nonces.len(), seen.len(), "one nonce created two messages");
            for message in &messages {
                assert!(
                    polled.contains(&message.id) || Some(&message.id) > polled.last(),
                    "the poller skipped message {}",
                    message.id
                );
                let list = || {
                    node.list_reactors(parse_str(CHANNELS[channel]), message.id, parse_str("👍"), ListQuery::default())
                };
                let reactors = retry_transient_errors(list).await.unwrap().user_ids;
                assert_eq!(
                    message.reactions.iter().map(|reaction| reaction.count).sum::<u64>(),
                    reactors.len() as u64,
                    "the reaction count of {} differs from its reactors",
                    message.id
                );
                for (&(_, caller), is_added) in observed.reactions.range((message.id, 0)..=(message.id, CLIENT_COUNT)) {
                    assert!(
                        is_added.is_none_or(|is_added| is_added == reactors.contains(&parse_str(caller.to_string()))),
                        "a reaction to {} was lost",
                        message.id
                    );
                }
            }
            assert!(
                retry_transient_errors(|| get_cursor(&node, channel)).await.unwrap() >= observed.cursor,
                "an ack was lost"
            );
            channels.push(messages);
        }
        channels
    }
}

async fn get_cursor(node: &Service, channel: usize) -> Result<MessageId> {
    let list: ReadStateList = parse_json(&node.list_read_states(parse_str("reader"), Default::default()).await?);
    Ok(list.read_states[channel].last_read_id)
}
