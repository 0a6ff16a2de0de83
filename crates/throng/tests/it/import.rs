//! `throng import`. The formats themselves are tested in `throng-import`.

use std::process::Stdio;

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::{Value, json};
use throng_client::{ApiError, ListQuery, Problem, ReadStateQuery};
use tokio::io::AsyncWriteExt;

use crate::harness::{
    CommandOutput, Node, Server, Store, TempDirectory, build_serve_command, start_mock_server, wait_until,
};

/// Returns message records without ids, all with the same timestamp.
fn format_lines(numbers: std::ops::Range<usize>, padding: usize) -> String {
    let line = |number: usize| {
        let message = json!({"type": "message", "channel_id": "old", "author_id": "ada", "content": " ".repeat(padding),
                             "created_at": "2012-03-01T10:00:00Z", "external_id": number.to_string()});
        format!("{message}\n")
    };
    numbers.map(line).collect()
}

async fn get_external_ids(server: &Server) -> Vec<usize> {
    server
        .get_history("old")
        .await
        .iter()
        .map(|message| message.external_id.as_ref().unwrap().parse().unwrap())
        .collect()
}

#[tokio::test]
async fn skips_and_reports_messages_of_erased_user() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    let user = "ada".parse().unwrap();
    server.client.erase_user(&user).await.unwrap();
    let is_done = async || server.client.erasure(&user).await.unwrap().status == throng_client::ErasureStatus::Done;
    wait_until("the user is erased", is_done).await;
    directory.write("old.jsonl", format_lines(0..3, 0));
    let output = directory.run(&server.node.url, "import old.jsonl").await;
    output.expect_success("0 were there already").expect_success("users were erased: 3 messages, 0 mentions");
    assert!(server.get_history("old").await.is_empty());
}

#[tokio::test]
async fn overlapping_slack_exports_merge_and_are_marked_read() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    let first = json!({"ts": "1380000000.000001", "user": "U2", "text": "<!channel>", "pinned_to": ["C1"],
                       "reactions": [{"name": "tada", "count": 9, "users": ["U1"]}]});
    let response = json!({"ts": "1500000000.000001", "user": "U2", "text": "<@U1>", "thread_ts": "1380000000.000001"});
    for (export, day) in [("a", json!([first])), ("b", json!([response, first]))] {
        directory.write(&format!("{export}/channels.json"), json!([{"id": "C1", "name": "общий", "members": ["U1"]}]));
        directory.write(&format!("{export}/общий/2017-07-14.json"), day);
    }
    directory
        .run(&server.node.url, "import a b")
        .await
        .expect_success("Loaded 2 messages")
        .expect_success("1 was there already");
    directory
        .run(&server.node.url, "import b")
        .await
        .expect_success("Loaded 0 messages")
        .expect_success("2 were there already");

    let [first, response] = &server.get_history("C1").await[..] else { panic!("expected two messages") };
    assert_eq!((first.reactions[0].count, response.reply_to), (9, Some(first.id)));
    let pins = server.client.pins(&first.channel_id, &ListQuery::default()).await.unwrap();
    assert_eq!(pins.messages, std::slice::from_ref(first));
    let states = server.client.read_states(&"U1".parse().unwrap(), &ReadStateQuery::default()).await.unwrap();
    assert_eq!((states.read_states[0].last_read_id, states.read_states[0].unread_count), (response.id, 0));
}

#[tokio::test]
async fn descending_discord_file_with_duplicates_is_stored_in_order() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    let message = |id: u64| json!({"id": id.to_string(), "content": "hi", "author": {"id": "30"}});
    let messages: Value = (1..=12_000).rev().chain([7]).map(message).collect();
    directory.write("chat.json", json!({"channel": {"id": "20"}, "messages": messages}));
    directory
        .run(&server.node.url, "import chat.json")
        .await
        .expect_success("Loaded 12,000 messages")
        .expect_success("1 was there");
    assert!(server.get_history("20").await.iter().map(|message| message.id.0).eq(1..=12_000));
}

#[tokio::test]
async fn interrupted_import_resumes_and_keeps_order_of_equal_timestamps() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    let mut import = directory.build_command(&server.node.url, "import -").stdin(Stdio::piped()).spawn().unwrap();
    let mut input = import.stdin.take().unwrap();
    input.write_all(format_lines(0..60, 100_000).as_bytes()).await.unwrap();
    wait_until("the first body is stored", async || !get_external_ids(&server).await.is_empty()).await;
    CommandOutput::interrupt(import).await.expect_failure("interrupted").expect_failure("Loaded");

    directory.write("all.jsonl", format_lines(0..100, 100_000));
    directory.run(&server.node.url, "import all.jsonl").await.expect_success("Loaded");
    assert_eq!(get_external_ids(&server).await, Vec::from_iter(0..100));
}

