//! Cursors and badges.

use serde_json::{Value, json};

use crate::harness::{Api, Channel, collect_field, generate_name, on_both_stores};

on_both_stores! {
    badge_counts_messages_and_mentions_by_other_authors,
    delete_and_edit_update_badge,
    partial_ack_leaves_exact_unread_count,
    counts_mention_at_any_depth,
    ack_is_monotonic_and_clamped_to_head,
    empty_ack_clears_badge,
    mark_unread_moves_cursor_back,
    only_members_have_read_states,
    orders_read_states_by_activity,
}

async fn get_read_state(channel: &Channel, user: &str) -> Value {
    let mut states =
        channel.api.get(&format!("/v1/users/{user}/read-states")).await.expect_status(200)["read_states"].take();
    assert_eq!(collect_field(&states, "channel_id"), [&*channel.id]);
    states[0].take()
}

/// The unread count and the mention count.
async fn get_badge(channel: &Channel, user: &str) -> (u64, u64) {
    let state = get_read_state(channel, user).await;
    (state["unread_count"].as_u64().unwrap(), state["mention_count"].as_u64().unwrap())
}

async fn send_ack(channel: &Channel, user: &str, id: &str) {
    channel.api.post(&channel.get_member_path(user, "ack"), json!({"message_id": id})).await.expect_status(204);
}

async fn badge_counts_messages_and_mentions_by_other_authors(api: Api) {
    let channel = api.new_channel();
    let user = channel.add_new_member().await;
    let empty = json!({"channel_id": channel.id, "last_read_id": "0", "unread_count": 0, "mention_count": 0});
    assert_eq!(get_read_state(&channel, &user).await, empty);
    channel.send_text("plain").await;
    channel.send_message(json!({"author_id": "ada", "content": "", "mentions": ["someone else"]})).await;
    channel
        .send_message(json!({"author_id": "ada", "content": "", "mentions": [user, user], "mention_everyone": true}))
        .await;
    channel.send_message(json!({"author_id": "ada", "content": "", "mention_everyone": true})).await;
    let own = channel
        .send_message(json!({"author_id": user, "content": "", "mentions": [user], "mention_everyone": true}))
        .await;
    assert_eq!(get_badge(&channel, &user).await, (4, 2));
    assert_eq!(get_read_state(&channel, &user).await["last_message_id"], own);
}

async fn delete_and_edit_update_badge(api: Api) {
    let channel = api.new_channel();
    let user = channel.add_new_member().await;
    let path = channel
        .get_message_path(&channel.send_message(json!({"author_id": "ada", "content": "", "mentions": [user]})).await);
    assert_eq!(get_badge(&channel, &user).await, (1, 1));
    for (edit, mentions) in [(json!({"mentions": []}), 0), (json!({"mention_everyone": true}), 1)] {
        api.patch(&path, edit).await.expect_status(200);
        assert_eq!(get_badge(&channel, &user).await, (1, mentions));
    }
    api.delete(&path).await.expect_status(204);
    assert_eq!(get_badge(&channel, &user).await, (0, 0));
    assert_eq!(get_read_state(&channel, &user).await.get("last_message_id"), None);
}

async fn partial_ack_leaves_exact_unread_count(api: Api) {
    let channel = api.new_channel();
    let user = channel.add_new_member().await;
    let mention = |id| {
        let mut record = channel.build_record(id);
        record["mention_everyone"] = true.into();
        record
    };
    api.import((1..=150).map(mention)).await.expect_status(200);
    for (read, unread_count) in [("0", 100), ("49", 100), ("50", 100), ("51", 99), ("149", 1), ("150", 0)] {
        send_ack(&channel, &user, read).await;
        assert_eq!(get_badge(&channel, &user).await, (unread_count, unread_count), "read up to {read}");
    }
}

async fn counts_mention_at_any_depth(api: Api) {
    let channel = api.new_channel();
    let user = channel.add_new_member().await;
    let mut mention = channel.build_record(1);
    mention["mentions"] = json!([user]);
    api.import([mention]).await.expect_status(200);
    channel.import_messages(2..2_500).await;
    assert_eq!(get_badge(&channel, &user).await, (100, 1));
}

