//! `throng export`. That an export loses nothing is tested in `round_trip`.

use std::fs;

use axum::{Router, routing::get};
use throng_client::SendMessage;

use crate::harness::{CommandOutput, Server, Store, TempDirectory, start_mock_server, wait_until};

const START: &str = "{\"type\":\"export\",\"started_at\":\"2020-01-01T00:00:00Z\"}\n";

#[tokio::test]
async fn exports_selected_channels_with_compression_by_extension() {
    let server = Server::start(Store::new_directory());
    let directory = TempDirectory::new();
    for channel in ["a&b", "team/общий", "other"] {
        let message = SendMessage::new("ada".parse().unwrap(), format!("in {channel}"));
        server.client.send(&channel.parse().unwrap(), message).await.unwrap();
    }
    let url = &server.node.url;
    for (name, magic) in [("x.jsonl", &b"{"[..]), ("x.jsonl.GZ", b"\x1f\x8b"), ("x.zst", b"\x28\xb5\x2f\xfd")] {
        directory
            .run(url, &format!("export {name} --channel a&b --channel team/общий"))
            .await
            .expect_success("Exported");
        assert!(fs::read(directory.get_path(name)).unwrap().starts_with(magic));
        directory.run(url, &format!("import {name}")).await.expect_success("2 were there already");
    }
    directory.run(url, "export -").await.expect_success("in other");
    directory.run(url, "export y.jsonl --channel genral").await.expect_failure("there is no channel `genral`");
    directory.run(url, "export x.zip").await.expect_failure(".jsonl.gz");
    directory.run(url, "export missing/x.jsonl").await.expect_failure("cannot write missing/x.jsonl");
    assert_eq!(directory.list_names().len(), 3);
}

#[tokio::test]
async fn incomplete_export_leaves_existing_file_unchanged() {
    let directory = TempDirectory::new();
    directory.write("backup.jsonl", "yesterday");
    for (rest, expected_text) in
        [("", "truncated"), ("{\"type\":\"end\",\"records\":1}\n", "sent 1 records, and 0 arrived")]
    {
        let url = start_mock_server(Router::new().route("/v1/export", get(format!("{START}{rest}")))).await;
        directory.run(&url, "export backup.jsonl").await.expect_failure(expected_text);
    }

    let url = start_mock_server(Router::new().route("/v1/export", get(std::future::pending::<()>))).await;
    let export = directory.build_command(&url, "export backup.jsonl").spawn().unwrap();
    wait_until("the temporary file exists", async || directory.list_names().len() == 2).await;
    CommandOutput::interrupt(export).await.expect_failure("interrupted");

    assert_eq!(directory.list_names(), ["backup.jsonl"]);
    assert_eq!(fs::read_to_string(directory.get_path("backup.jsonl")).unwrap(), "yesterday");
}
