//! Nodes on a simulated database, each with its own connection and system clock.

use std::{sync::Arc, time::Duration};

use throng_model::{Message, PageQuery};
use throng_service::{SCHEMA, Service};
use throng_store::{
    Register, Store,
    testing::{SimulatedClient, SimulatedCluster},
};
use tokio::time::sleep;

use crate::harness::{
    SimulatedNetwork, WallClock, create_small_config, read_page, retry_transient_errors, send_message, wait_until,
};

/// Enough channels that each of three nodes owns one.
pub(crate) const CHANNELS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

pub(crate) struct TestCluster {
    pub store: SimulatedCluster,
    pub network: Arc<SimulatedNetwork>,
    /// The correct time.
    pub clock: WallClock,
}

pub(crate) struct TestNode {
    pub service: Service,
    pub client: Arc<SimulatedClient>,
    pub clock: WallClock,
}

impl TestCluster {
    pub(crate) fn new(seed: u64) -> Self {
        Self { store: SimulatedCluster::new(&SCHEMA, seed), network: Arc::default(), clock: WallClock::new() }
    }

    /// Gives the database a clock, and returns it.
    pub(crate) fn add_database_clock(&self) -> WallClock {
        let clock = self.clock.fork_clock();
        let source = clock.clone();
        self.store.set_clock(move || source.now().as_micros());
        clock
    }

    /// Starts a node whose system clock is `offset_seconds` ahead, and waits until it is ready.
    pub(crate) async fn start_node(&self, address: &str, offset_seconds: i64) -> TestNode {
        let client = self.store.connect();
        let clock = self.clock.fork_clock();
        clock.set_offset_seconds(offset_seconds);
        let service =
            self.network.start_node(address, client.clone(), create_small_config(&clock, false)).await.unwrap();
        wait_until(async || service.check_ready().is_ok()).await;
        // Allows one iteration of every other node's rebalancer.
        sleep(Duration::from_secs(1)).await;
        TestNode { service, client, clock }
    }

    pub(crate) fn kill_node(&self, address: &str, node: TestNode) {
        self.network.disconnect_node(address);
        node.client.set_disconnected(true);
    }

    pub(crate) async fn list_registers(&self, prefix: &str) -> Vec<(String, Register)> {
        let registers = self.store.connect().list_registers(usize::MAX).await.unwrap();
        registers.into_iter().filter(|(name, _)| name.starts_with(prefix)).collect()
    }
}

impl TestNode {
    /// Sends `content` to each of `CHANNELS`.
    pub(crate) async fn send_to_all(&self, content: &str) -> Vec<Message> {
        let mut messages = Vec::new();
        for channel in CHANNELS {
            messages.push(retry_transient_errors(|| send_message(&self.service, channel, content)).await.unwrap());
        }
        messages
    }

    /// Asserts that each of `CHANNELS` has the contents `expected`, newest first.
    pub(crate) async fn assert_contents(&self, query: PageQuery, expected: &[&str]) {
        for channel in CHANNELS {
            let page = retry_transient_errors(|| read_page(&self.service, channel, query.clone())).await.unwrap();
            let contents: Vec<_> = page.messages.iter().map(|message| message.content.as_str()).collect();
            assert_eq!(contents, expected, "channel {channel}");
        }
    }
}
