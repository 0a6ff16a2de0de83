//! API keys and their scopes, and the loopback and origin checks that apply without a key.

use std::fs;

use tempfile::NamedTempFile;

use crate::{
    harness::{
        Api, Node, Response, SHARED_EMBEDDED, Store, build_serve_command, build_throng_command, expect_startup_failure,
        generate_name, wait_until,
    },
    openapi::Operation,
};

/// These lists are maintained by hand, so that lowering a route's scope requires a change here too.
const PUBLIC_OPERATIONS: [&str; 3] = ["check_health", "check_readiness", "get_openapi"];
const ADMIN_OPERATIONS: [&str; 4] = ["import_history", "export_history", "erase_user", "get_erasure"];

fn create_keys_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
async fn every_route_requires_key_with_its_scope() {
    let store = Store::new_directory();
    let keys = create_keys_file("read key-r\nwrite key-w\nadmin key-a\n");
    let node =
        Node::start(build_serve_command(&store).env("THRONG_API_KEY", "key-e").arg("--keys-file").arg(keys.path()));
    let api = node.api();
    let clients: [(Api, usize); 9] = [
        (api.clone(), 0),
        (api.with_key("key-"), 0),
        (api.with_key("key-aa"), 0),
        (api.with_key("KEY-A"), 0),
        (api.with_header("authorization", "Basic key-a"), 0),
        (api.with_key("key-r"), 1),
        (api.with_header("authorization", "bearer key-w"), 2),
        (api.with_key("key-a"), 3),
        (api.with_key("key-e"), 3),
    ];
    for operation in Operation::list_all(&api).await {
        let name = operation.name.as_str();
        let reads = ["get_", "list_", "stream_"].iter().any(|verb| name.starts_with(verb));
        let required_level = match operation.declared["security"][0]["key"][0].as_str() {
            None if PUBLIC_OPERATIONS.contains(&name) => 0,
            Some("read") if reads && !ADMIN_OPERATIONS.contains(&name) => 1,
            Some("write") if !ADMIN_OPERATIONS.contains(&name) => 2,
            Some("admin") => 3,
            other => panic!("{name} declares the scope {other:?}"),
        };
        for (client, granted_level) in &clients {
            let status = operation.build_example_request(client, "").send().await.unwrap().status().as_u16();
            match granted_level {
                _ if *granted_level >= required_level => {
                    assert!(matches!(status, 200..300 | 400 | 404), "{name} returned {status} at level {granted_level}")
                }
                0 => assert_eq!(status, 401, "{name}"),
                _ => assert_eq!(status, 403, "{name} accepted level {granted_level}"),
            }
        }
    }
    let rejected = api.get("/v1/channels").await;
    assert_eq!(
        (rejected.expect_problem(401, "Authorization"), rejected.header("www-authenticate")),
        ("unauthorized".into(), "Bearer")
    );
    api.with_key("key-a").post("/internal/peer", "frame").await.expect_problem(401, "nodes");
    assert!(!node.log().contains("key-"), "{}", node.log());
}

