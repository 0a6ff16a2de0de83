//! Requests whose reads exceed Cassandra's `tombstone_failure_threshold`, on a real server.

use std::{sync::Arc, time::Instant};

use throng_model::{MessageId, ReadStateList, ReadStateQuery, limits::BATCH_ITEMS};
use throng_service::{Config, Service};
use throng_store::testing::create_test_cql_url;

use crate::harness::{SimulatedNetwork, parse_json, parse_str, retry_transient_errors, wait_until};
use crate::stores::open_cql_store;
use crate::writes::ChannelWrites;

/// Only the first of them is a mention. They exceed a channel's cached summaries, so it is counted from `mentions`.
const LIVE_MESSAGE_COUNT: usize = 2000;
const DELETED_MESSAGE_COUNT: usize = 105_000;

async fn start_service(url: &str) -> Service {
    let network = Arc::<SimulatedNetwork>::default();
    let service = network.start_node("only", open_cql_store(url).await, Config::default()).await.unwrap();
    wait_until(async || service.check_ready().is_ok()).await;
    service
}

#[tokio::test]
async fn lists_read_states_after_105_000_everyone_mentions_are_deleted() {
    let url = create_test_cql_url();
    let service = start_service(&url).await;
    let indexes = 0..(LIVE_MESSAGE_COUNT + DELETED_MESSAGE_COUNT) as u64;
    let ids = Vec::from_iter(indexes.map(|index| MessageId((1 << 50) + (index << 22))));
    let deleted_ids = &ids[LIVE_MESSAGE_COUNT..];
    let format_message = |id: &MessageId| {
        let is_mention = *id == ids[0] || *id >= deleted_ids[0];
        let fields = r#""type":"message","channel_id":"hall","author_id":"bob","content":"x""#;
        format!(r#"{{{fields},"id":"{id}","mention_everyone":{is_mention}}}"#)
    };
    let member = r#"{"type":"member","channel_id":"hall","user_id":"ann","last_read_id":"0"}"#;
    for ids in ids.chunks(5 * BATCH_ITEMS) {
        let lines = Vec::from_iter(ids.iter().map(format_message)).join("\n");
        retry_transient_errors(|| service.import(lines.as_bytes())).await.unwrap();
    }
    retry_transient_errors(|| service.import(member.as_bytes())).await.unwrap();
    for ids in deleted_ids.chunks(BATCH_ITEMS) {
        retry_transient_errors(|| service.delete_messages(parse_str("hall"), ids.to_vec())).await.unwrap();
    }
    service.close().await;

    // A new node has neither the channel's mentions nor any split points in its caches.
    let service = start_service(&url).await;
    let (started_at, mut attempt_count) = (Instant::now(), 0);
    let list_read_states = || {
        attempt_count += 1;
        assert!(attempt_count <= 20, "20 attempts to list the read states have failed");
        service.list_read_states(parse_str("ann"), ReadStateQuery::default())
    };
    let list: ReadStateList = parse_json(&retry_transient_errors(list_read_states).await.unwrap());
    println!("listed the read states in {:?}, attempt_count={attempt_count}", started_at.elapsed());
    let counts = Vec::from_iter(list.read_states.iter().map(|state| (state.unread_count, state.mention_count)));
    assert_eq!(counts, [(100, 1)]);
    service.close().await;
}
