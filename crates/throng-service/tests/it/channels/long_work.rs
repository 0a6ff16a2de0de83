//! Long reads and background work do not block a channel's writer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use throng_model::{ErasureStatus, ListQuery, MessageId, MessageList, PageQuery};
use throng_service::{Config, SCHEMA};
use throng_store::testing::{Faults, PartitionFaults};
use tokio::time::Instant;

use super::{TestNode, create_message_record, list_message_ids};
use crate::harness::{parse_json, parse_str, read_page, send_message, wait_until};
use crate::writes::ChannelWrites;

impl TestNode {
    /// Delays each call to the store by 200 ms on average.
    fn slow_down_store(&self) {
        self.store.set_faults(Faults { delay: Duration::from_millis(200), ..Faults::default() });
    }

    /// Stalls the next read of `table_name`, and no other, until its gate is released.
    fn stall_next_read(&self, table_name: &'static str) -> (Arc<PartitionFaults>, impl Future<Output = ()>) {
        let is_selected = Arc::new(AtomicBool::new(true));
        let faults = self.store.select_partitions(&SCHEMA, {
            let is_selected = is_selected.clone();
            move |table, _| table.name == table_name && is_selected.load(SeqCst)
        });
        faults.before_read.hold();
        (faults.clone(), async move {
            faults.before_read.wait_for_calls(1).await;
            is_selected.store(false, SeqCst);
        })
    }

    /// Runs `writes` while the first read of `table_name` that `reader` makes is stalled.
    async fn interleave<T>(
        &self,
        table_name: &'static str,
        reader: impl Future<Output = T>,
        writes: impl Future<Output = ()>,
    ) -> T {
        let (faults, read_stalled) = self.stall_next_read(table_name);
        let writer = async {
            read_stalled.await;
            writes.await;
            faults.before_read.release();
        };
        tokio::join!(reader, writer).0
    }

