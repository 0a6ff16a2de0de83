//! A channel's writer under stalls, long work and the smallest memory limit.

mod isolation;
mod long_work;
mod memory;

use std::sync::Arc;

use serde_json::{Value, json};
use throng_model::{Imported, ListQuery, MessageId, MessageList, Result};
use throng_service::{Config, EncodedJson, SCHEMA, Service, Tuning};
use throng_store::{
    Key, RangeQuery, Store,
    testing::{FaultInjectingStore, SimulatedCluster},
};

use crate::harness::{APPLY_TIME, SimulatedNetwork, WallClock, parse_json, parse_str, wait_until};
use crate::writes::ChannelWrites;

/// One node with `--memory 64MiB` on a simulated store.
struct TestNode {
    service: Service,
    store: Arc<FaultInjectingStore>,
    cluster: SimulatedCluster,
    network: Arc<SimulatedNetwork>,
    clock: WallClock,
}

/// The wall clock follows the paused one, so that a lease does not expire while a test computes.
fn create_config(clock: WallClock) -> Config {
    let tuning = Tuning { wall_clock: Arc::new(move || clock.now()), ..Tuning::default() };
    Config { memory: 64 << 20, tuning, ..Config::default() }
}

impl TestNode {
    async fn start() -> Self {
        Self::start_on(SimulatedCluster::new(&SCHEMA, 0), Arc::default(), WallClock::new()).await
    }

    async fn start_on(cluster: SimulatedCluster, network: Arc<SimulatedNetwork>, clock: WallClock) -> Self {
        let store = Arc::new(FaultInjectingStore::new(cluster.connect(), 0));
        let service = network.start_node("a", store.clone(), create_config(clock.clone())).await.unwrap();
        wait_until(async || service.check_ready().is_ok()).await;
        Self { service, store, cluster, network, clock }
    }

    async fn restart(self) -> Self {
        self.service.close().await;
        Self::start_on(self.cluster, self.network, self.clock).await
    }

    async fn import(&self, records: impl IntoIterator<Item = Value>) -> Imported {
        let lines: Vec<_> = records.into_iter().map(|record| record.to_string()).collect();
        self.service.import(lines.join("\n").as_bytes()).await.unwrap()
    }

    /// Imports the messages 1 to `message_count`, by `bob`.
    async fn import_messages(&self, channel_id: &str, message_count: u64) {
        self.import((1..=message_count).map(|id| create_message_record(channel_id, id, "bob"))).await;
    }

    /// Imports `1000 * line_count` reactors.
    async fn import_reactors(&self, channel_id: &str, message_id: u64, line_count: u32) {
        let create_record = |line_index: u32| {
            let user_ids: Vec<_> = (0..1000).map(|index| format!("{line_index}-{index}")).collect();
            json!({"type": "reactions", "channel_id": channel_id, "message_id": message_id.to_string(), "emoji": "👍",
                "user_ids": user_ids})
        };
        self.import((0..line_count).map(create_record)).await;
    }

    async fn count_rows(&self, table_name: &str) -> usize {
        tokio::time::sleep(APPLY_TIME).await;
        let table = SCHEMA.tables.iter().find(|table| table.name == table_name).unwrap();
        self.cluster.connect().read(RangeQuery::new(Key::new(table))).await.unwrap().len()
    }

    async fn delete_message(&self, channel_id: &str, id: u64) {
        self.service.delete_messages(parse_str(channel_id), vec![MessageId(id)]).await.unwrap();
    }
}

fn create_message_record(channel_id: &str, id: u64, author_id: &str) -> Value {
    json!({"type": "message", "id": id.to_string(), "channel_id": channel_id, "author_id": author_id, "content": "x"})
}

/// Follows the cursors of a list of messages, and returns the ids of each response.
async fn list_message_ids(list: impl AsyncFn(ListQuery) -> Result<EncodedJson>) -> Vec<Vec<u64>> {
    let mut responses = Vec::new();
    let mut cursor = None;
    loop {
        let response: MessageList = parse_json(&list(ListQuery { limit: Some(1000), cursor }).await.unwrap());
        responses.push(response.messages.iter().map(|message| message.id.0).collect());
        cursor = response.next_cursor;
        if cursor.is_none() {
            return responses;
        }
    }
}
