//! The service's guarantees of cost and ordering, tested by blocking the store at the critical point.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all};
use throng_model::{
    Ack, AddMembers, Code, EditMessage, ErasureStatus, EventFilter, MessageId, PageQuery, ReadStateList, SendMessage,
};
use throng_service::{Config, SCHEMA, Service};
use throng_store::{
    InstrumentedStore, Key, RangeQuery, Store, WriteBatch,
    testing::{FaultInjectingStore, Faults, SimulatedCluster},
};
use tokio::time::{Instant, sleep};

use crate::{
    harness::{
        RESET_EVENT, SimulatedNetwork, WallClock, create_small_config, parse_event_id, parse_json, parse_str,
        read_page, send_message, wait_until,
    },
    stores::open_embedded_store,
    writes::ChannelWrites,
};

/// One node on a data directory.
pub(crate) struct SingleNode {
    pub service: Service,
    store: Arc<FaultInjectingStore>,
    instrumented_store: Arc<InstrumentedStore>,
    data_directory: tempfile::TempDir,
}

impl SingleNode {
    pub(crate) async fn start(config: Config) -> Self {
        Self::start_on(tempfile::tempdir().unwrap(), config).await
    }

    async fn start_on(data_directory: tempfile::TempDir, config: Config) -> Self {
        let instrumented_store = Arc::new(InstrumentedStore::new(open_embedded_store(data_directory.path())));
        let store = Arc::new(FaultInjectingStore::new(instrumented_store.clone(), 0));
        let service = Service::new(store.clone(), config, None).await.unwrap();
        service.start().await.unwrap();
        Self { service, store, instrumented_store, data_directory }
    }

    pub(crate) async fn restart(self, config: Config) -> Self {
        self.service.close().await;
        Self::start_on(self.data_directory, config).await
    }

    pub(crate) fn read_count(&self) -> u64 {
        self.instrumented_store.counters().reads
    }

    pub(crate) fn read_row_count(&self) -> u64 {
        self.instrumented_store.counters().rows_read
    }

    /// Imports messages 1 to `count`, each written by `author(id)`.
    async fn import_messages(&self, channel: &str, count: u64, author: impl Fn(u64) -> &'static str) {
        let line = |id| {
            format!(
                r#"{{"type":"message","id":"{id}","channel_id":"{channel}","author_id":"{}","content":"x"}}"#,
                author(id)
            )
        };
        self.service.import((1..=count).map(line).collect::<Vec<_>>().join("\n").as_bytes()).await.unwrap();
    }

    pub(crate) async fn add_members(&self, channel: &str, users: impl IntoIterator<Item = impl AsRef<str>>) {
        let members =
            AddMembers { user_ids: users.into_iter().map(parse_str).collect(), last_read_id: Some(MessageId::ZERO) };
        self.service.add_members(parse_str(channel), members).await.unwrap();
    }

    async fn list_read_states(&self, user: &str) -> ReadStateList {
        parse_json(&self.service.list_read_states(parse_str(user), Default::default()).await.unwrap())
    }
}

fn create_long_timeout_config() -> Config {
    Config { memory: 64 << 20, timeout: Duration::from_secs(60), ..Config::default() }
}

fn create_before_query(id: u64) -> PageQuery {
    PageQuery { before: Some(MessageId(id)), ..PageQuery::default() }
}

#[tokio::test]
async fn concurrent_readers_of_cold_channel_cost_as_many_reads_as_one() {
    let mut node = SingleNode::start(create_long_timeout_config()).await;
    node.import_messages("c", 1000, |_| "ada").await;
    for query in [PageQuery::default(), create_before_query(300), create_before_query(900)] {
        let mut costs = Vec::new();
        for readers in [1, 2000] {
            node = node.restart(create_long_timeout_config()).await;
            let reads = node.read_count();
            for _ in 0..2 {
                let pages = join_all((0..readers).map(|_| node.service.get_page(parse_str("c"), query.clone()))).await;
                assert!(pages.iter().all(Result::is_ok));
                send_message(&node.service, "c", "more").await.unwrap();
            }
            costs.push(node.read_count() - reads);
        }
        assert!(costs[0] == costs[1] && costs[0] <= 4, "{query:?} cost {costs:?}");
    }
}