    async fn react(&self, id: u64, user_id: &str, is_added: bool) {
        self.service
            .set_reaction(parse_str("c"), MessageId(id), parse_str("👍"), parse_str(user_id), is_added)
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn import_and_channel_deletion_do_not_wait_for_reactor_removal() {
    let node = TestNode::start().await;
    node.import_messages("c", 2).await;
    node.import_reactors("c", 1, 20).await;
    node.slow_down_store();
    node.delete_message("c", 1).await;
    node.import([create_message_record("c", 3, "bob")]).await;
    node.service.delete_channel(parse_str("c")).await.unwrap();
    assert!(node.count_rows("reactors").await > 5000);

    let node = node.restart().await;
    wait_until(async || node.count_rows("chores").await == 0).await;
    assert_eq!((node.count_rows("reactors").await, node.count_rows("user_reactions").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn reimported_message_gets_no_old_reactor_and_keeps_its_new_ones() {
    let node = TestNode::start().await;
    node.import_messages("c", 2).await;
    node.import_reactors("c", 1, 5).await;
    node.slow_down_store();
    node.delete_message("c", 1).await;
    assert_eq!(node.import([create_message_record("c", 1, "bob")]).await.added, 1);
    node.react(1, "zoe", true).await;
    let reactors =
        node.service.list_reactors(parse_str("c"), MessageId(1), parse_str("👍"), ListQuery::default()).await.unwrap();
    assert_eq!(reactors.user_ids, [parse_str("zoe")]);
}

#[tokio::test(start_paused = true)]
async fn stalled_page_delays_no_write_and_returns_snapshot() {
    let before = PageQuery { before: Some(MessageId(150)), ..PageQuery::default() };
    let after = PageQuery { after: Some(MessageId(50)), ..PageQuery::default() };
    for query in [before, after] {
        let node = TestNode::start().await;
        node.import((1..=400).map(|index| create_message_record("c", 2 * index, "bob"))).await;
        let expected = read_page(&node.service, "c", query.clone()).await.unwrap();
        let node = node.restart().await;
        read_page(&node.service, "c", PageQuery::default()).await.unwrap();
        let writes = async {
            node.react(100, "ada", true).await;
            send_message(&node.service, "c", "hi").await.unwrap();
            node.service.delete_messages(parse_str("c"), [52, 100, 148].map(MessageId).into()).await.unwrap();
            node.import((0..200).map(|index| create_message_record("c", 2 * index + 1, "ada"))).await;
        };
        let snapshot = node.interleave("messages", read_page(&node.service, "c", query.clone()), writes).await;
        assert_eq!(snapshot.unwrap(), expected);
        assert_ne!(read_page(&node.service, "c", query).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_list_of_user_messages_delays_no_write() {
    let node = TestNode::start().await;
    node.import_messages("c", 300).await;
    let writes = async {
        node.react(1, "ada", true).await;
        send_message(&node.service, "c", "hi").await.unwrap();
    };
    let list = node.service.list_user_messages(parse_str("bob"), ListQuery::default());
    assert_eq!(
        parse_json::<MessageList>(&node.interleave("messages", list, writes).await.unwrap()).messages.len(),
        100
    );
}

#[tokio::test(start_paused = true)]
async fn page_of_channel_that_is_deleted_during_read_is_empty() {
    let node = TestNode::start().await;
    node.import_messages("c", 300).await;
    let delete_channel = async { node.service.delete_channel(parse_str("c")).await.unwrap() };
    let read = read_page(&node.service, "c", PageQuery { before: Some(MessageId(200)), ..PageQuery::default() });
    assert_eq!(node.interleave("messages", read, delete_channel).await.unwrap().messages, []);
}

#[tokio::test(start_paused = true)]
async fn erasure_scan_delays_no_send() {
    let node = TestNode::start().await;
    node.import([create_message_record("c", 1, "ada"), create_message_record("c", 2, "bob")]).await;
    let erase = async {
        node.service.erase_user(parse_str("ada")).await.unwrap();
        wait_until(async || {
            node.service.get_erasure_status(parse_str("ada")).await.unwrap().status == ErasureStatus::Done
        })
        .await;
    };
    let send_messages = async {
        assert_eq!(send_message(&node.service, "c", "hi").await.unwrap_err().code, throng_model::Code::Conflict);
        let message = throng_model::SendMessage::new(parse_str("bob"), "hi");
        node.service.send_message(parse_str("c"), message).await.unwrap();
    };
    node.interleave("messages", erase, send_messages).await;
    assert_eq!((node.count_rows("messages").await, node.count_rows("footprints").await), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn import_scan_delays_no_send() {
    let node = TestNode::start().await;
    node.import_messages("c", 300).await;
    let import = node.import([create_message_record("c", 1, "bob"), create_message_record("c", 301, "bob")]);
    let send = async { _ = send_message(&node.service, "c", "hi").await.unwrap() };
    assert_eq!(node.interleave("messages", import, send).await.added, 1);
}

#[tokio::test(start_paused = true)]
async fn reactor_load_delays_no_write_and_sees_concurrent_reactions() {
    let node = TestNode::start().await;
    node.import_messages("c", 1).await;
    node.import_reactors("c", 1, 1).await;
    let node = node.restart().await;
    let count_own_reactions = async |viewer_id: &str| {
        let query = PageQuery { viewer_id: Some(parse_str(viewer_id)), ..PageQuery::default() };
        read_page(&node.service, "c", query).await.unwrap().viewer_reactions.unwrap().len()
    };
    let writes = async {
        node.react(1, "0-0", false).await;
        node.react(1, "zoe", true).await;
    };
    let counts = node.interleave("reactors", join_all(["0-1"; 10].map(&count_own_reactions)), writes).await;
    assert_eq!(counts, [1; 10]);
    assert_eq!((count_own_reactions("0-0").await, count_own_reactions("zoe").await), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn slow_list_of_user_messages_returns_cursor_within_timeout() {
    let node = TestNode::start().await;
    node.import((10..50).map(|id| create_message_record(&id.to_string(), id, "bob"))).await;
    node.slow_down_store();
    let responses = list_message_ids(async |query| {
        let start = Instant::now();
        let response = node.service.list_user_messages(parse_str("bob"), query).await;
        assert!(start.elapsed() < Config::default().timeout);
        response
    })
    .await;
    assert_eq!(responses.concat(), Vec::from_iter((10..50).rev()));
}
