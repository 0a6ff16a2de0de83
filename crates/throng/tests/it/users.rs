//! Listing and erasing a user's messages.

use serde_json::{Value, json};

use crate::harness::{Api, Node, Store, build_serve_command, collect_field, generate_name, on_both_stores, wait_until};

on_both_stores! {
    lists_user_messages_from_every_channel,
    erasure_deletes_messages_reactions_and_memberships,
}

async fn wait_until_erased(api: &Api, location: &str) {
    wait_until("the erasure is done", async || api.get(location).await.expect_status(200) == json!({"status": "done"}))
        .await;
}

async fn lists_user_messages_from_every_channel(api: Api) {
    let user = generate_name("user");
    let [one, other, deleted] = [(); 3].map(|()| api.new_channel());
    for (channel, content) in [(&one, "a"), (&other, "b"), (&one, "c"), (&deleted, "d")] {
        channel.send_message(json!({"author_id": user, "content": content})).await;
        channel.send_text("by someone else").await;
    }
    api.delete(&one.get_message_path(&one.send_message(json!({"author_id": user, "content": "e"})).await))
        .await
        .expect_status(204);
    api.delete(&deleted.get_path("")).await.expect_status(204);
    let mut contents =
        collect_field(&api.list_all(&format!("/v1/users/{user}/messages?limit=2"), "messages").await, "content");
    contents.sort();
    assert_eq!(contents, ["a", "b", "c"]);
}

async fn erasure_deletes_messages_reactions_and_memberships(api: Api) {
    let channel = api.new_channel();
    let user = channel.add_new_member().await;
    let kept = channel.send_text("kept").await;
    let own = channel.send_message(json!({"author_id": user, "content": "private"})).await;
    api.put(&channel.get_path(&format!("/pins/{own}"))).await.expect_status(204);
    for reactor in [&user, "bob"] {
        api.put(&channel.get_reaction_path(&kept, "x", reactor)).await.expect_status(204);
    }
    let location = format!("/v1/users/{user}/erasure");
    api.get(&location).await.expect_problem(404, "");

    let accepted = api.delete(&format!("/v1/users/{user}")).await;
    assert_eq!((accepted.expect_status(202), accepted.header("location")), (json!({"status": "running"}), &*location));
    wait_until_erased(&api, &location).await;
    assert_eq!(channel.get_contents("").await, ["kept"]);
    assert_eq!(
        api.get(&channel.get_message_path(&kept)).await.expect_status(200)["reactions"],
        json!([{"emoji": "x", "count": 1}])
    );
    assert_eq!(api.get(&format!("/v1/users/{user}/messages")).await.expect_status(200), json!({"messages": []}));
    assert_eq!(api.get(&format!("/v1/users/{user}/read-states")).await.expect_status(200), json!({"read_states": []}));
    let export = api.get(&format!("/v1/export?channel_id={}", channel.id)).await;
    assert!(export.expect_text().contains("kept") && !export.text().contains(&user), "{}", export.text());
}

#[tokio::test]
async fn erasure_resumes_after_crash() {
    let store = Store::new_directory();
    let mut node = Node::start(&mut build_serve_command(&store));
    let api = node.api();
    // An erasure commits each channel separately, so this many channels outlast both the kill and the restart.
    let channels: Vec<_> = (0..1_000).map(|_| api.new_channel()).collect();
    api.import(channels.iter().map(|channel| channel.build_record(1))).await.expect_status(200);
    channels[0].send_message(json!({"author_id": "bob", "content": "kept"})).await;
    api.delete("/v1/users/ada").await.expect_status(202);
    node.kill();

    let node = Node::start(&mut build_serve_command(&store));
    let api = node.api();
    let location = "/v1/users/ada/erasure";
    assert_eq!(
        api.get(location).await.expect_status(200),
        json!({"status": "running"}),
        "the job finished before the kill"
    );
    wait_until_erased(&api, location).await;
    let export = api.get("/v1/export").await;
    let records: Vec<Value> = export.expect_text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(records.last().unwrap()["type"], "end");
    let authors: Vec<_> = records.iter().filter_map(|record| record["author_id"].as_str()).collect();
    assert_eq!(authors, ["bob"]);
}