#[tokio::test]
async fn reader_does_not_share_read_that_began_before_its_own_write() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    node.import_messages("c", 150, |_| "ada").await;
    // This page spans from stored history to the newest message.
    let wide_query = PageQuery { after: Some(MessageId(10)), limit: Some(100), ..PageQuery::default() };
    node.service.delete_messages(parse_str("c"), (100..=150).map(MessageId).collect()).await.unwrap();
    let node = node.restart(create_small_config(&WallClock::new(), false)).await;
    read_page(&node.service, "c", PageQuery { limit: Some(1), ..PageQuery::default() }).await.unwrap();

    node.store.after_read.hold();
    let early = tokio::spawn({
        let (service, wide_query) = (node.service.clone(), wide_query.clone());
        async move { read_page(&service, "c", wide_query).await.unwrap() }
    });
    node.store.after_read.wait_for_calls(1).await;
    let sent = send_message(&node.service, "c", "mine").await.unwrap();
    let (late, ()) =
        tokio::join!(biased; read_page(&node.service, "c", wide_query), async { node.store.after_read.release() });
    assert_eq!(late.unwrap().messages[0], sent);
    assert_eq!(early.await.unwrap().messages[0].id, MessageId(99));
}

#[tokio::test]
async fn write_is_invisible_until_durable_and_survives_caller_cancellation() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    node.store.before_write.hold();
    let service = node.service.clone();
    let caller = tokio::spawn(async move { send_message(&service, "c", "hi").await });
    node.store.before_write.wait_for_calls(1).await;
    assert_eq!(read_page(&node.service, "c", PageQuery::default()).await.unwrap().messages, []);
    caller.abort();
    node.store.before_write.release();
    wait_until(async || read_page(&node.service, "c", PageQuery::default()).await.unwrap().messages.len() == 1).await;
}

#[tokio::test]
async fn rejects_overloaded_channel_while_serving_another() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    node.store.before_write.hold();
    let flood = |_| {
        let service = node.service.clone();
        tokio::spawn(async move { send_message(&service, "flood", &"x".repeat(100_000)).await })
    };
    let flood: Vec<_> = (0..300).map(flood).collect();
    wait_until(async || flood.last().unwrap().is_finished()).await;
    let (quiet, ()) =
        tokio::join!(biased; send_message(&node.service, "quiet", "hi"), async { node.store.before_write.release() });
    quiet.unwrap();
    let codes: Vec<_> =
        join_all(flood).await.into_iter().map(|sent| sent.unwrap().err().map(|error| error.code)).collect();
    assert!(codes.contains(&None) && codes.contains(&Some(Code::Overloaded)));
    assert!(codes.iter().all(|code| matches!(code, None | Some(Code::Overloaded))));
}

#[tokio::test]
async fn full_disk_rejects_writes_and_changes_nothing() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    let first = send_message(&node.service, "c", "hi").await.unwrap();
    node.store.set_faults(Faults { disk_full: true, ..Faults::default() });
    let edit = EditMessage { content: Some("changed".into()), ..EditMessage::default() };
    assert_eq!(node.service.edit_message(parse_str("c"), first.id, edit).await.unwrap_err().code, Code::StorageFull);
    assert_eq!(send_message(&node.service, "c", "more").await.unwrap_err().code, Code::StorageFull);
    assert_eq!(read_page(&node.service, "c", PageQuery::default()).await.unwrap().messages, [first]);
    node.store.clear_faults();
    send_message(&node.service, "c", "more").await.unwrap();
}

