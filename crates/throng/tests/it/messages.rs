//! Sending, editing and deleting one message.

use futures_util::future::join_all;
use serde_json::json;
use throng_model::{MessageId, Timestamp};

use crate::harness::{Api, collect_field, generate_name, on_both_stores};

on_both_stores! {
    minimal_message_has_five_fields_and_snowflake_id,
    every_field_round_trips,
    ids_accept_any_text_and_compare_bytewise,
    accepts_integer_as_user_id_but_not_message_id,
    concurrent_sends_get_strictly_increasing_ids,
    concurrent_sends_with_same_nonce_create_one_message,
    nonce_is_scoped_to_author_and_channel,
    nonce_of_deleted_message_returns_410,
    edit_replaces_only_given_fields,
    edit_with_stale_version_returns_conflict,
    concurrent_edit_does_not_restore_deleted_message,
    delete_is_idempotent,
}

async fn minimal_message_has_five_fields_and_snowflake_id(api: Api) {
    let channel = api.new_channel();
    let before = Timestamp::now();
    let message = channel.try_send_message(json!({"author_id": "ada", "content": ""})).await.expect_status(201);
    let id = message["id"].as_str().unwrap();
    let created_at = message["created_at"].as_str().unwrap();
    let expected =
        json!({"id": id, "channel_id": channel.id, "author_id": "ada", "content": "", "created_at": created_at});
    assert_eq!(message, expected);
    assert_eq!(created_at.len(), "2027-01-04T16:00:00.000Z".len());
    for time in [id.parse::<MessageId>().unwrap().time(), created_at.parse().unwrap()] {
        assert!((0..60_000).contains(&(time.as_millis() - before.as_millis())), "{time} after {before}");
    }
    assert_eq!(api.get(&channel.get_message_path(id)).await.expect_status(200), message);
    for missing in ["0", "1", "18446744073709551615"] {
        assert_eq!(api.get(&channel.get_message_path(missing)).await.expect_problem(404, ""), "not_found");
    }
}

