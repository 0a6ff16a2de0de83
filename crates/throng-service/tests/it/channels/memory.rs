//! Requests at their limits fit in the smallest memory limit, and what they hold is charged to it.

use futures_util::future::join_all;
use serde_json::{Value, json};
use throng_model::{
    Code, ListQuery, MessageId, ReadStateList, ReadStateQuery, SendMessage,
    limits::{BODY_BYTES, CONTENT_BYTES, METADATA_BYTES},
};
use throng_service::SCHEMA;

use super::{TestNode, create_message_record, list_message_ids};
use crate::harness::{parse_json, parse_str, send_message};
use crate::writes::ChannelWrites;

/// More than fit in the limit at once.
const LARGE_MESSAGE_COUNT: u64 = 130;

fn create_large_record(channel_id: &str, id: u64) -> Value {
    let mut record = create_message_record(channel_id, id, "bob");
    record["content"] = "x".repeat(CONTENT_BYTES).into();
    record["metadata"] = json!({"text": "x".repeat(METADATA_BYTES - 16)});
    record["pinned"] = true.into();
    record
}

impl TestNode {
    /// Imports as many of `records` as fit in one body, and returns their number.
    async fn import_full_body(&self, records: impl Iterator<Item = Value>) -> usize {
        let mut body = String::new();
        for line in records.map(|record| format!("{record}\n")) {
            if body.len() + line.len() > BODY_BYTES {
                break;
            }
            body += &line;
        }
        let _body_reservation = self.service.memory().requests.reserve(body.len()).unwrap();
        self.service.import(body.as_bytes()).await.unwrap();
        body.lines().count()
    }

