//! `POST /v1/import` and `GET /v1/export`.

use serde_json::{Value, json};

use crate::harness::{Api, Channel, collect_field, generate_name, on_both_stores};

on_both_stores! {
    overlapping_imports_create_no_duplicates,
    import_keeps_existing_and_restores_deleted_messages,
    import_orders_old_and_equal_timestamps,
    invalid_line_is_reported_and_nothing_is_stored,
    import_accepts_bom_crlf_and_timestamp_variants,
    imported_reaction_count_may_exceed_listed_users,
    exported_channel_imports_identically,
}

fn build_dated_record(channel: &Channel, created_at: &str, name: &str) -> Value {
    json!({
        "type": "message", "channel_id": channel.id, "author_id": "ada", "content": name,
        "created_at": created_at, "external_id": name,
    })
}

async fn overlapping_imports_create_no_duplicates(api: Api) {
    let channel = api.new_channel();
    let rows = |names: &[&str]| {
        names.iter().map(|name| build_dated_record(&channel, "2020-01-01T00:00:00Z", name)).collect::<Vec<_>>()
    };
    let first = api.import(rows(&["a", "b"])).await.expect_status(200);
    assert_eq!(first["added"], 2);
    assert_eq!(api.import(rows(&["a", "b"])).await.expect_status(200), json!({"ids": first["ids"], "added": 0}));
    let overlapping = api.import(rows(&["b", "c", "c"])).await.expect_status(200);
    assert_eq!((&overlapping["ids"][0], &overlapping["added"]), (&first["ids"][1], &json!(1)));
    assert_eq!(collect_field(&channel.get_history().await, "external_id"), ["a", "b", "c"]);
}

async fn import_keeps_existing_and_restores_deleted_messages(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(1..3).await;
    api.patch(&channel.get_message_path("1"), json!({"content": "edited"})).await.expect_status(200);
    api.patch(&channel.get_path(""), json!({"metadata": {"name": "kept"}})).await.expect_status(200);
    api.delete(&channel.get_message_path("2")).await.expect_status(204);
    let renamed = json!({"type": "channel", "channel_id": channel.id, "metadata": {"name": "other"}});
    let imported = api.import([renamed, channel.build_record(1), channel.build_record(2)]).await.expect_status(200);
    assert_eq!(imported, json!({"ids": ["1", "2"], "added": 1}));
    assert_eq!(channel.get_contents("").await, ["2", "edited"]);
    assert_eq!(api.get(&channel.get_path("")).await.expect_status(200)["metadata"]["name"], "kept");
}

async fn import_orders_old_and_equal_timestamps(api: Api) {
    let channel = api.new_channel();
    channel.send_text("live").await;
    let rows = [
        ("2016-01-01T00:00:00Z", "2016"),
        ("2012-03-01T10:00:00Z", "z"),
        ("2012-03-01T10:00:00Z", "a"),
        ("2012-03-01T10:00:00Z", "m"),
        ("1969-07-20T20:17:00Z", "1969"),
    ];
    api.import(rows.map(|(date, name)| build_dated_record(&channel, date, name))).await.expect_status(200);
    let history = channel.get_history().await;
    assert_eq!(collect_field(&history, "content"), ["1969", "z", "a", "m", "2016", "live"]);
    assert_eq!(collect_field(&history, "created_at")[..2], ["1969-07-20T20:17:00.000Z", "2012-03-01T10:00:00.000Z"]);
}

async fn invalid_line_is_reported_and_nothing_is_stored(api: Api) {
    let channel = api.new_channel();
    let without_id = json!({"type": "message", "channel_id": channel.id, "author_id": "ada", "content": ""});
    let invalid_lines = [
        (build_dated_record(&channel, "2999-01-01T00:00:00Z", "a"), "created_at"),
        (build_dated_record(&channel, "01/02/2020", "a"), "created_at"),
        (without_id, "external_id"),
        (channel.build_record(0), "`id`"),
        (json!({"type": "thread"}), "thread"),
        (json!({"type": "channel", "channel_id": channel.id, "topic": ""}), "topic"),
    ];
    for (line, expected_text) in invalid_lines {
        let rejected = api.import([channel.build_record(1), channel.build_record(2), line]).await;
        rejected.expect_problem(400, "line 3");
        rejected.expect_problem(400, expected_text);
    }
    assert_eq!(channel.get_history().await, json!([]));
}

async fn import_accepts_bom_crlf_and_timestamp_variants(api: Api) {
    let channel = api.new_channel();
    let clean = api
        .import(["a", "б"].map(|name| build_dated_record(&channel, "2020-01-01T10:00:00Z", name)))
        .await
        .expect_status(200);
    let a = build_dated_record(&channel, "2020-01-01 11:00:00+01:00", "a");
    let b = build_dated_record(&channel, "2020-01-01t10:00:00.000z", "б");
    let saved = api.post("/v1/import", format!("\u{feff}{a}\r\n\r\n  \r\n{b}")).await.expect_status(200);
    assert_eq!(saved, json!({"ids": clean["ids"], "added": 0}));
}

async fn imported_reaction_count_may_exceed_listed_users(api: Api) {
    let channel = api.new_channel();
    let reactions = json!({
        "type": "reactions", "channel_id": channel.id, "message_id": "1", "emoji": "👍", "user_ids": ["bob"], "count": 3,
    });
    for _ in 0..2 {
        api.import([channel.build_record(1), reactions.clone()]).await.expect_status(200);
    }
    for user in ["bob", "cy"] {
        api.put(&channel.get_reaction_path("1", "👍", user)).await.expect_status(204);
    }
    assert_eq!(
        api.get(&channel.get_message_path("1")).await.expect_status(200)["reactions"],
        json!([{"emoji": "👍", "count": 4}])
    );
}

async fn exported_channel_imports_identically(api: Api) {
    let source = api.new_channel();
    let copy = api.new_channel();
    let user = generate_name("user");
    source.import_messages(1..250).await;
    let id = source.send_message(json!({"author_id": "a", "content": "\n", "mentions": ["b"], "reply_to": "1"})).await;
    api.patch(&source.get_message_path(&id), json!({"content": "edited", "metadata": {"n": u64::MAX}}))
        .await
        .expect_status(200);
    api.put(&source.get_reaction_path(&id, "👍", "bob")).await.expect_status(204);
    api.put(&source.get_path("/pins/7")).await.expect_status(204);
    api.patch(&source.get_path(""), json!({"metadata": {"name": "General"}})).await.expect_status(200);
    api.post(&source.get_path("/members"), json!({"user_ids": [user], "last_read_id": "9"})).await.expect_status(204);

    let export = api.get(&format!("/v1/export?channel_id={}", source.id)).await;
    assert_eq!(export.header("content-type"), "application/x-ndjson");
    let last: Value = serde_json::from_str(export.text().lines().last().unwrap()).unwrap();
    assert_eq!(last, json!({"type": "end", "records": export.text().lines().count() - 2}));
    assert_eq!(
        api.post("/v1/import", export.text().replace(&source.id, &copy.id)).await.expect_status(200)["added"],
        250
    );

    let reactors = format!("/messages/{id}/reactions/%F0%9F%91%8D");
    for part in ["", "/messages", "/messages?after=0", "/pins", "/members", &reactors] {
        let original = api.get(&source.get_path(part)).await.expect_text().replace(&source.id, &copy.id);
        assert_eq!(api.get(&copy.get_path(part)).await.expect_text(), original, "{part}");
    }
}