#[tokio::test]
async fn nonce_deduplicates_for_ten_minutes_across_restart_and_new_nonce_costs_no_read() {
    let clock = WallClock::new();
    let node = SingleNode::start(create_small_config(&clock, false)).await;
    let send = |nonce: u32| SendMessage {
        nonce: Some(parse_str(nonce.to_string())),
        ..SendMessage::new(parse_str("ada"), "hi")
    };
    node.service.send_message(parse_str("c"), send(0)).await.unwrap();
    let reads = node.read_count();
    for nonce in 1..20 {
        assert!(node.service.send_message(parse_str("c"), send(nonce)).await.unwrap().created);
    }
    assert_eq!(node.read_count(), reads);

    clock.offset_micros.store(590_000_000, std::sync::atomic::Ordering::Relaxed);
    let node = node.restart(create_small_config(&clock, false)).await;
    for (seconds, created) in [(590, false), (610, true)] {
        clock.offset_micros.store(seconds * 1_000_000, std::sync::atomic::Ordering::Relaxed);
        assert_eq!(
            node.service.send_message(parse_str("c"), send(0)).await.unwrap().created,
            created,
            "after {seconds} s"
        );
    }
}

#[tokio::test]
async fn everyone_mention_is_one_write_and_its_readers_share_store_calls() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    let users: Vec<_> = (0..1000).map(|user| user.to_string()).collect();
    node.add_members("c", &users).await;
    let start = node.instrumented_store.counters();
    let everyone = SendMessage { mention_everyone: true, ..SendMessage::new(parse_str("ada"), "news") };
    let id = parse_json::<throng_model::Message>(
        &node.service.send_message(parse_str("c"), everyone).await.unwrap().message,
    )
    .id;
    assert!(node.instrumented_store.counters().rows_written - start.rows_written <= 4);

    let member = async |user: &String| {
        assert_eq!(node.list_read_states(user).await.read_states[0].mention_count, 1);
        node.service.set_reaction(parse_str("c"), id, parse_str("👍"), parse_str(user), true).await.unwrap();
        let viewed =
            read_page(&node.service, "c", PageQuery { viewer_id: Some(parse_str(user)), ..PageQuery::default() }).await;
        assert_eq!(viewed.unwrap().viewer_reactions.unwrap().len(), 1);
    };
    join_all(users.iter().map(member)).await;
    let end = node.instrumented_store.counters();
    assert_eq!(end.reads, start.reads);
    assert!(end.writes - start.writes < 50, "{} writes", end.writes - start.writes);

    let node = node.restart(create_long_timeout_config()).await;
    let reads = node.read_count();
    let view =
        |user| read_page(&node.service, "c", PageQuery { viewer_id: Some(parse_str(user)), ..PageQuery::default() });
    for page in join_all(users.iter().map(view)).await.into_iter().map(Result::unwrap) {
        assert_eq!((page.messages[0].reactions[0].count, page.viewer_reactions.unwrap().len()), (1000, 1));
    }
    assert!(node.read_count() - reads <= 10, "{} reads", node.read_count() - reads);
}

#[tokio::test]
async fn unread_counts_are_exact_past_1000_own_messages_and_cost_no_read_when_cached() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    node.import_messages("c", 1007, |id| if id <= 7 { "bob" } else { "ada" }).await;
    node.service
        .edit_message(
            parse_str("c"),
            MessageId(1),
            EditMessage { mentions: Some(vec![parse_str("ada"), parse_str("cy")]), ..Default::default() },
        )
        .await
        .unwrap();
    node.add_members("c", ["ada", "cy"]).await;
    let node = node.restart(create_long_timeout_config()).await;
    let get_counts = async |user| {
        node.list_read_states(user)
            .await
            .read_states
            .iter()
            .map(|state| (state.unread_count, state.mention_count))
            .next()
            .unwrap()
    };
    assert_eq!((get_counts("ada").await, get_counts("cy").await), ((7, 1), (100, 1)));
    let reads = node.read_count();
    assert_eq!((get_counts("ada").await, get_counts("cy").await, node.read_count()), ((7, 1), (100, 1), reads));
}

