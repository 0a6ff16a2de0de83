//! Read states and members under stalls, at large sizes and in races. The store is simulated and time is paused.

mod deletion;
mod isolation;
mod lists;

use std::sync::Arc;

use throng_model::{
    Ack, AckItem, Acks, AddMembers, MessageId, ReadState, ReadStateList, ReadStateQuery, Result, limits::BATCH_ITEMS,
};
use throng_service::{Config, SCHEMA, Service};
use throng_store::{
    Rows, ScanStart, Store, TableScan,
    testing::{FaultInjectingStore, PartitionFaults, SimulatedCluster},
};

use crate::harness::{SimulatedNetwork, WallClock, create_small_config, parse_json, parse_str, wait_until};

/// The messages of a channel from `create_channel` have the ids 1 to this.
const MESSAGE_COUNT: u64 = 9;

/// One node, to whose cluster more can be added.
struct Fixture {
    database: SimulatedCluster,
    network: Arc<SimulatedNetwork>,
    config: Config,
    store: Arc<FaultInjectingStore>,
    service: Service,
}

impl Fixture {
    async fn start(configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config { memory: 64 << 20, ..create_small_config(&WallClock::new(), false) };
        configure(&mut config);
        let (database, network) = (SimulatedCluster::new(&SCHEMA, 0), Arc::<SimulatedNetwork>::default());
        let store = Arc::new(FaultInjectingStore::new(database.connect(), 0));
        let service = network.start_node("first", store.clone(), config.clone()).await.unwrap();
        wait_until(async || service.check_ready().is_ok()).await;
        Self { database, network, config, store, service }
    }

    /// Adds a node without faults, and waits until it holds slots.
    async fn add_node(&self) -> Service {
        let service = self.network.start_node("second", self.database.connect(), self.config.clone()).await.unwrap();
        wait_until(async || service.check_ready().is_ok() && service.list_nodes().await[0].slots > 0).await;
        service
    }

    /// Selects the partitions of `table_name` whose key starts with `prefix`, on the first node.
    fn select_partitions(&self, table_name: &'static str, prefix: &'static str) -> Arc<PartitionFaults> {
        self.store.select_partitions(&SCHEMA, move |table, key| table.name == table_name && key.starts_with(prefix))
    }

    async fn count_rows(&self, table_name: &str) -> usize {
        self.read_table(table_name).await.len()
    }

    async fn read_table(&self, table_name: &str) -> Rows {
        let table = SCHEMA.tables.iter().find(|table| table.name == table_name).unwrap();
        let store: Arc<dyn Store> = self.database.connect();
        store.scan_to_limit(TableScan::new(table, ScanStart::AfterPartition(None)).limit(usize::MAX)).await.unwrap()
    }

    async fn import_lines(&self, lines: impl IntoIterator<Item = String>) {
        self.service.import(Vec::from_iter(lines).join("\n").as_bytes()).await.unwrap();
    }

    async fn create_channel(&self, channel: &str, users: &[String]) {
        self.import_lines((1..=MESSAGE_COUNT).map(|id| format_message(channel, id))).await;
        for users in users.chunks(BATCH_ITEMS) {
            add_members(&self.service, channel, users).await.unwrap();
        }
    }
}

fn create_names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index:05}")).collect()
}

fn format_message(channel: &str, id: u64) -> String {
    format!(r#"{{"type":"message","id":"{id}","channel_id":"{channel}","author_id":"author","content":"x"}}"#)
}

fn format_member(channel: &str, user: &str) -> String {
    format!(r#"{{"type":"member","channel_id":"{channel}","user_id":"{user}","last_read_id":"0"}}"#)
}

async fn add_members(service: &Service, channel: &str, users: &[String]) -> Result<()> {
    let members = AddMembers { user_ids: users.iter().map(parse_str).collect(), last_read_id: Some(MessageId::ZERO) };
    service.add_members(parse_str(channel), members).await
}

async fn send_ack(service: &Service, user: &str, channel: &str, id: u64) -> Result<()> {
    service.ack(parse_str(user), parse_str(channel), Ack { message_id: Some(MessageId(id)) }).await
}

async fn send_acks(service: &Service, users: &[String], channel: &str, id: u64) -> Result<()> {
    let create_ack =
        |user| AckItem { user_id: parse_str(user), channel_id: parse_str(channel), message_id: Some(MessageId(id)) };
    service.ack_batch(Acks { acks: users.iter().map(create_ack).collect() }).await
}

/// Returns every page of a user's read states.
async fn list_pages(service: &Service, user: &str, mut query: ReadStateQuery) -> Vec<Vec<ReadState>> {
    let mut pages = Vec::new();
    loop {
        let list: ReadStateList = parse_json(&service.list_read_states(parse_str(user), query.clone()).await.unwrap());
        pages.push(list.read_states);
        if list.next_cursor.is_none() {
            return pages;
        }
        assert_ne!(list.next_cursor, query.cursor, "a page made no progress");
        query.cursor = list.next_cursor;
    }
}

/// Returns the cursor in a user's first channel.
async fn get_cursor(service: &Service, user: &str) -> u64 {
    list_pages(service, user, ReadStateQuery::default()).await[0][0].last_read_id.0
}
