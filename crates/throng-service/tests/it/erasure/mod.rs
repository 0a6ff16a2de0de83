//! Once an erasure is `done`, no row of any table has the user's id or text.

mod concurrency;
mod cost;
mod imports;
mod simulation;
mod stores;
mod upgrade;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use throng_model::{AddMembers, ErasureStatus, Imported, Message, MessageId, Result, SendMessage};
use throng_service::{Config, SCHEMA, Service};
use throng_store::{
    ScanStart, Store, TableScan, TokenRange,
    testing::{FaultInjectingStore, PartitionFaults, SimulatedCluster},
};
use tokio::time::sleep;

use crate::{
    harness::{SimulatedNetwork, WallClock, create_small_config, parse_json, parse_str, wait_until},
    writes::ChannelWrites,
};

/// The user to erase.
const USER: &str = "erased-user";
/// The content of that user's messages.
const TEXT: &str = "erased text";

fn create_config(clock: &WallClock) -> Config {
    Config { memory: 128 << 20, ..create_small_config(clock, false) }
}

/// Returns the tables in which the raw key or value of a row contains `USER` or `TEXT`.
async fn find_user_data(store: &dyn Store) -> BTreeSet<&'static str> {
    let has_user_data = |bytes: &[u8]| [USER, TEXT].iter().any(|text| String::from_utf8_lossy(bytes).contains(text));
    let mut table_names = BTreeSet::new();
    let retired_tables =
        if store.read_register("format_migration").await.unwrap().version > 0 { SCHEMA.retired_tables } else { &[] };
    for &table in SCHEMA.tables.iter().chain(retired_tables) {
        let scan = TableScan::new(table, ScanStart::Tokens(TokenRange::RING)).limit(100_000);
        let rows = store.scan_to_limit(scan).await.unwrap();
        assert!(rows.len() < 100_000, "the scan of `{}` is truncated", table.name);
        if rows.raw().any(|row| has_user_data(row.key) || has_user_data(row.value)) {
            table_names.insert(table.name);
        }
    }
    table_names
}

async fn assert_no_user_data(store: &dyn Store) {
    assert_eq!(find_user_data(store).await, BTreeSet::new());
}

async fn is_erasure_done(service: &Service) -> bool {
    service.get_erasure_status(parse_str(USER)).await.is_ok_and(|job| job.status == ErasureStatus::Done)
}

async fn erase_user(service: &Service) {
    service.erase_user(parse_str(USER)).await.unwrap();
    wait_until(async || is_erasure_done(service).await).await;
}

/// Sends `TEXT` as `USER`, with a new nonce.
async fn send_as_user(service: &Service, channel_id: &str) -> Result<Message> {
    let nonce = Some(parse_str(format!("{USER}-{}", fastrand::u64(..))));
    let message = SendMessage { nonce, mentions: vec![parse_str("bob")], ..SendMessage::new(parse_str(USER), TEXT) };
    Ok(parse_json(&service.send_message(parse_str(channel_id), message).await?.message))
}

/// Sends a message by `bob` that mentions `USER` and `cy`.
async fn send_mention(service: &Service, channel_id: &str) -> Result<Message> {
    let mentions = vec![parse_str(USER), parse_str("cy")];
    let message = SendMessage { mentions, ..SendMessage::new(parse_str("bob"), "kept") };
    Ok(parse_json(&service.send_message(parse_str(channel_id), message).await?.message))
}

async fn add_reaction(service: &Service, channel_id: &str, id: MessageId, user_id: &str) -> Result<()> {
    service.set_reaction(parse_str(channel_id), id, parse_str("x"), parse_str(user_id), true).await
}

async fn add_member(service: &Service, channel_id: &str, user_id: &str) -> Result<()> {
    let members = AddMembers { user_ids: vec![parse_str(user_id)], last_read_id: None };
    service.add_members(parse_str(channel_id), members).await
}

/// Stores every kind of data of `USER` in a channel. Returns the message by `bob`, with which it begins.
async fn populate_channel(service: &Service, channel_id: &str) -> Message {
    let mention = send_mention(service, channel_id).await.unwrap();
    let own = send_as_user(service, channel_id).await.unwrap();
    service.set_pinned(parse_str(channel_id), own.id, true).await.unwrap();
    for user_id in [USER, "cy"] {
        add_reaction(service, channel_id, mention.id, user_id).await.unwrap();
        add_reaction(service, channel_id, own.id, user_id).await.unwrap();
        add_member(service, channel_id, user_id).await.unwrap();
    }
    mention
}

fn create_message_record(channel_id: &str, id: u64, author_id: &str) -> Value {
    let content = if author_id == USER { TEXT } else { "kept" };
    json!({"type": "message", "id": id.to_string(), "channel_id": channel_id, "author_id": author_id,
        "content": content})
}

async fn import_records(service: &Service, records: impl IntoIterator<Item = Value>) -> Imported {
    let lines: Vec<_> = records.into_iter().map(|record| record.to_string()).collect();
    service.import(lines.join("\n").as_bytes()).await.unwrap()
}

async fn export_lines(service: &Service) -> String {
    let chunks: Vec<_> = service.export(Vec::new()).await.unwrap().try_collect().await.unwrap();
    String::from_utf8(chunks.concat()).unwrap()
}

/// A simulated database, and the network of its nodes.
struct TestDatabase {
    cluster: SimulatedCluster,
    network: Arc<SimulatedNetwork>,
    clock: WallClock,
}

struct TestNode {
    address: String,
    service: Service,
    store: Arc<FaultInjectingStore>,
}

impl TestDatabase {
    fn new(seed: u64) -> Self {
        Self { cluster: SimulatedCluster::new(&SCHEMA, seed), network: Arc::default(), clock: WallClock::new() }
    }

    /// Starts a node, and waits until it is ready.
    async fn start_node(&self, address: &str) -> TestNode {
        let store = Arc::new(FaultInjectingStore::new(self.cluster.connect(), fastrand::u64(..)));
        let service = self.network.start_node(address, store.clone(), create_config(&self.clock)).await.unwrap();
        wait_until(async || service.check_ready().is_ok()).await;
        // Allows one iteration of every other node's rebalancer.
        sleep(Duration::from_secs(1)).await;
        TestNode { address: address.into(), service, store }
    }

    fn crash_node(&self, node: TestNode) {
        self.network.disconnect_node(&node.address);
        node.store.set_faults(throng_store::testing::Faults { outage: true, ..Default::default() });
    }

    async fn assert_no_user_data(&self) {
        assert_no_user_data(&*self.cluster.connect()).await;
    }
}

impl TestNode {
    /// Selects the partitions of `table_name` whose first column is `key`.
    fn select_partitions(&self, table_name: &'static str, key: &'static str) -> Arc<PartitionFaults> {
        self.store
            .select_partitions(&SCHEMA, move |table, first_column| table.name == table_name && first_column == key)
    }

    /// Starts the erasure, and asserts that it is still running after a minute.
    async fn start_blocked_erasure(&self) {
        self.service.erase_user(parse_str(USER)).await.unwrap();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(self.service.get_erasure_status(parse_str(USER)).await.unwrap().status, ErasureStatus::Running);
    }

    async fn wait_for_erasure(&self) {
        wait_until(async || is_erasure_done(&self.service).await).await;
    }
}