#[tokio::test]
async fn write_behind_acks_are_flushed_on_delay_eviction_or_shutdown() {
    let create_write_behind_config = |delay| Config { ack_write_behind: Some(delay), ..create_long_timeout_config() };
    let node = SingleNode::start(create_write_behind_config(Duration::from_secs(3600))).await;
    node.import_messages("c", 20, |_| "bob").await;
    node.add_members("c", ["ada"]).await;
    let writes = node.instrumented_store.counters().writes;
    for id in 1..=10 {
        node.service.ack(parse_str("ada"), parse_str("c"), Ack { message_id: Some(MessageId(id)) }).await.unwrap();
    }
    assert_eq!(
        (node.list_read_states("ada").await.read_states[0].unread_count, node.instrumented_store.counters().writes),
        (10, writes)
    );

    let evicting =
        Config { ack_write_behind: Some(Duration::from_secs(3600)), ..create_small_config(&WallClock::new(), true) };
    let mut node = node;
    for (config, id) in [(create_write_behind_config(Duration::from_millis(100)), 11), (evicting, 12)] {
        node = node.restart(config).await;
        assert_eq!(node.list_read_states("ada").await.read_states[0].last_read_id, MessageId(id - 1));
        node.service.ack(parse_str("ada"), parse_str("c"), Ack { message_id: Some(MessageId(id)) }).await.unwrap();
        wait_until(async || node.instrumented_store.counters().writes == 1).await;
    }
}

#[tokio::test]
async fn page_within_cached_range_costs_no_read_until_invalidated() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    node.import_messages("c", 1000, |_| "ada").await;
    let read_ids = async |query| {
        Vec::from_iter(read_page(&node.service, "c", query).await.unwrap().messages.iter().map(|message| message.id.0))
    };
    for id in [300, 220, 260] {
        read_ids(create_before_query(id)).await;
    }
    let reads = node.read_count();
    assert_eq!(read_ids(create_before_query(275)).await, Vec::from_iter((225..275).rev()));
    let after = PageQuery { after: Some(MessageId(200)), ..PageQuery::default() };
    assert_eq!(read_ids(after).await, Vec::from_iter((201..251).rev()));
    assert_eq!(node.read_count(), reads);

    node.service.delete_messages(parse_str("c"), vec![MessageId(250)]).await.unwrap();
    assert_eq!(read_ids(create_before_query(276)).await, Vec::from_iter((225..276).rev().filter(|&id| id != 250)));
}

#[tokio::test]
async fn list_of_large_items_is_paginated_and_reserves_memory_until_sent() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    let metadata = format!(r#"{{"text":"{}"}}"#, "x".repeat(65_000));
    for channel in 0..100 {
        let update = throng_model::UpdateChannel { metadata: Some(parse_str(&metadata)) };
        node.service.update_channel(parse_str(channel.to_string()), update).await.unwrap();
    }
    let list = |cursor| node.service.list_channels(throng_model::ListQuery { limit: Some(1000), cursor });
    let first: throng_model::ChannelList = parse_json(&list(None).await.unwrap());
    let second: throng_model::ChannelList = parse_json(&list(first.next_cursor).await.unwrap());
    assert_eq!((first.channels.len() + second.channels.len(), second.next_cursor), (100, None));

    let mut unsent = Vec::new();
    while let Ok(response) = list(None).await.inspect_err(|error| assert_eq!(error.code, Code::Overloaded)) {
        unsent.push(response);
        assert!(unsent.len() < 6);
    }
    unsent.clear();
    list(None).await.unwrap();
}

#[tokio::test]
async fn import_deduplicates_regardless_of_timestamp_precision() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    for (fraction, added) in [("123", 1), ("123456", 0)] {
        let line = format!(
            r#"{{"type":"message","channel_id":"c","author_id":"a","content":"","external_id":"1",
                "created_at":"2020-01-01T00:00:00.{fraction}Z"}}"#
        );
        assert_eq!(node.service.import(line.replace('\n', "").as_bytes()).await.unwrap().added, added);
    }
}

