//! What the channel caches read from the store, and which writes invalidate them.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use throng_model::{
    Ack, ChannelList, EditMessage, ListQuery, MessageId, Page, PageQuery, ReadStateList, ReadStateQuery,
};
use throng_service::Config;

use crate::{
    guarantees::SingleNode,
    harness::{parse_json, parse_str, read_page, send_message},
    writes::ChannelWrites,
};

/// Buckets of 100 messages, and a tail buffer of 20.
fn create_config() -> Config {
    let mut config = Config { memory: 64 << 20, ..Config::default() };
    (config.tuning.bucket_messages, config.tuning.tail_messages) = (100, 20);
    config
}

fn create_before_query(id: u64) -> PageQuery {
    PageQuery { before: Some(MessageId(id)), limit: Some(10), ..PageQuery::default() }
}

fn create_after_query(id: u64) -> PageQuery {
    PageQuery { after: Some(MessageId(id)), limit: Some(10), ..PageQuery::default() }
}

fn list_ids(page: &Page) -> Vec<u64> {
    page.messages.iter().map(|message| message.id.0).collect()
}

impl SingleNode {
    /// Starts a node whose channel `c` has the ids 10, 20, ... 5000, in buckets that begin at 10, 1010, ... 4010.
    async fn start_with_five_buckets() -> Self {
        let node = Self::start(create_config()).await;
        node.import_ids((10..=5000).step_by(10)).await;
        node
    }

    async fn import_ids(&self, ids: impl IntoIterator<Item = u64>) {
        let create_line = |id: u64| {
            json!({"type": "message", "id": id.to_string(), "channel_id": "c", "author_id": "bob", "content": "x"})
                .to_string()
        };
        self.service.import(Vec::from_iter(ids.into_iter().map(create_line)).join("\n").as_bytes()).await.unwrap();
    }

    async fn delete_ids(&self, ids: impl IntoIterator<Item = u64>) {
        self.service.delete_messages(parse_str("c"), ids.into_iter().map(MessageId).collect()).await.unwrap();
    }

    async fn edit_content(&self, id: u64, content: &str) {
        let edit = EditMessage { content: Some(content.into()), ..EditMessage::default() };
        self.service.edit_message(parse_str("c"), MessageId(id), edit).await.unwrap();
    }

    /// Returns a page of `c`, and the number of store reads that it cost.
    async fn read_counted_page(&self, query: PageQuery) -> (Page, u64) {
        let read_count = self.read_count();
        (read_page(&self.service, "c", query).await.unwrap(), self.read_count() - read_count)
    }
}

#[tokio::test]
async fn change_of_old_message_invalidates_only_its_bucket() {
    let node = SingleNode::start_with_five_buckets().await;
    let newest_query = PageQuery { limit: Some(10), ..PageQuery::default() };
    let other_queries = [500, 1500, 3500, 4500].map(create_before_query).into_iter();
    let other_queries = Vec::from_iter(other_queries.chain([create_after_query(3500), newest_query]));
    let get_body = async |query: &PageQuery| node.service.get_page(parse_str("c"), query.clone()).await.unwrap().body;
    let mut bodies = Vec::new();
    for query in &other_queries {
        bodies.push(get_body(query).await);
    }
    let (mut previous_page, _) = node.read_counted_page(create_before_query(2500)).await;

    for operation in ["react", "edit", "delete", "import"] {
        match operation {
            "react" => {
                let (emoji, user_id) = (parse_str("👍"), parse_str("ada"));
                node.service.set_reaction(parse_str("c"), MessageId(2450), emoji, user_id, true).await.unwrap();
            }
            "edit" => node.edit_content(2450, "edited").await,
            "delete" => node.delete_ids([2450]).await,
            _ => node.import_ids([2455]).await,
        }
        let read_count = node.read_count();
        for (query, body) in other_queries.iter().zip(&bodies) {
            assert!(Arc::ptr_eq(&get_body(query).await, body), "{operation} invalidated {query:?}");
        }
        // A window that was never requested is built from the cached range.
        let new_query = PageQuery { limit: Some(operation.len() as u32), ..create_before_query(1490) };
        assert_eq!(list_ids(&node.read_counted_page(new_query).await.0)[0], 1480);
        assert_eq!(node.read_count(), read_count, "{operation}");

        let (page, read_count) = node.read_counted_page(create_before_query(2500)).await;
        assert_eq!(read_count, 1, "{operation}");
        assert_ne!(page, previous_page, "{operation}");
        previous_page = page;
    }
}

