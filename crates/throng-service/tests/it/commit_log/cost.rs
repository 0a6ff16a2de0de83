//! What a send costs the store, and when other nodes see its rows.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use throng_model::{ListQuery, MessageList};
use throng_store::testing::MutatingCall;
use tokio::time::sleep;

use super::{count_rows_with_text, get_table_name, read_table};
use crate::{
    harness::{parse_json, parse_str, send_message},
    test_cluster::{CHANNELS, TestCluster, TestNode},
};

/// Records the table of each write that `node` sends.
fn record_writes(node: &TestNode) -> Arc<Mutex<Vec<&'static str>>> {
    let table_names = Arc::<Mutex<Vec<_>>>::default();
    let recorded = table_names.clone();
    node.client.set_failpoints(move |call| {
        if let MutatingCall::Write(batch) = call {
            recorded.lock().push(get_table_name(batch));
        }
        None
    });
    table_names
}

#[tokio::test(start_paused = true)]
async fn sends_share_one_append_and_are_applied_by_partition() {
    let cluster = TestCluster::new(0);
    let node = cluster.start_node("a", 0).await;
    node.send_to_all("first").await;
    sleep(Duration::from_secs(5)).await;
    let table_names = record_writes(&node);

    send_message(&node.service, "a", "lone").await.unwrap();
    assert_eq!(*table_names.lock(), ["commit_log"]);
    for _ in 0..3 {
        let results = join_all(CHANNELS.map(|channel| send_message(&node.service, channel, "grouped"))).await;
        assert!(results.iter().all(Result::is_ok));
    }
    assert_eq!(*table_names.lock(), ["commit_log"; 4]);

    sleep(Duration::from_secs(5)).await;
    assert_eq!(table_names.lock().iter().filter(|&&name| name == "messages").count(), CHANNELS.len());
    assert_eq!(count_rows_with_text(&cluster.store, "messages", "grouped").await, 3 * CHANNELS.len());
    assert_eq!(count_rows_with_text(&cluster.store, "commit_log", "grouped").await, 0);
}

#[tokio::test(start_paused = true)]
async fn every_node_lists_acknowledged_sends_and_channels_at_once() {
    let cluster = TestCluster::new(0);
    let first = cluster.start_node("a", 0).await;
    let second = cluster.start_node("b", 0).await;
    first.send_to_all("hi").await;

    let list = second.service.list_user_messages(parse_str("ada"), ListQuery::default()).await.unwrap();
    assert_eq!(parse_json::<MessageList>(&list).messages.len(), CHANNELS.len());
    assert_eq!(read_table(&cluster.store, "channels").await.len(), CHANNELS.len());
}