async fn ack_is_monotonic_and_clamped_to_head(api: Api) {
    let channel = api.new_channel();
    let user = channel.add_new_member().await;
    channel.import_messages(1..6).await;
    for id in ["4", "2"] {
        send_ack(&channel, &user, id).await;
        assert_eq!(get_read_state(&channel, &user).await["last_read_id"], "4");
    }
    send_ack(&channel, &user, &u64::MAX.to_string()).await;
    assert_eq!(get_badge(&channel, &user).await, (0, 0));
    channel.send_text("later").await;
    assert_eq!(get_badge(&channel, &user).await, (1, 0));
}

async fn empty_ack_clears_badge(api: Api) {
    let channel = api.new_channel();
    let user = channel.add_new_member().await;
    for body in ["{}", ""] {
        channel.send_message(json!({"author_id": "ada", "content": "", "mention_everyone": true})).await;
        api.delete(&channel.get_message_path(&channel.send_text("the newest, and deleted").await))
            .await
            .expect_status(204);
        assert_eq!(get_badge(&channel, &user).await, (1, 1));
        api.post(&channel.get_member_path(&user, "ack"), body).await.expect_status(204);
        assert_eq!(get_badge(&channel, &user).await, (0, 0));
    }
}

async fn mark_unread_moves_cursor_back(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(1..6).await;
    let user = channel.add_new_member().await;
    for (first_unread, count) in [("4", 2), ("1", 5)] {
        api.post(&channel.get_member_path(&user, "mark-unread"), json!({"message_id": first_unread}))
            .await
            .expect_status(204);
        assert_eq!(get_badge(&channel, &user).await, (count, 0));
    }
    send_ack(&channel, &user, "3").await;
    assert_eq!(get_badge(&channel, &user).await, (2, 0));
}

async fn only_members_have_read_states(api: Api) {
    let channel = api.new_channel();
    let member = channel.add_new_member().await;
    let former_member = channel.add_new_member().await;
    channel.import_messages(1..4).await;
    api.delete(&channel.get_path(&format!("/members/{former_member}"))).await.expect_status(204);
    for verb in ["ack", "mark-unread"] {
        assert_eq!(
            api.post(&channel.get_member_path(&former_member, verb), json!({"message_id": "2"}))
                .await
                .expect_problem(404, ""),
            "not_member"
        );
    }
    let acks =
        [&former_member, &member].map(|user| json!({"user_id": user, "channel_id": channel.id, "message_id": "2"}));
    api.post("/v1/acks", json!({"acks": acks})).await.expect_status(204);
    assert_eq!(get_badge(&channel, &member).await, (1, 0));
    assert_eq!(
        api.get(&format!("/v1/users/{former_member}/read-states")).await.expect_status(200),
        json!({"read_states": []})
    );
}

async fn orders_read_states_by_activity(api: Api) {
    let user = generate_name("user");
    let [a, b, c, silent] = ["a", "b", "c", "d"].map(|name| api.channel(&generate_name(name)));
    for (channel, newest) in [(&a, 2), (&b, 3), (&c, 1)] {
        channel.add_member(&user).await;
        channel.import_messages(1..newest + 1).await;
    }
    silent.add_member(&user).await;
    send_ack(&a, &user, "2").await;
    let list =
        async |query| api.list_all(&format!("/v1/users/{user}/read-states?limit=1&{query}"), "read_states").await;
    assert_eq!(collect_field(&list("").await, "channel_id"), [&*a.id, &b.id, &c.id, &silent.id]);
    assert_eq!(collect_field(&list("unread=true").await, "channel_id"), [&*b.id, &c.id]);
    let inbox = list("order=activity&with_last_message=true").await;
    assert_eq!(collect_field(&inbox, "channel_id"), [&*b.id, &a.id, &c.id, &silent.id]);
    assert_eq!(inbox[0]["last_message"], api.get(&b.get_message_path("3")).await.expect_status(200));
    assert_eq!(inbox[3].get("last_message"), None);
}
