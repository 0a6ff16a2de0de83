//! The event stream.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Api, Node, Store, build_serve_command, collect_field, generate_name, on_both_stores};

on_both_stores! {
    channel_change_emits_one_event_and_repeat_emits_none,
    member_change_emits_one_event_and_repeat_emits_none,
    concurrent_sends_emit_events_in_channel_order,
    filters_events_by_type_and_channel,
    stream_resumes_without_gaps,
    unknown_last_event_id_emits_reset,
    import_emits_reset_for_channel,
}

async fn channel_change_emits_one_event_and_repeat_emits_none(api: Api) {
    let channel = api.new_channel();
    let mut events = api.open_events(&format!("channel_id={}", channel.id)).await;
    let send = json!({"author_id": "ada", "content": "two\n\nlines", "nonce": "n"});
    let message = channel.try_send_message(&send).await.expect_status(201);
    channel.try_send_message(&send).await.expect_status(200);
    assert_eq!(events.expect_event("message.created").await, message);
    let id = message["id"].as_str().unwrap();

    let request_twice = async |method: &str, path: String, body: &'static str| {
        for _ in 0..2 {
            let response = api.request(method.parse().unwrap(), &path).body(body).send().await.unwrap();
            assert!(response.status().is_success(), "{method} {path}");
        }
    };
    request_twice("PATCH", channel.get_message_path(id), r#"{"content": "edited"}"#).await;
    assert_eq!(events.expect_event("message.updated").await["content"], "edited");
    request_twice("PUT", channel.get_path(&format!("/pins/{id}")), "").await;
    assert_eq!(events.expect_event("message.updated").await["pinned"], true);
    for (method, name, count) in [("PUT", "reaction.added", 1), ("DELETE", "reaction.removed", 0)] {
        request_twice(method, channel.get_reaction_path(id, "👍", "bob"), "").await;
        let change =
            json!({"channel_id": channel.id, "message_id": id, "emoji": "👍", "user_id": "bob", "count": count});
        assert_eq!(events.expect_event(name).await, change);
    }
    request_twice("DELETE", channel.get_message_path(id), "").await;
    assert_eq!(events.expect_event("message.deleted").await, json!({"channel_id": channel.id, "ids": [id]}));
    request_twice("PATCH", channel.get_path(""), r#"{"metadata": {"a": 1}}"#).await;
    assert_eq!(events.expect_event("channel.updated").await, json!({"channel_id": channel.id, "metadata": {"a": 1}}));
    request_twice("DELETE", channel.get_path(""), "").await;
    assert_eq!(events.expect_event("channel.deleted").await["channel_id"], channel.id);
    channel.send_text("the end").await;
    events.expect_event("message.created").await;
}

async fn member_change_emits_one_event_and_repeat_emits_none(api: Api) {
    let channel = api.new_channel();
    let first = channel.send_text("a").await;
    let second = channel.send_text("b").await;
    let mut events = api.open_events(&format!("channel_id={}", channel.id)).await;
    let user = generate_name("user");
    let change = |read: &str| json!({"channel_id": channel.id, "user_id": user, "last_read_id": read});
    for _ in 0..2 {
        api.post(&channel.get_path("/members"), json!({"user_ids": [user], "last_read_id": "0"}))
            .await
            .expect_status(204);
    }
    assert_eq!(events.expect_event("member.joined").await, change("0"));
    for id in [&second, &second, &first] {
        api.post(&channel.get_member_path(&user, "ack"), json!({"message_id": id})).await.expect_status(204);
    }
    assert_eq!(events.expect_event("read_state.updated").await, change(&second));
    for _ in 0..2 {
        api.delete(&channel.get_path(&format!("/members/{user}"))).await.expect_status(204);
    }
    assert_eq!(events.expect_event("member.left").await, change(&second));
    channel.send_text("the end").await;
    events.expect_event("message.created").await;
}

async fn concurrent_sends_emit_events_in_channel_order(api: Api) {
    let channel = api.new_channel();
    let mut events = api.open_events(&format!("channel_id={}", channel.id)).await;
    join_all((0..60).map(|_| channel.send_text("hi"))).await;
    for id in collect_field(&channel.get_history().await, "id") {
        assert_eq!(events.expect_event("message.created").await["id"], id);
    }
}

async fn filters_events_by_type_and_channel(api: Api) {
    let [one, other, unwatched] = [(); 3].map(|()| api.new_channel());
    let query = format!("type=message.deleted&channel_id={}&type=channel.updated&channel_id={}", one.id, other.id);
    let mut events = api.open_events(&query).await;
    for channel in [&unwatched, &one] {
        api.delete(&channel.get_message_path(&channel.send_text("hi").await)).await.expect_status(204);
    }
    assert_eq!(events.expect_event("message.deleted").await["channel_id"], one.id);
    api.patch(&other.get_path(""), json!({"metadata": {"a": 1}})).await.expect_status(200);
    assert_eq!(events.expect_event("channel.updated").await["channel_id"], other.id);
    api.get("/v1/events?type=message.made").await.expect_problem(400, "`type`");
}

async fn stream_resumes_without_gaps(api: Api) {
    let channel = api.new_channel();
    let query = format!("channel_id={}", channel.id);
    let mut events = api.open_events(&query).await;
    channel.send_text("seen").await;
    events.expect_event("message.created").await;
    let resuming = api.with_header("last-event-id", &events.last_id);
    drop(events);
    channel.send_text("missed").await;
    let mut events = resuming.open_events(&query).await;
    channel.send_text("live").await;
    for content in ["missed", "live"] {
        assert_eq!(events.expect_event("message.created").await["content"], content);
    }
}

async fn unknown_last_event_id_emits_reset(api: Api) {
    let channel = api.new_channel();
    let query = format!("channel_id={}&type=message.created", channel.id);
    let mut events = api.with_header("last-event-id", "from another process").open_events(&query).await;
    events.expect_event("reset").await;
    channel.send_text("live").await;
    events.expect_event("message.created").await;
}

async fn import_emits_reset_for_channel(api: Api) {
    let channel = api.new_channel();
    channel.send_text("hi").await;
    let mut events = api.open_events(&format!("channel_id={}", channel.id)).await;
    channel.import_messages(1..3).await;
    assert_eq!(events.expect_event("reset").await["channel_id"], channel.id);
}

#[tokio::test]
async fn resuming_after_crash_emits_reset() {
    let store = Store::new_directory();
    let mut node = Node::start(&mut build_serve_command(&store));
    let mut events = node.api().open_events("").await;
    let channel = node.api().new_channel();
    channel.send_text("seen").await;
    events.expect_event("message.created").await;
    channel.send_text("missed").await;
    node.kill();
    let node = Node::start(&mut build_serve_command(&store));
    node.api().with_header("last-event-id", &events.last_id).open_events("").await.expect_event("reset").await;
}

#[tokio::test]
async fn slow_subscriber_is_reset_and_blocks_no_writer() {
    let store = Store::new_directory();
    let node = Node::start(build_serve_command(&store).args(["--memory", "64MiB", "--timeout", "30s"]));
    let mut events = node.api().open_events("").await;
    let channel = node.api().new_channel();
    // Each pin and unpin is an event of the whole message, and together they are more than the sockets can hold.
    let pin = channel.get_path(&format!("/pins/{}", channel.send_text(&"x".repeat(128 << 10)).await));
    for _ in 0..80 {
        channel.api.put(&pin).await.expect_status(204);
        channel.api.delete(&pin).await.expect_status(204);
    }
    while events.next().await.unwrap().0 != "reset" {}
}
