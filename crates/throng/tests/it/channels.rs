//! Channels and their members.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Api, collect_field, generate_name, on_both_stores, wait_until};

on_both_stores! {
    channel_has_metadata_and_last_message_id,
    lists_channel_from_first_write_until_deletion,
    deleted_channel_is_empty_when_reused,
    new_member_cursor_defaults_to_head,
    lists_frequently_read_channel_as_hot,
}

async fn channel_has_metadata_and_last_message_id(api: Api) {
    let channel = api.new_channel();
    let path = channel.get_path("");
    assert_eq!(api.get(&path).await.expect_status(200), json!({"channel_id": channel.id, "metadata": {}}));
    channel.import_messages(1..3).await;
    api.patch(&path, json!({"metadata": {"old": 1}})).await.expect_status(200);
    let updated = api.patch(&path, json!({"metadata": {"name": "General"}})).await.expect_status(200);
    assert_eq!(updated, json!({"channel_id": channel.id, "metadata": {"name": "General"}, "last_message_id": "2"}));
    api.delete(&channel.get_message_path("2")).await.expect_status(204);
    assert_eq!(api.get(&path).await.expect_status(200)["last_message_id"], "1");
}

async fn lists_channel_from_first_write_until_deletion(api: Api) {
    let [sent_to, named, deleted, only_read] = [(); 4].map(|()| api.new_channel());
    sent_to.send_text("hi").await;
    api.patch(&named.get_path(""), json!({"metadata": {"a": 1}})).await.expect_status(200);
    deleted.send_text("hi").await;
    api.delete(&deleted.get_path("")).await.expect_status(204);
    only_read.get_page("").await;
    let listed = collect_field(&api.list_all("/v1/channels?limit=40", "channels").await, "channel_id");
    let times =
        [sent_to, named, deleted, only_read].map(|channel| listed.iter().filter(|&id| *id == channel.id).count());
    assert_eq!(times, [1, 1, 0, 0]);
}

async fn deleted_channel_is_empty_when_reused(api: Api) {
    let channel = api.new_channel();
    let message = json!({"author_id": "ada", "content": "hi", "nonce": "n"});
    let member = channel.add_new_member().await;
    let old = channel.send_message(message.clone()).await;
    api.put(&channel.get_path(&format!("/pins/{old}"))).await.expect_status(204);
    api.patch(&channel.get_path(""), json!({"metadata": {"a": 1}})).await.expect_status(200);
    for _ in 0..2 {
        api.delete(&channel.get_path("")).await.expect_status(204);
    }
    assert_eq!(
        api.get(&channel.get_path("")).await.expect_status(200),
        json!({"channel_id": channel.id, "metadata": {}})
    );
    api.get(&channel.get_message_path(&old)).await.expect_problem(404, "");

    let new = channel.send_text("again").await;
    assert!(new > old);
    assert_eq!(channel.get_contents("").await, ["again"]);
    assert_eq!(api.get(&channel.get_path("/pins")).await.expect_status(200), json!({"messages": []}));
    assert_eq!(api.get(&channel.get_path("/members")).await.expect_status(200), json!({"members": []}));
    assert_eq!(
        api.get(&format!("/v1/users/{member}/read-states")).await.expect_status(200),
        json!({"read_states": []})
    );
    api.post(&channel.get_member_path(&member, "ack"), "{}").await.expect_problem(404, "");
}

async fn new_member_cursor_defaults_to_head(api: Api) {
    let channel = api.new_channel();
    let [a, b, c] = ["a", "b", "c"].map(generate_name);
    channel.import_messages(1..4).await;
    let path = channel.get_path("/members");
    channel.add_member(&a).await;
    api.post(&path, json!({"user_ids": [b, a], "last_read_id": "0"})).await.expect_status(204);
    api.post(&path, json!({"user_ids": [c], "last_read_id": "2"})).await.expect_status(204);
    channel.send_text("sending does not make a member").await;
    let members = async || api.list_all(&format!("{path}?limit=2"), "members").await;
    let member = |user, read| json!({"user_id": user, "last_read_id": read});
    assert_eq!(members().await, json!([member(&a, "3"), member(&b, "0"), member(&c, "2")]));
    for _ in 0..2 {
        api.delete(&format!("{path}/{b}")).await.expect_status(204);
    }
    assert_eq!(members().await, json!([member(&a, "3"), member(&c, "2")]));
}

async fn lists_frequently_read_channel_as_hot(api: Api) {
    let channel = api.new_channel();
    channel.send_text("hi").await;
    wait_until("the channel is hot", async || {
        join_all((0..50).map(|_| channel.get_page(""))).await;
        collect_field(&api.get("/v1/hot-channels").await.expect_status(200)["channels"], "channel_id")
            .contains(&channel.id)
    })
    .await;
}
