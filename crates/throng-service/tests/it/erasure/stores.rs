//! One scenario with every kind of user data, on each store.

use throng_model::{ErasedCounts, Message, PageQuery, Reaction};
use throng_store::{Key, RangeQuery, Text, WriteBatch, testing::create_test_cql_url};

use super::*;
use crate::{
    harness::read_page,
    stores::{open_cql_store, open_embedded_store},
};

const CHANNELS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[tokio::test]
async fn leaves_no_user_data_on_embedded_store() {
    let directory = tempfile::tempdir().unwrap();
    let store = open_embedded_store(directory.path());
    run_scenario(vec![store]).await;
}

#[tokio::test(start_paused = true)]
async fn leaves_no_user_data_on_simulated_store() {
    let cluster = SimulatedCluster::new(&SCHEMA, 0);
    run_scenario(vec![cluster.connect(), cluster.connect(), cluster.connect()]).await;
}

#[tokio::test]
async fn leaves_no_user_data_on_cql_store() {
    let url = create_test_cql_url();
    run_scenario(vec![open_cql_store(&url).await, open_cql_store(&url).await]).await;
}

/// Runs one node on each of `stores`, which are connections to one database.
async fn run_scenario(stores: Vec<Arc<dyn Store>>) {
    let (network, clock) = (Arc::new(SimulatedNetwork::default()), WallClock::new());
    let mut nodes = Vec::new();
    for (index, store) in stores.iter().enumerate() {
        nodes.push(network.start_node(&index.to_string(), store.clone(), create_config(&clock)).await.unwrap());
    }
    wait_until(async || nodes.iter().all(|node| node.check_ready().is_ok())).await;
    sleep(Duration::from_secs(nodes.len() as u64 - 1)).await;
    let (store, service) = (&*stores[0], &nodes[0]);

    write_unfinished_join(service, store, &clock).await;
    let mut mentions = Vec::new();
    for channel_id in CHANNELS {
        mentions.push(populate_channel(service, channel_id).await);
    }
    let old_export = export_lines(service).await;
    populate_channel(service, "deleted").await;
    import_records(service, (1..=200).map(|id| create_message_record("deleted", id, USER))).await;
    let expected_tables = [
        "footprints",
        "members",
        "mentions",
        "messages",
        "reactors",
        "read_states",
        "user_memberships",
        "user_mentions",
        "user_reactions",
    ];
    wait_until(async || find_user_data(store).await.is_superset(&expected_tables.into())).await;

    service.delete_channel(parse_str("deleted")).await.unwrap();
    service.erase_user(parse_str(USER)).await.unwrap();
    // The status is `running` after each of these sends, so each is either rejected or erased.
    let writer = nodes.last().unwrap();
    send_as_user(writer, "concurrent").await.ok();
    assert!(!is_erasure_done(service).await, "the erasure finished before the concurrent send");
    wait_until(async || is_erasure_done(service).await).await;
    assert_no_user_data(store).await;

    for (channel_id, mention) in CHANNELS.into_iter().zip(mentions) {
        let reactions = vec![Reaction { emoji: parse_str("x"), count: 1 }];
        let expected = Message { mentions: vec![parse_str("cy")], reactions, ..mention };
        assert_eq!(read_page(writer, channel_id, PageQuery::default()).await.unwrap().messages, [expected]);
    }
    let export = export_lines(service).await;
    assert!(export.contains("kept") && !export.contains(USER), "{export}");

    for channel_id in CHANNELS {
        service.delete_channel(parse_str(channel_id)).await.unwrap();
    }
    let imported = writer.import(old_export.as_bytes()).await.unwrap();
    assert_eq!(imported.erased, ErasedCounts { messages: 6, mentions: 6, reactions: 18, members: 6 });
    assert_eq!((imported.added, imported.ids.len(), imported.skipped), (6, 12, Vec::new()));
    assert_no_user_data(store).await;
    for node in nodes {
        node.close().await;
    }
}

/// Leaves the rows of a join whose node crashed before it wrote the read state.
async fn write_unfinished_join(service: &Service, store: &dyn Store, clock: &WallClock) {
    add_member(service, "unfinished", USER).await.unwrap();
    let table = SCHEMA.tables.iter().find(|table| table.name == "read_states").unwrap();
    let rows = store.read(RangeQuery::new(Key::new(table).with_column::<Text>(USER))).await.unwrap();
    let row = rows.raw().next().unwrap();
    service.remove_member(parse_str("unfinished"), parse_str(USER)).await.unwrap();
    assert_no_user_data(store).await;

    // `user_memberships` has the key columns of `read_states`.
    let mut batch = WriteBatch::default();
    let member_key = [b"\x0bunfinished\0", &[0; 8][..], USER.as_bytes(), b"\0"].concat();
    for key in [member_key, [&[17], &row.key[1..]].concat()] {
        batch.put_raw(throng_store::RawRow { key: &key, value: &[] });
    }
    sleep(Duration::from_millis(5)).await;
    store.write(Arc::new(batch), clock.now().as_micros() as u64).await.unwrap();
    assert_eq!(find_user_data(store).await, ["members", "user_memberships"].into());
}