async fn every_field_round_trips(api: Api) {
    let channel = api.new_channel();
    let content = " <b>\"é\" e\u{301}\0\r\n\u{2028}\\ 👨‍👩‍👧 ";
    let metadata = r#"{"z":18446744073709551615,"a":[-9223372036854775808,1.10,1e400,null,{"k":" "}]}"#;
    let fields = r#""reply_to":"7","mentions":["bob","cy"],"mention_everyone":true"#;
    let body = format!(r#"{{"author_id":"ada","content":{},{fields},"metadata":{metadata}}}"#, json!(content));
    let sent = channel.try_send_message(body).await;
    let message: throng_model::Message = serde_json::from_slice(&sent.body).unwrap();
    assert_eq!((message.content.as_str(), message.metadata.as_json()), (content, metadata));
    assert_eq!((message.reply_to, message.mentions.len(), message.mention_everyone), (Some(MessageId(7)), 2, true));
    assert_eq!(api.get(&channel.get_message_path(&message.id.to_string())).await.text(), sent.text());
    assert!(api.get(&channel.get_path("/messages")).await.text().contains(sent.text()));
}

async fn ids_accept_any_text_and_compare_bytewise(api: Api) {
    let base = generate_name("id");
    let ids = ["a", "A", "é", "e\u{301}", "team/общий", "ada@example.org", "a b", "a+b", "%41", "?#", "'\"", "/.."];
    for id in ids {
        api.channel(&format!("{base}{id}")).send_message(json!({"author_id": id, "content": id})).await;
    }
    for id in ids {
        let channel = api.channel(&format!("{base}{id}"));
        let messages = &channel.get_page("").await["messages"];
        assert_eq!(collect_field(messages, "author_id"), [id]);
        assert_eq!(collect_field(messages, "channel_id"), [channel.id]);
    }
    let plus_in_a_path = api.get(&format!("/v1/channels/{base}a+b/messages")).await.expect_status(200);
    assert_eq!(collect_field(&plus_in_a_path["messages"], "content"), ["a+b"]);
    for rejected in ["", ".", "..", "a\nb", "\u{7f}"] {
        api.new_channel()
            .try_send_message(json!({"author_id": rejected, "content": ""}))
            .await
            .expect_problem(400, "author_id");
    }
}

async fn accepts_integer_as_user_id_but_not_message_id(api: Api) {
    let channel = api.new_channel();
    let message = channel
        .try_send_message(json!({"author_id": u64::MAX, "content": "", "mentions": [42]}))
        .await
        .expect_status(201);
    assert_eq!((&message["author_id"], &message["mentions"]), (&json!("18446744073709551615"), &json!(["42"])));
    channel
        .try_send_message(json!({"author_id": "ada", "content": "", "reply_to": 7}))
        .await
        .expect_problem(400, "reply_to");
    api.get(&channel.get_message_path("18446744073709551616")).await.expect_problem(400, "`id`");
}

async fn concurrent_sends_get_strictly_increasing_ids(api: Api) {
    let channel = api.new_channel();
    let mut ids = join_all((0..120).map(|_| channel.send_text("now"))).await;
    ids.sort();
    ids.dedup();
    assert_eq!((ids.len(), &ids), (120, &collect_field(&channel.get_history().await, "id")));
    assert!(channel.send_text("later").await > ids[119]);
}

async fn concurrent_sends_with_same_nonce_create_one_message(api: Api) {
    let channel = api.new_channel();
    let responses =
        join_all((0..20).map(|_| channel.try_send_message(json!({"author_id": "a", "content": "x", "nonce": "n"}))))
            .await;
    let mut statuses: Vec<_> = responses.iter().map(|response| response.status).collect();
    statuses.sort();
    assert_eq!(statuses, [vec![200; 19], vec![201]].concat());
    assert!(responses.iter().all(|response| response.body == responses[0].body));
    let later =
        channel.try_send_message(json!({"author_id": "a", "content": "other", "nonce": "n"})).await.expect_status(200);
    assert_eq!(channel.get_history().await, json!([later]));
    assert_eq!(later["content"], "x");
}

async fn nonce_is_scoped_to_author_and_channel(api: Api) {
    let one = api.new_channel();
    let other = api.new_channel();
    for (channel, author) in [(&one, "ada"), (&one, "bob"), (&other, "ada")] {
        channel.try_send_message(json!({"author_id": author, "content": "", "nonce": "n"})).await.expect_status(201);
    }
}

async fn nonce_of_deleted_message_returns_410(api: Api) {
    let channel = api.new_channel();
    let message = json!({"author_id": "ada", "content": "", "nonce": "n"});
    api.delete(&channel.get_message_path(&channel.send_message(message.clone()).await)).await.expect_status(204);
    assert_eq!(channel.try_send_message(message).await.expect_problem(410, ""), "message_deleted");
    assert_eq!(channel.get_history().await, json!([]));
}

async fn edit_replaces_only_given_fields(api: Api) {
    let channel = api.new_channel();
    let id = channel
        .send_message(json!({"author_id": "ada", "content": "hi", "mentions": ["bob"], "metadata": {"a": 1}}))
        .await;
    let path = channel.get_message_path(&id);

    let unchanged = api.patch(&path, json!({"content": "hi", "mentions": ["bob"]})).await.expect_status(200);
    assert_eq!((unchanged.get("version"), unchanged.get("edited_at")), (None, None));
    let tagged = api.patch(&path, json!({"metadata": {"b": 2}, "mention_everyone": true})).await.expect_status(200);
    assert_eq!((&tagged["metadata"], &tagged["mentions"]), (&json!({"b": 2}), &json!(["bob"])));
    assert_eq!(
        (&tagged["version"], &tagged["mention_everyone"], tagged.get("edited_at")),
        (&json!(1), &json!(true), None)
    );
    let reworded = api.patch(&path, json!({"content": "hello", "mentions": []})).await.expect_status(200);
    assert_eq!(
        (&reworded["version"], &reworded["content"], reworded.get("mentions")),
        (&json!(2), &json!("hello"), None)
    );
    assert!(reworded["edited_at"].as_str().unwrap() >= reworded["created_at"].as_str().unwrap());
    assert_eq!(channel.get_history().await, json!([reworded]));
    api.patch(&channel.get_message_path("1"), json!({"content": "x"})).await.expect_problem(404, "");
}

async fn edit_with_stale_version_returns_conflict(api: Api) {
    let channel = api.new_channel();
    let path = channel.get_message_path(&channel.send_text("hi").await);
    let edits = join_all((0..8).map(|n| api.patch(&path, json!({"content": n.to_string(), "if_version": 0})))).await;
    let (succeeded, conflicts): (Vec<_>, Vec<_>) = edits.iter().partition(|response| response.status == 200);
    assert_eq!(succeeded.len(), 1);
    assert!(conflicts.iter().all(|response| response.expect_problem(409, "version") == "version_conflict"));
    assert_eq!(api.get(&path).await.expect_status(200), succeeded[0].expect_status(200));
}

async fn concurrent_edit_does_not_restore_deleted_message(api: Api) {
    let channel = api.new_channel();
    for _ in 0..10 {
        let path = channel.get_message_path(&channel.send_text("hi").await);
        let edit = || api.patch(&path, json!({"content": generate_name("text")}));
        let (first, deleted, second) = tokio::join!(edit(), api.delete(&path), edit());
        deleted.expect_status(204);
        assert!([first.status, second.status].iter().all(|status| [200, 404].contains(status)));
        api.get(&path).await.expect_problem(404, "");
    }
    assert_eq!(channel.get_history().await, json!([]));
}

async fn delete_is_idempotent(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(1..6).await;
    for _ in 0..2 {
        api.delete(&channel.get_message_path("5")).await.expect_status(204);
        api.post(&channel.get_path("/messages/bulk-delete"), json!({"ids": ["1", "3", "3", "0", "99"]}))
            .await
            .expect_status(204);
        assert_eq!(channel.get_contents("").await, ["4", "2"]);
    }
}