#[test]
fn command_without_key_names_environment_variable() {
    let store = Store::new_directory();
    let directory = tempfile::tempdir().unwrap();
    let node = Node::start(build_serve_command(&store).env("THRONG_API_KEY", "secret"));
    fs::write(directory.path().join("in.jsonl"), r#"{"type": "channel", "channel_id": "a"}"#).unwrap();
    for arguments in [["import", "in.jsonl"], ["export", "out.jsonl"], ["move", "--abort"]] {
        let output = expect_startup_failure(
            build_throng_command().current_dir(&directory).args(arguments).args(["--server", &node.url]),
        );
        assert!(output.contains("THRONG_API_KEY"), "{output}");
    }
}

#[tokio::test]
async fn reloads_keys_without_restart() {
    let store = Store::new_directory();
    let keys = create_keys_file("\u{feff}# Ours\r\n\r\nREAD\tsecret-old  # the web servers\r\n");
    let node = Node::start(build_serve_command(&store).arg("--keys-file").arg(keys.path()));
    let api = node.api();
    let status = async |key| api.with_key(key).get("/v1/channels").await.status;
    assert_eq!((status("secret-old").await, status("secret-new").await), (200, 401));

    fs::write(&keys, "read secret-new\n").unwrap();
    wait_until("the new key works", async || status("secret-new").await == 200).await;
    assert_eq!(status("secret-old").await, 401);

    let broken = create_keys_file("read secret-new\nsecret-with-no-scope\n");
    fs::rename(&broken, &keys).unwrap();
    node.wait_for_log_line("line 2");
    assert_eq!(status("secret-new").await, 200);

    let commented_out = create_keys_file("read secret-new\n\nadmin #secret-old\n");
    fs::rename(&commented_out, &keys).unwrap();
    node.wait_for_log_line("line 3");
    assert_eq!(status("#secret-old").await, 401);

    fs::write(&keys, "").unwrap();
    wait_until("the last key is revoked", async || status("secret-new").await == 401).await;
    api.get("/v1/channels").await.expect_problem(401, "");
    assert!(!node.log().contains("secret-"), "{}", node.log());
}

#[tokio::test]
async fn rejects_cross_site_requests_without_key() {
    let api = SHARED_EMBEDDED.node.api();
    let cross_site_headers = [
        ("host", "evil.example", "`Host`"),
        ("host", "127.0.0.1.evil.example:7470", "`Host`"),
        ("host", "localhost.evil.example", "`Host`"),
        ("origin", "https://evil.example", "`Origin`"),
        ("origin", "http://localhost:3000", "`Origin`"),
        ("origin", "null", "`Origin`"),
        ("sec-fetch-site", "cross-site", "`Sec-Fetch-Site`"),
        ("sec-fetch-site", "same-site", "`Sec-Fetch-Site`"),
    ];
    for operation in
        Operation::list_all(&api).await.iter().filter(|operation| !PUBLIC_OPERATIONS.contains(&&*operation.name))
    {
        for (name, value, expected_text) in cross_site_headers {
            Response::fetch(operation.build_example_request(&api.with_header(name, value), ""))
                .await
                .expect_problem(403, expected_text);
        }
    }
    let same_origin_headers = [
        ("host", "LOCALHOST:1"),
        ("host", "[::1]"),
        ("origin", &SHARED_EMBEDDED.node.url),
        ("sec-fetch-site", "same-origin"),
    ];
    for (name, value) in same_origin_headers {
        api.with_header(name, value).new_channel().get_page("").await;
    }
    api.post("/internal/peer", "frame").await.expect_problem(401, "nodes");
    api.with_key("").post("/internal/peer", "frame").await.expect_problem(401, "nodes");
}

#[tokio::test]
async fn non_loopback_address_requires_key() {
    let store = Store::new_directory();
    assert!(
        expect_startup_failure(build_serve_command(&store).args(["--listen", "0.0.0.0:0"])).contains("THRONG_API_KEY")
    );
    assert!(
        expect_startup_failure(build_serve_command(&store).args(["--listen", "0.0.0.0:0"]).env("THRONG_API_KEY", ""))
            .contains("needs a key")
    );
    let key = generate_name("key");
    let node = Node::start(build_serve_command(&store).args(["--listen", "0.0.0.0:0"]).env("THRONG_API_KEY", &key));
    node.api().with_key(&key).with_header("host", "chat.example").get("/v1/channels").await.expect_status(200);
}

#[tokio::test]
async fn revoking_key_closes_only_its_event_streams() {
    let store = Store::new_directory();
    let keys = create_keys_file("read removed\nwrite retained\n");
    let node = Node::start(build_serve_command(&store).arg("--keys-file").arg(keys.path()));
    let api = node.api().with_key("retained");
    let removed = api.with_key("removed").request(reqwest::Method::GET, "/v1/events").send().await.unwrap();
    let mut retained = api.open_events("").await;

    fs::rename(create_keys_file("write retained\n"), &keys).unwrap();
    let error = tokio::time::timeout(crate::harness::TIMEOUT, removed.bytes())
        .await
        .expect("the stream stayed open")
        .unwrap_err();
    assert!(!error.is_timeout(), "{error}");
    api.new_channel().send_text("hi").await;
    assert_eq!(retained.expect_event("message.created").await["content"], "hi");
}