#[tokio::test(start_paused = true)]
async fn stream_is_reset_when_it_resumes_on_another_node_or_node_dies() {
    let (store, network, clock) = (SimulatedCluster::new(&SCHEMA, 0), Arc::default(), WallClock::new());
    let nodes = start_three_nodes(&store, &network, &clock).await;
    let decode_chunk = |chunk: Option<bytes::Bytes>| String::from_utf8(chunk.unwrap().into()).unwrap();
    let mut stream = Box::pin(nodes[0].0.subscribe(EventFilter::default(), None).await.unwrap());
    let first_frame = decode_chunk(stream.next().await);
    let start_id = parse_event_id(&first_frame);
    let start = Some(start_id.as_str());
    let mut other_node_stream = Box::pin(nodes[1].0.subscribe(EventFilter::default(), start).await.unwrap());
    assert!(decode_chunk(other_node_stream.next().await).contains(RESET_EVENT));

    nodes[2].1.set_faults(Faults { outage: true, ..Faults::default() });
    assert!(decode_chunk(stream.next().await).contains(RESET_EVENT));
}

#[tokio::test]
async fn imported_messages_with_equal_timestamps_keep_order_and_ids() {
    let node = SingleNode::start(create_long_timeout_config()).await;
    let lines = |created_at: &str, rows: std::ops::Range<u32>| {
        let line = |row| {
            format!(
                r#"{{"type":"message","channel_id":"c","author_id":"a","content":"","created_at":"{created_at}","external_id":"{row}"}}"#
            )
        };
        rows.map(line).collect::<Vec<_>>().join("\n")
    };
    let mut all = Vec::new();
    for created_at in ["1969-07-20T20:17:00Z", "2012-03-01T10:00:00Z", "2015-01-01T00:00:00Z", "2020-01-01T00:00:00Z"] {
        let mut ids = node.service.import(lines(created_at, 0..5000).as_bytes()).await.unwrap().ids;
        node.service.delete_messages(parse_str("c"), vec![ids[0], ids[7]]).await.unwrap();
        ids.extend(node.service.import(lines(created_at, 5000..5003).as_bytes()).await.unwrap().ids);
        let reimport = node.service.import(lines(created_at, 0..5003).as_bytes()).await.unwrap();
        assert!(reimport.ids == ids && reimport.added == 2, "{created_at}: {} added", reimport.added);
        all.extend(ids);
    }
    assert!(all.is_sorted_by(|a, b| a < b));
}

/// Cassandra fails a read that scans 100,000 tombstones. A row reinserted among the deleted ones detects such a rescan.
#[tokio::test]
async fn reactor_removal_resumes_from_its_cursor_after_restart() {
    let table = SCHEMA.tables.iter().find(|table| table.name == "reactors").unwrap();
    let read_reactors =
        async |node: &SingleNode| node.instrumented_store.read(RangeQuery::new(Key::new(table))).await.unwrap();
    for deletes_channel in [false, true] {
        let node = SingleNode::start(Config::default()).await;
        node.import_messages("hall", 3, |_| "bob").await;
        let react = |user: u32| {
            node.service.set_reaction(
                parse_str("hall"),
                MessageId(2),
                parse_str("👍"),
                parse_str(user.to_string()),
                true,
            )
        };
        assert!(join_all((0..6500).map(react)).await.iter().all(Result::is_ok));
        let mut first = WriteBatch::default();
        first.put_raw(read_reactors(&node).await.raw().next().unwrap());

        if deletes_channel {
            node.service.delete_channel(parse_str("hall")).await.unwrap();
        } else {
            node.service.delete_messages(parse_str("hall"), vec![MessageId(2)]).await.unwrap();
        }
        let gate = &node.store.before_read;
        gate.hold();
        while read_reactors(&node).await.len() > 4500 {
            gate.wait_for_calls(1).await;
            gate.release();
            gate.hold();
        }
        gate.wait_for_calls(1).await;
        node.store.set_faults(Faults { fail_reads: 1.0, ..Faults::default() });
        gate.release();
        node.instrumented_store.write(Arc::new(first), 0).await.unwrap();
        assert!(read_reactors(&node).await.len() > 1000);

        let node = node.restart(Config::default()).await;
        read_page(&node.service, "hall", PageQuery::default()).await.unwrap();
        wait_until(async || read_reactors(&node).await.len() <= 1).await;
        assert_eq!(read_reactors(&node).await.len(), 1);
    }
}

