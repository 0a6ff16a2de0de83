//! The erasure of a user whose rows were written in format 1.

use throng_model::{Code, PageQuery, limits::NONCE_WINDOW};
use throng_store::{Key, RawRow, Text, U64, WriteBatch};

use super::*;
use crate::harness::read_page;

fn create_key(table_name: &str) -> Key {
    Key::new(SCHEMA.tables.iter().chain(SCHEMA.retired_tables).find(|table| table.name == table_name).unwrap())
}

fn encode_value<C: throng_store::Codec>(value: C::Value<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    C::put(&value, &mut bytes);
    bytes
}

#[tokio::test(start_paused = true)]
async fn migrates_format_1_rows_and_completes_unfinished_erasure() {
    let source = TestDatabase::new(0);
    let node = source.start_node("0").await;
    let mention = populate_channel(&node.service, "c").await;
    sleep(Duration::from_secs(30)).await;
    node.service.close().await;

    // These tables are the same in both formats. Without `read_states`, the member rows are those that a crash leaves.
    let mut batch = WriteBatch::default();
    for name in "channels buckets messages mentions pins reactors user_reactions footprints members".split(' ') {
        let scan = TableScan::new(create_key(name).table(), ScanStart::Tokens(TokenRange::RING));
        let store: Arc<dyn Store> = source.cluster.connect();
        store.scan_to_limit(scan).await.unwrap().raw().for_each(|row| batch.put_raw(row));
    }
    let mut put_row = |key: Key, value: Vec<u8>| batch.put_raw(RawRow { key: key.as_bytes(), value: &value });
    let period = mention.id.time().as_millis() as u64 / NONCE_WINDOW.as_millis() as u64;
    for author_id in ["bob", USER] {
        let partition = create_key("nonces").with_column::<Text>("c").with_column::<U64>(period);
        put_row(partition.with_column::<Text>(author_id).with_column::<Text>("n"), encode_value::<U64>(mention.id.0));
    }
    put_row(create_key("erasures").with_column::<Text>("dee"), Vec::new());
    let shard = throng_cluster::Slot::from_key(USER).index() as u64 % 16;
    let job_key = create_key("chores").with_column::<U64>(shard).with_column::<Text>("erasure");
    put_row(job_key.with_column::<Text>(USER).with_column::<U64>(1), encode_value::<Text>(r#"{"Reactions":null}"#));
    let database = TestDatabase { clock: source.clock.clone(), ..TestDatabase::new(1) };
    database.cluster.set_format_version(1);
    database.cluster.connect().write(Arc::new(batch), 2).await.unwrap();

    let node = database.start_node("0").await;
    let service = &node.service;
    node.wait_for_erasure().await;
    database.assert_no_user_data().await;
    let page = read_page(service, "c", PageQuery::default()).await.unwrap();
    assert_eq!((page.messages.len(), &page.messages[0].mentions), (1, &vec![parse_str("cy")]));

    let retry = SendMessage { nonce: Some(parse_str("n")), ..SendMessage::new(parse_str("bob"), "kept") };
    assert!(!service.send_message(parse_str("c"), retry).await.unwrap().created);
    assert_eq!(service.get_erasure_status(parse_str("dee")).await.unwrap().status, ErasureStatus::Done);
    assert_eq!(service.get_erasure_status(parse_str("cy")).await.unwrap_err().code, Code::NotFound);
    assert_eq!(import_records(service, [create_message_record("c", mention.id.0 + 9, "dee")]).await.erased.messages, 1);
}
