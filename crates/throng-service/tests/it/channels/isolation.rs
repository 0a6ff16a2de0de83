//! Stalled channels do not affect the others.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future::join_all};
use serde_json::{Value, json};
use throng_model::{Code, MessageId, PageQuery};
use throng_service::SCHEMA;
use tokio::time::{Instant, timeout};

use super::TestNode;
use crate::harness::{parse_str, read_page, send_message, wait_until};
use crate::writes::ChannelWrites;

#[tokio::test(start_paused = true)]
async fn stalled_channels_release_commands_of_timed_out_callers() {
    let node = TestNode::start().await;
    let service = &node.service;
    let faults = node.store.select_partitions(&SCHEMA, |_, key| key.starts_with("stalled"));
    faults.before_write.hold();
    let channel_ids: Vec<_> = (0..50).map(|index| format!("stalled-{index}")).collect();
    let large_content = "x".repeat(100_000);

    let first_sends = join_all(channel_ids.iter().map(|channel_id| send_message(service, channel_id, "first")));
    let flood = async {
        faults.before_write.wait_for_calls(channel_ids.len()).await;
        let sends =
            channel_ids.iter().cycle().take(500).map(|channel_id| send_message(service, channel_id, &large_content));
        let (outcomes, other_send) = tokio::join!(biased; join_all(sends), send_message(service, "healthy", "hi"));
        other_send.unwrap();
        outcomes.into_iter().map(|outcome| outcome.unwrap_err().code).collect::<Vec<_>>()
    };
    let (_, codes) = tokio::join!(first_sends, flood);
    assert!(codes.contains(&Code::Timeout) && codes.contains(&Code::Overloaded));

    let queued_bytes = service.memory().queued.used_bytes();
    assert!(queued_bytes < large_content.len(), "{queued_bytes} bytes are still queued");
    send_message(service, "healthy", &large_content).await.unwrap();

    faults.before_write.release();
    for channel_id in &channel_ids {
        wait_until(async || send_message(service, channel_id, "last").await.is_ok()).await;
        let messages = read_page(service, channel_id, PageQuery::default()).await.unwrap().messages;
        assert_eq!(Vec::from_iter(messages.iter().map(|message| message.content.as_str())), ["last", "first"]);
    }
}

#[tokio::test(start_paused = true)]
async fn channel_with_stalled_commit_rejects_writes_immediately_and_serves_reads() {
    let node = TestNode::start().await;
    node.import_messages("c", 300).await;
    let faults = node.store.select_partitions(&SCHEMA, |table, _| table.name == "commit_log");
    faults.before_write.hold();
    assert_eq!(node.service.delete_messages(parse_str("c"), vec![MessageId(5)]).await.unwrap_err().code, Code::Timeout);

    let start = Instant::now();
    assert_eq!(send_message(&node.service, "c", "hi").await.unwrap_err().code, Code::Unavailable);
    assert_eq!(node.service.delete_channel(parse_str("c")).await.unwrap_err().code, Code::Unavailable);
    assert_eq!(Instant::now(), start);
    let old_page = PageQuery { before: Some(MessageId(11)), ..PageQuery::default() };
    assert_eq!(read_page(&node.service, "c", PageQuery::default()).await.unwrap().messages[0].id, MessageId(300));
    assert_eq!(read_page(&node.service, "c", old_page.clone()).await.unwrap().messages.len(), 10);

    faults.before_write.release();
    wait_until(async || send_message(&node.service, "c", "hi").await.is_ok()).await;
    assert_eq!(read_page(&node.service, "c", old_page).await.unwrap().messages.len(), 9);
}

#[tokio::test(start_paused = true)]
async fn stalled_purges_do_not_block_other_jobs() {
    let node = TestNode::start().await;
    let channel_ids: Vec<_> = (0..12).map(|index| format!("stalled-{index}")).chain(["healthy".into()]).collect();
    for channel_id in &channel_ids {
        node.import_messages(channel_id, 1).await;
    }
    let faults = node.store.select_partitions(&SCHEMA, |table, key| table.name == "messages" && key != "healthy");
    faults.before_write.hold();
    for channel_id in &channel_ids[..12] {
        node.service.delete_channel(parse_str(channel_id)).await.unwrap();
    }
    faults.before_write.wait_for_calls(4).await;
    node.service.delete_channel(parse_str("healthy")).await.unwrap();
    wait_until(async || node.count_rows("chores").await == 12).await;

    faults.before_write.release();
    wait_until(async || node.count_rows("chores").await == 0).await;
    assert_eq!(node.count_rows("messages").await, 0);
}

#[tokio::test(start_paused = true)]
async fn stalled_channel_fails_only_its_own_page_of_batch() {
    let node = TestNode::start().await;
    node.store.select_partitions(&SCHEMA, |_, key| key == "stalled").before_read.hold();
    let requests = json!({"requests": [{"channel_id": "stalled"}, {"channel_id": "a"}, {"channel_id": "b"}]});
    let chunks: Vec<_> = node.service.get_pages(serde_json::from_value(requests).unwrap()).unwrap().collect().await;
    let pages = serde_json::from_slice::<Value>(&chunks.concat()).unwrap()["pages"].take();
    assert_eq!(pages[0]["error"]["code"], "timeout");
    assert!(pages[1]["messages"].is_array() && pages[2]["messages"].is_array(), "{pages}");
}

#[tokio::test(start_paused = true)]
async fn export_resumes_after_memory_exhaustion() {
    let node = TestNode::start().await;
    node.import_messages("c", 10).await;
    let mut export = Box::pin(node.service.export(Vec::new()).await.unwrap().try_collect::<Vec<_>>());
    let limiter = &node.service.memory().responses;
    let all_memory = limiter.reserve_unchecked(limiter.capacity());
    assert!(timeout(Duration::from_secs(2), &mut export).await.is_err());
    drop(all_memory);
    let lines = String::from_utf8(export.await.unwrap().concat()).unwrap();
    assert_eq!(lines.lines().count(), 13, "{lines}");
}

/// An erasure waits for purges, so it would never finish if it could exhaust their permits.
#[tokio::test(start_paused = true)]
async fn purge_runs_while_erasures_are_at_their_limit() {
    let node = TestNode::start().await;
    node.import_messages("c", 1).await;
    node.store.select_partitions(&SCHEMA, |table, key| table.name == "footprints" && key != "bob").before_read.hold();
    let erase_user = |index: usize| node.service.erase_user(parse_str(format!("user-{index}")));
    let results = join_all((0..3000).map(erase_user)).await;
    assert!(results.iter().any(|result| result.as_ref().is_err_and(|error| error.code == Code::Overloaded)));

    node.service.delete_channel(parse_str("c")).await.unwrap();
    assert_eq!(node.count_rows("messages").await, 0);
}