#[tokio::test]
async fn channel_deletion_and_user_erasure_leave_no_row_or_event() {
    let node = SingleNode::start(Config { memory: 128 << 20, ..create_small_config(&WallClock::new(), false) }).await;
    let mut stream = Box::pin(node.service.subscribe(EventFilter::default(), None).await.unwrap());
    let first_frame = String::from_utf8(stream.next().await.unwrap().into()).unwrap();
    for channel in ["deleted", "kept"] {
        node.import_messages(channel, 30, |_| "bob").await;
        node.add_members(channel, ["ada", "bob"]).await;
        let secret = SendMessage { mentions: vec![parse_str("bob")], ..SendMessage::new(parse_str("ada"), "secret") };
        let id = parse_json::<throng_model::Message>(
            &node.service.send_message(parse_str(channel), secret).await.unwrap().message,
        )
        .id;
        node.service.set_pinned(parse_str(channel), id, true).await.unwrap();
        node.service
            .set_reaction(parse_str(channel), MessageId(3), parse_str("👍"), parse_str("ada"), true)
            .await
            .unwrap();
        let react = |user: u32| {
            node.service.set_reaction(parse_str(channel), id, parse_str("👍"), parse_str(user.to_string()), true)
        };
        assert!(join_all((0..1500).map(react)).await.iter().all(Result::is_ok));
    }
    node.service.delete_channel(parse_str("deleted")).await.unwrap();
    node.service.erase_user(parse_str("ada")).await.unwrap();
    let node = &node;
    wait_until(async || node.service.get_erasure_status(parse_str("ada")).await.unwrap().status == ErasureStatus::Done)
        .await;

    let count_rows = async |name: &str| {
        let table = SCHEMA.tables.iter().find(|table| table.name == name).unwrap();
        node.instrumented_store.read(RangeQuery::new(Key::new(table))).await.unwrap().len()
    };
    wait_until(async || count_rows("chores").await == 0).await;
    let expected_row_counts = [
        ("messages", 30),
        ("mentions", 0),
        ("user_mentions", 0),
        ("user_memberships", 1),
        ("pins", 0),
        ("reactors", 0),
        ("user_reactions", 0),
        ("read_states", 1),
        ("members", 1),
        ("buckets", 6),
        ("footprints", 6),
    ];
    for (table, count) in expected_row_counts {
        assert_eq!(count_rows(table).await, count, "{table}");
    }

    let start_id = parse_event_id(&first_frame);
    let start = Some(start_id.as_str());
    let filter = EventFilter {
        r#type: vec![throng_model::EventKind::MessageCreated, throng_model::EventKind::MessageDeleted],
        ..Default::default()
    };
    let replay = Box::pin(node.service.subscribe(filter, start).await.unwrap()).next().await.unwrap();
    let replay = String::from_utf8_lossy(&replay);
    assert!(replay.contains("message.deleted") && !replay.contains("secret"), "{replay}");
    let filter = EventFilter { r#type: vec![throng_model::EventKind::MemberJoined], ..Default::default() };
    let replay = Box::pin(node.service.subscribe(filter, start).await.unwrap()).next().await.unwrap();
    let replay = String::from_utf8_lossy(&replay);
    assert!(replay.contains("bob") && !replay.contains("ada"), "{replay}");
}

/// Starts three nodes on a simulated store, and waits until each owns its slots.
async fn start_three_nodes(
    store: &SimulatedCluster,
    network: &Arc<SimulatedNetwork>,
    clock: &WallClock,
) -> Vec<(Service, Arc<FaultInjectingStore>)> {
    let mut nodes = Vec::new();
    for address in ["a", "b", "c"] {
        let client = Arc::new(FaultInjectingStore::new(store.connect(), 0));
        let service = network.start_node(address, client.clone(), create_small_config(clock, false)).await.unwrap();
        wait_until(async || service.check_ready().is_ok()).await;
        nodes.push((service, client));
    }
    nodes
}

#[tokio::test(start_paused = true)]
async fn slots_are_balanced_and_fail_over_within_ten_seconds() {
    let (store, network, clock) = (SimulatedCluster::new(&SCHEMA, 0), Arc::default(), WallClock::new());
    let mut nodes = start_three_nodes(&store, &network, &clock).await;
    let get_slot_counts =
        async |service: &Service| service.list_nodes().await.iter().map(|node| node.slots).collect::<Vec<_>>();
    let slot_counts = get_slot_counts(&nodes[0].0).await;
    assert!(
        slot_counts.iter().sum::<usize>() == 256 && slot_counts.iter().all(|slot_count| (60..110).contains(slot_count)),
        "{slot_counts:?}"
    );

    network.disconnect_node("c");
    nodes.pop().unwrap().1.set_faults(Faults { outage: true, ..Faults::default() });
    let (failure_time, service) = (Instant::now(), &nodes[0].0);
    let first_attempts =
        join_all((0..60).map(async |channel| send_message(service, &channel.to_string(), "hi").await.is_ok())).await;
    assert!(
        (20..60).contains(&first_attempts.iter().filter(|&&ok| ok).count()),
        "the channels of the surviving nodes must stay available"
    );
    join_all(
        (0..60)
            .map(|channel| wait_until(async move || send_message(service, &channel.to_string(), "hi").await.is_ok())),
    )
    .await;
    assert!(failure_time.elapsed() < Duration::from_secs(10));
    assert!(get_slot_counts(service).await.iter().zip(&slot_counts).all(|(after, before)| after > before));
}

#[tokio::test(start_paused = true)]
async fn serves_only_stale_reads_during_outage_and_then_recovers() {
    let (store, network, clock) = (SimulatedCluster::new(&SCHEMA, 0), Arc::default(), WallClock::new());
    let nodes = start_three_nodes(&store, &network, &clock).await;
    let id = send_message(&nodes[0].0, "c", "hi").await.unwrap().id;
    nodes[0].0.set_reaction(parse_str("c"), id, parse_str("👍"), parse_str("bob"), true).await.unwrap();
    let stale = |seconds| PageQuery { max_stale: Some(seconds), ..PageQuery::default() };
    for (service, _) in &nodes {
        service.get_page(parse_str("c"), stale(60)).await.unwrap();
    }
    nodes.iter().for_each(|(_, store)| store.set_faults(Faults { outage: true, ..Faults::default() }));
    sleep(Duration::from_secs(30)).await;
    let start_time = Instant::now();
    for (service, _) in &nodes {
        let age = service.get_page(parse_str("c"), stale(60)).await.unwrap().age.unwrap();
        assert!((20..=31).contains(&age.as_secs()), "{age:?}");
        let viewed =
            read_page(service, "c", PageQuery { viewer_id: Some(parse_str("bob")), ..stale(60) }).await.unwrap();
        assert_eq!((viewed.messages.len(), viewed.viewer_reactions), (1, None));
        assert_eq!(service.get_page(parse_str("c"), stale(10)).await.unwrap_err().code, Code::Unavailable);
        assert_eq!(service.get_page(parse_str("c"), PageQuery::default()).await.unwrap_err().code, Code::Unavailable);
        assert_eq!(send_message(service, "c", "lost").await.unwrap_err().code, Code::Unavailable);
        assert!(service.check_ready().is_err());
    }
    assert_eq!(start_time.elapsed(), Duration::ZERO, "a rejection must be immediate");

    nodes.iter().for_each(|(_, store)| store.clear_faults());
    wait_until(async || send_message(&nodes[1].0, "c", "back").await.is_ok()).await;
    assert_eq!(read_page(&nodes[2].0, "c", PageQuery::default()).await.unwrap().messages.len(), 2);
    assert_eq!(nodes[0].0.list_hot_channels().await.unwrap().channels[0].channel_id, parse_str("c"));
}