#[tokio::test]
async fn page_across_two_buckets_reads_only_the_changed_one() {
    let node = SingleNode::start_with_five_buckets().await;
    assert_eq!(node.read_counted_page(create_before_query(2060)).await.1, 2);
    for (id, index) in [(2050, 0), (1960, 9)] {
        node.edit_content(id, "edited").await;
        let (page, read_count) = node.read_counted_page(create_before_query(2060)).await;
        assert_eq!((page.messages[index].content.as_str(), read_count), ("edited", 1));
    }
}

#[tokio::test]
async fn sends_and_tail_changes_keep_older_pages_of_the_newest_bucket() {
    let node = SingleNode::start_with_five_buckets().await;
    let (expected, _) = node.read_counted_page(create_before_query(4500)).await;
    node.edit_content(5000, "edited").await;
    send_message(&node.service, "c", "hi").await.unwrap();
    assert_eq!(node.read_counted_page(create_before_query(4500)).await, (expected, 0));
}

#[tokio::test]
async fn has_older_follows_changes_in_other_buckets() {
    let node = SingleNode::start_with_five_buckets().await;
    // The messages of both pages are the lowest ten of the second bucket.
    let queries = [create_before_query(1110), create_after_query(1009)];
    let assert_has_older = async |expected| {
        for query in &queries {
            let (page, _) = node.read_counted_page(query.clone()).await;
            assert_eq!((list_ids(&page)[9], page.has_older), (1010, expected), "{query:?}");
        }
    };
    assert_has_older(true).await;
    node.delete_ids((20..=1000).step_by(10)).await;
    assert_has_older(true).await;
    node.delete_ids([10]).await;
    assert_has_older(false).await;
    node.import_ids([5]).await;
    assert_has_older(true).await;
}

#[tokio::test]
async fn has_newer_follows_changes_in_other_buckets() {
    let node = SingleNode::start_with_five_buckets().await;
    // The messages of both pages are the highest ten of the first bucket.
    let queries = [create_before_query(1001), create_after_query(900)];
    let assert_has_newer = async |expected| {
        for query in &queries {
            let (page, _) = node.read_counted_page(query.clone()).await;
            assert_eq!((list_ids(&page)[0], page.has_newer), (1000, expected), "{query:?}");
        }
    };
    assert_has_newer(true).await;
    node.delete_ids((1010..5000).step_by(10)).await;
    assert_has_newer(true).await;
    node.delete_ids([5000]).await;
    assert_has_newer(false).await;
    send_message(&node.service, "c", "hi").await.unwrap();
    assert_has_newer(true).await;
}

#[tokio::test]
async fn emptied_bucket_invalidates_its_pages_and_accepts_imports() {
    let node = SingleNode::start_with_five_buckets().await;
    let (expected, _) = node.read_counted_page(create_before_query(1500)).await;
    node.read_counted_page(create_before_query(2500)).await;
    node.delete_ids((2010..=3000).step_by(10)).await;
    assert_eq!(node.read_counted_page(create_before_query(1500)).await, (expected, 0));
    assert_eq!(list_ids(&node.read_counted_page(create_before_query(2500)).await.0)[0], 2000);
    node.import_ids([2400]).await;
    assert_eq!(list_ids(&node.read_counted_page(create_before_query(2500)).await.0)[..2], [2400, 2000]);
}

#[tokio::test]
async fn split_keeps_other_buckets_and_later_changes_to_moved_messages_are_visible() {
    let node = SingleNode::start_with_five_buckets().await;
    let (expected, _) = node.read_counted_page(create_before_query(1500)).await;
    node.read_counted_page(create_before_query(2900)).await;
    node.import_ids((2011..2200).filter(|id| id % 10 != 0)).await;
    assert_eq!(node.read_counted_page(create_before_query(1500)).await, (expected, 0));

    // The split has moved the newest 100 messages, from 2180 up, to a new bucket.
    let (source_page, _) = node.read_counted_page(create_before_query(2100)).await;
    node.read_counted_page(create_before_query(2900)).await;
    node.edit_content(2890, "edited").await;
    assert_eq!(node.read_counted_page(create_before_query(2900)).await.0.messages[0].content, "edited");
    assert_eq!(node.read_counted_page(create_before_query(2100)).await, (source_page, 0));
}

#[tokio::test]
async fn change_is_visible_after_its_message_enters_or_leaves_the_tail() {
    let node = SingleNode::start_with_five_buckets().await;
    let read_content = async || node.read_counted_page(create_before_query(4800)).await.0.messages.remove(0).content;
    assert_eq!(read_content().await, "x");
    node.delete_ids((4900..=5000).step_by(10)).await;
    node.edit_content(4790, "in the tail").await;
    assert_eq!(read_content().await, "in the tail");
    node.import_ids(6000..6030).await;
    node.edit_content(4790, "below the tail").await;
    assert_eq!(read_content().await, "below the tail");
}