#[tokio::test]
async fn skipped_records_are_reported_by_location_and_fail_command() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    let start = json!({"type": "export", "started_at": "2020-01-01T00:00:00Z"});
    let orphan = json!({"type": "reactions", "channel_id": "old", "message_id": "5", "emoji": "x", "user_ids": ["a"]});
    directory.write(
        "a.jsonl",
        format!("{start}\n\n{}{{\"type\": \"message\"}}\n{orphan}\n{}", format_lines(0..1, 0), format_lines(1..2, 0)),
    );
    let output = directory.run(&server.node.url, "import a.jsonl").await;
    output.expect_failure("Loaded 2 messages").expect_failure("a.jsonl, line 4: missing field `channel_id`");
    output
        .expect_failure("records that the server did not store: 1\n  a.jsonl")
        .expect_failure("a.jsonl, line 6: the export is truncated");
    assert_eq!(get_external_ids(&server).await, [0, 1]);
}

#[tokio::test]
async fn accepts_future_ids_only_inside_export() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    // In 2080.
    let ids = (0..100_u64).map(|index| 8_620_000_000_000_000_000 + index);
    let format_message = |channel_id: &str, id: u64| {
        let message = json!({"type": "message", "channel_id": channel_id, "author_id": "ada", "id": id.to_string(),
                             "content": " ".repeat(50_000)});
        format!("{message}\n")
    };
    let start = json!({"type": "export", "started_at": "2020-01-01T00:00:00Z"});
    let messages: String = ids.clone().map(|id| format_message("restored", id)).collect();
    directory.write("export.jsonl", format!("{start}\n{messages}{}\n", json!({"type": "end", "records": 100})));
    directory.write("truncated.jsonl", start);
    directory.write("mistyped.jsonl", format_message("old", ids.clone().next().unwrap()) + &format_lines(0..1, 0));

    let output = directory.run(&server.node.url, "import export.jsonl truncated.jsonl mistyped.jsonl").await;
    output.expect_failure("Loaded 101 messages").expect_failure("mistyped.jsonl, line 1: `id` is in the future");
    assert!(server.get_history("restored").await.iter().map(|message| message.id.0).eq(ids));
    assert_eq!(get_external_ids(&server).await, [0]);
    directory.run(&server.node.url, "import export.jsonl").await.expect_success("100 were there already");
}

#[tokio::test]
async fn rejected_line_is_reported_by_source_location() {
    let problem = Problem::from(ApiError::invalid("`created_at` is in the future").at("line 4"));
    let url =
        start_mock_server(Router::new().route("/v1/import", post((StatusCode::BAD_REQUEST, Json(problem))))).await;
    let directory = TempDirectory::new();
    directory.write("a.jsonl", format_lines(0..2, 0));
    directory.write("b.jsonl", format!("\n\n\n{}", format_lines(2..5, 0)));
    directory
        .run(&url, "import a.jsonl b.jsonl")
        .await
        .expect_failure("b.jsonl, line 5: `created_at` is in the future");
}

#[tokio::test]
async fn reads_key_from_environment_and_checks_paths_first() {
    let store = Store::new_directory();
    let directory = TempDirectory::new();
    let key = "a-key-that-is-long-enough-to-be-taken";
    let node = Node::start(build_serve_command(&store).env("THRONG_API_KEY", key));
    directory.write("a.jsonl", format_lines(0..1, 0));
    directory.run(&node.url, "import a.jsonl").await.expect_failure("key");
    let with_key = async |arguments| {
        CommandOutput(directory.build_command(&node.url, arguments).env("THRONG_API_KEY", key).output().await.unwrap())
    };
    with_key("import a.jsonl typo.jsonl").await.expect_failure("cannot read typo.jsonl");
    with_key("import a.jsonl").await.expect_success("Loaded 1 message in");
}

#[tokio::test]
async fn imports_documented_example() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    let documentation = include_str!("../../../../docs/importing.md");
    directory.write("a.jsonl", documentation.split("```json").nth(1).unwrap().split("```").next().unwrap());
    directory.run(&server.node.url, "import a.jsonl").await.expect_success("Loaded 2 messages");
}