    async fn import_large_messages(&self, message_count: u64) {
        let mut next_id = 1;
        while next_id <= message_count {
            next_id +=
                self.import_full_body((next_id..=message_count).map(|id| create_large_record("c", id))).await as u64;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn operations_on_many_large_messages_succeed() {
    let node = TestNode::start().await;
    node.import_large_messages(LARGE_MESSAGE_COUNT).await;
    let expected_ids = Vec::from_iter((1..=LARGE_MESSAGE_COUNT).rev());
    let ids = Vec::from_iter(expected_ids.iter().copied().map(MessageId));

    let create_reaction = |id: &MessageId| json!({"type": "reactions", "channel_id": "c", "message_id": id, "emoji": "👍", "user_ids": ["ada"]});
    assert!(node.import(ids.iter().map(create_reaction)).await.skipped.is_empty());
    let react = |&id: &MessageId| node.service.set_reaction(parse_str("c"), id, parse_str("👍"), parse_str("cy"), true);
    join_all(ids.iter().map(react)).await.into_iter().for_each(Result::unwrap);
    assert_eq!(node.count_rows("reactors").await, 2 * ids.len());

    assert_eq!(
        list_message_ids(async |query| node.service.list_pins(parse_str("c"), query).await).await.concat(),
        expected_ids
    );
    let authored = list_message_ids(async |query| node.service.list_user_messages(parse_str("bob"), query).await).await;
    assert_eq!(authored.concat(), expected_ids);

    node.service.delete_messages(parse_str("c"), ids).await.unwrap();
    assert_eq!(node.count_rows("messages").await, 0);
}

#[tokio::test(start_paused = true)]
async fn full_import_into_many_channels_succeeds() {
    let node = TestNode::start().await;
    let create_records = || (1..).map(|id| create_large_record(&id.to_string(), 1));
    let message_count = node.import_full_body(create_records()).await;
    node.import_full_body(create_records()).await;
    assert_eq!(node.count_rows("messages").await, message_count);
}

#[tokio::test(start_paused = true)]
async fn full_import_whose_parsed_form_exceeds_limit_succeeds() {
    let node = TestNode::start().await;
    // A mention of the author is 4 bytes of text and 24 bytes parsed, and stores no index row.
    let mut record = create_message_record("c", 1, "a");
    record["mentions"] = vec!["a"; 1000].into();
    node.import_full_body(std::iter::repeat(record)).await;
    assert_eq!(node.count_rows("messages").await, 1);
}

#[tokio::test(start_paused = true)]
async fn unsent_responses_are_charged_until_they_are_dropped() {
    let node = TestNode::start().await;
    node.import_large_messages(10).await;
    let service = &node.service;
    let content = "x".repeat(100_000);
    let call = async |operation| match operation {
        "pins" => service.list_pins(parse_str("c"), ListQuery::default()).await,
        "user_messages" => service.list_user_messages(parse_str("bob"), ListQuery::default()).await,
        "edit" => {
            service
                .edit_message(parse_str("c"), MessageId(10), serde_json::from_str(r#"{"mentions":[]}"#).unwrap())
                .await
        }
        _ => service
            .send_message(parse_str("d"), SendMessage::new(parse_str("ada"), &content))
            .await
            .map(|sent| sent.message),
    };
    for operation in ["pins", "user_messages", "edit", "send"] {
        let mut responses = Vec::new();
        while let Ok(response) = call(operation).await.inspect_err(|error| assert_eq!(error.code, Code::Overloaded)) {
            responses.push(response);
            let bytes: usize = responses.iter().map(|response| response.0.len()).sum();
            assert!(bytes <= service.memory().responses.used_bytes(), "{operation}: {bytes} bytes are held");
        }
        if operation == "send" {
            assert_eq!(node.count_rows("messages").await, 10 + responses.len(), "a rejected send was stored");
        }
        responses.clear();
        call(operation).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn repeats_of_nonce_share_one_response() {
    let node = TestNode::start().await;
    let send = |content: &str| {
        node.service.send_message(
            parse_str("c"),
            SendMessage { nonce: Some(parse_str("1")), ..SendMessage::new(parse_str("ada"), content) },
        )
    };
    let expected = send(&"x".repeat(CONTENT_BYTES)).await.unwrap().message;
    let repeats = join_all((0..900).map(|_| send(""))).await;
    assert!(node.service.memory().responses.used_bytes() < 10 * CONTENT_BYTES);
    assert!(repeats.into_iter().all(|sent| sent.unwrap().message == expected));
}

#[tokio::test(start_paused = true)]
async fn batch_in_flight_is_charged_for_its_copies() {
    let node = TestNode::start().await;
    node.import_large_messages(1).await;
    let faults = node.store.select_partitions(&SCHEMA, |_, _| true);
    faults.before_write.hold();
    let queued = &node.service.memory().queued;
    send_message(&node.service, "d", &"x".repeat(CONTENT_BYTES)).await.unwrap_err();
    assert!(queued.used_bytes() > 3 * CONTENT_BYTES);

    let send_bytes = queued.used_bytes();
    node.service.set_reaction(parse_str("c"), MessageId(1), parse_str("👍"), parse_str("ada"), true).await.unwrap_err();
    assert!(queued.used_bytes() - send_bytes > 3 * CONTENT_BYTES);
}

#[tokio::test(start_paused = true)]
async fn inbox_of_small_and_then_large_messages_succeeds() {
    let node = TestNode::start().await;
    let content = "x".repeat(CONTENT_BYTES);
    for index in 1000..1250 {
        send_message(&node.service, &index.to_string(), if index < 1080 { "x" } else { &content }).await.unwrap();
    }
    node.import((1000..1250).map(|index| json!({"type": "member", "channel_id": index.to_string(), "user_id": "cy"})))
        .await;
    let query = ReadStateQuery { with_last_message: true, limit: Some(1000), ..ReadStateQuery::default() };
    let list: ReadStateList = parse_json(&node.service.list_read_states(parse_str("cy"), query).await.unwrap());
    assert!(list.read_states.len() > 80 && list.next_cursor.is_some());
}