#[tokio::test]
async fn listing_1000_cold_channels_reads_only_the_newest_message_of_each() {
    let node = SingleNode::start(create_config()).await;
    let create_line = |index: u64| {
        let (id, channel_id) = ((index % 5 + 1).to_string(), (index / 5).to_string());
        json!({"type": "message", "id": id, "channel_id": channel_id, "author_id": "bob", "content": "x"}).to_string()
    };
    node.service.import(Vec::from_iter((0..5000).map(create_line)).join("\n").as_bytes()).await.unwrap();
    let node = node.restart(Config { timeout: Duration::from_secs(60), ..create_config() }).await;
    let list_channels = async || {
        let row_count = node.read_row_count();
        let query = ListQuery { limit: Some(1000), cursor: None };
        let list: ChannelList = parse_json(&node.service.list_channels(query).await.unwrap());
        assert_eq!(list.channels.len(), 1000);
        assert!(list.channels.iter().all(|channel| channel.last_message_id == Some(MessageId(5))));
        node.read_row_count() - row_count
    };
    // Besides the scan of the table: the row of each channel, of its one bucket and of its newest message.
    assert_eq!(list_channels().await, 1000 + 3 * 1000);
    assert_eq!(list_channels().await, 1000);
}

#[tokio::test]
async fn concurrent_readers_share_one_header_load_and_a_page_then_costs_one_read() {
    let node = SingleNode::start_with_five_buckets().await.restart(create_config()).await;
    let (read_count, row_count) = (node.read_count(), node.read_row_count());
    for channel in join_all((0..1000).map(|_| node.service.get_channel(parse_str("c")))).await {
        assert_eq!(channel.unwrap().last_message_id, Some(MessageId(5000)));
    }
    node.service.list_pins(parse_str("c"), ListQuery::default()).await.unwrap();
    assert_eq!((node.read_count() - read_count, node.read_row_count() - row_count), (3, 1 + 5 + 1));
    let (page, read_count) = node.read_counted_page(PageQuery { limit: Some(10), ..PageQuery::default() }).await;
    assert_eq!((list_ids(&page)[0], read_count), (5000, 1));
}

#[tokio::test]
async fn header_load_finds_uncounted_messages_and_is_replaced_by_a_write() {
    let mut node = SingleNode::start(create_config()).await;
    let get_last_id = async |node: &SingleNode| node.service.get_channel(parse_str("c")).await.unwrap().last_message_id;
    let mut ids = Vec::new();
    // The bucket's row counts only the first of these.
    for _ in 0..5 {
        node = node.restart(create_config()).await;
        assert_eq!(get_last_id(&node).await, ids.last().copied());
        ids.push(send_message(&node.service, "c", "hi").await.unwrap().id);
        assert_eq!(get_last_id(&node).await, ids.last().copied());
    }
    // The bucket is removed with its last message, so a wrong count would lose the others.
    while let Some(id) = ids.pop() {
        node = node.restart(create_config()).await;
        assert_eq!(get_last_id(&node).await, Some(id));
        node.delete_ids([id.0]).await;
        assert_eq!(get_last_id(&node).await, ids.last().copied());
    }
}

#[tokio::test]
async fn ack_and_inbox_without_unread_messages_read_only_the_newest_message() {
    let node = SingleNode::start_with_five_buckets().await;
    node.add_members("c", ["ada", "cy"]).await;
    let message = send_message(&node.service, "c", "newest").await.unwrap();
    let node = node.restart(create_config()).await;
    let get_read_state = async |user_id| {
        let query = ReadStateQuery { with_last_message: true, ..ReadStateQuery::default() };
        let json = node.service.list_read_states(parse_str(user_id), query).await.unwrap();
        parse_json::<ReadStateList>(&json).read_states.remove(0)
    };
    let row_count = node.read_row_count();
    node.service.ack(parse_str("cy"), parse_str("c"), Ack { message_id: Some(MessageId::MAX) }).await.unwrap();
    let state = get_read_state("cy").await;
    assert_eq!((state.last_read_id, state.unread_count, state.last_message), (message.id, 0, Some(message)));
    // The rows of the channel, of its six buckets, of its newest message and of the membership.
    assert_eq!(node.read_row_count() - row_count, 1 + 6 + 1 + 1);
    assert_eq!(get_read_state("ada").await.unread_count, 100);
}
