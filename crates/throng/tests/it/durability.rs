//! Acknowledged writes survive a stop, a crash and a full disk, and corrupt data is never served.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    io::{self, Read},
    process::Command,
};

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{
    Channel, Node, Response, Store, build_serve_command, collect_field, expect_startup_failure, wait_until,
};

/// Writers that retry a send until it is acknowledged, and a poller. Their state persists across server restarts.
#[derive(Default)]
struct Workload {
    /// How many sends each writer has had acknowledged.
    progress: [Cell<usize>; 8],
    acknowledged: RefCell<Vec<Value>>,
    polled: RefCell<Vec<Value>>,
}

impl Workload {
    /// Runs until the server is unavailable.
    async fn run(&self, channel: &Channel) {
        let writers = (0..self.progress.len()).map(async |writer| while self.send(channel, writer).await {});
        tokio::join!(join_all(writers), async { while self.poll(channel).await.is_some() {} });
    }

    async fn send(&self, channel: &Channel, writer: usize) -> bool {
        let name = format!("{writer}/{}", self.progress[writer].get());
        let message = json!({"author_id": "ada", "content": name, "nonce": name});
        let sent =
            Response::try_fetch(channel.api.request(Method::POST, &channel.get_path("/messages")).json(&message)).await;
        let Some(response) = sent.ok().filter(|response| response.status != 503) else { return false };
        self.acknowledged.borrow_mut().push(response.expect_status(if response.status == 200 { 200 } else { 201 }));
        self.progress[writer].update(|sent| sent + 1);
        true
    }

    /// Returns `has_newer`, or `None` if the server is unavailable.
    async fn poll(&self, channel: &Channel) -> Option<bool> {
        let after = self.polled.borrow().last().map_or("0".into(), |last| last["id"].as_str().unwrap().to_owned());
        let polled = Response::try_fetch(
            channel.api.request(Method::GET, &channel.get_path(&format!("/messages?after={after}"))),
        )
        .await;
        let page = polled.ok().filter(|response| response.status != 503)?.expect_status(200);
        self.polled.borrow_mut().extend(page["messages"].as_array().unwrap().iter().rev().cloned());
        Some(page["has_newer"] == true)
    }

    async fn assert_survives_signal(store: &Store, signal: &str, restart_count: usize) {
        let load = Self::default();
        let mut rng = fastrand::Rng::with_seed(7);
        let start = || Node::start(build_serve_command(store).args(["--timeout", "30s"]));
        for _ in 0..restart_count {
            let mut node = start();
            let target_count = load.acknowledged.borrow().len() + rng.usize(10..100);
            let interrupt = async {
                wait_until("sends are acknowledged", async || load.acknowledged.borrow().len() >= target_count).await;
                node.send_signal(signal);
            };
            let channel = node.api().channel("general");
            tokio::join!(load.run(&channel), interrupt);
            assert_eq!(node.wait().success(), signal == "TERM");
        }
        let node = start();
        let channel = node.api().channel("general");
        for writer in 0..load.progress.len() {
            assert!(load.send(&channel, writer).await);
        }
        while load.poll(&channel).await.unwrap() {}
        let mut acknowledged = load.acknowledged.take();
        acknowledged.sort_by_key(|message| message["id"].to_string());
        let history = channel.get_history().await;
        assert_eq!(
            collect_field(&history, "content"),
            collect_field(&acknowledged.clone().into(), "content"),
            "lost or duplicated"
        );
        assert!(history == json!(acknowledged), "a message changed");
        assert!(history == json!(load.polled.take()), "the poller missed a message");
    }
}

#[tokio::test]
async fn sigkill_under_load_loses_and_duplicates_nothing_on_embedded() {
    Workload::assert_survives_signal(&Store::new_directory(), "KILL", 20).await;
}

#[tokio::test]
async fn sigkill_under_load_loses_and_duplicates_nothing_on_cql() {
    Workload::assert_survives_signal(&Store::new_keyspace(), "KILL", 2).await;
}

#[tokio::test]
async fn sigterm_under_load_loses_and_duplicates_nothing() {
    Workload::assert_survives_signal(&Store::new_directory(), "TERM", 3).await;
}

#[tokio::test]
async fn restart_on_cql_returns_each_message_once() {
    let store = Store::new_keyspace();
    let start = || Node::start(build_serve_command(&store).args(["--timeout", "30s"]));
    let mut node = start();
    let channel = node.api().new_channel();
    channel.import_messages(1..21).await;
    let before = channel.get_contents("").await;
    node.stop();
    let node = start();
    assert_eq!(node.api().channel(&channel.id).get_contents("").await, before);
}

#[tokio::test]
async fn sigterm_drains_requests_closes_streams_and_flushes_acks() {
    let store = Store::new_directory();
    let mut node = Node::start(build_serve_command(&store).args(["--ack-write-behind", "1h"]));
    let channel = node.api().channel("general");
    let user = channel.add_new_member().await;
    let read = channel.send_text("read").await;
    channel.api.post(&channel.get_member_path(&user, "ack"), "").await.expect_status(204);
    let mut events = channel.api.open_events("channel_id=quiet").await;

    let body = r#"{"author_id": "ada", "content": "accepted"}"#;
    let head = format!("Content-Length: {}\r\nExpect: 100-continue\r\n\r\n", body.len());
    let mut socket = TcpStream::connect(node.address()).await.unwrap();
    socket.write_all(format!("POST {} HTTP/1.1\r\n{head}", channel.get_path("/messages")).as_bytes()).await.unwrap();
    socket.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    node.send_signal("TERM");
    while events.next().await.is_some() {}
    wait_until("the port closes", async || TcpStream::connect(node.address()).await.is_err()).await;
    socket.write_all(body.as_bytes()).await.unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 201"), "{response}");
    assert!(node.wait().success());

    let node = Node::start(&mut build_serve_command(&store));
    assert_eq!(node.api().channel("general").get_contents("").await, ["accepted", "read"]);
    assert_eq!(
        node.api().get(&channel.get_path("/members")).await.expect_status(200)["members"][0]["last_read_id"],
        read
    );
}

/// The disk is a small tmpfs that only the server sees, so this needs Linux with user namespaces.
#[tokio::test]
async fn full_disk_rejects_writes_serves_reads_and_recovers() {
    let store = Store::new_directory();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", r#"mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@""#]);
    command.args([&store.location(), env!("CARGO_BIN_EXE_throng"), "serve", "--listen", "127.0.0.1:0"]);
    let node = Node::start(command.arg("--store").arg(store.path().join("data")));
    let channel = node.api().new_channel();
    let mut stored = vec![channel.send_text("before").await];

    let filler_path = format!("/proc/{}/root{}/filler", node.pid(), store.location());
    let filled = io::copy(&mut io::repeat(0).take(64 << 20), &mut File::create(&filler_path).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    let message = json!({"author_id": "ada", "content": "x".repeat(100_000)});
    let rejected = loop {
        let response = channel.try_send_message(&message).await;
        if response.status != 201 {
            break response;
        }
        stored.push(response.expect_status(201)["id"].as_str().unwrap().into());
    };
    assert_eq!(rejected.expect_problem(507, "disk"), "storage_full");
    assert_eq!(collect_field(&channel.get_history().await, "id"), stored);
    assert!(channel.api.new_channel().get_contents("").await.is_empty());

    fs::remove_file(filler_path).unwrap();
    stored.push(channel.send_text("after").await);
    assert_eq!(collect_field(&channel.get_history().await, "id"), stored);
}

#[tokio::test]
async fn corrupt_store_fails_startup_with_recovery_advice() {
    let store = Store::new_directory();
    let mut node = Node::start(&mut build_serve_command(&store));
    let channel = node.api().new_channel();
    for content in ["first", "soon to be damaged", "last"] {
        channel.send_text(content).await;
    }
    node.kill();
    let files = walkdir::WalkDir::new(store.path()).into_iter().map(|entry| entry.unwrap().into_path());
    for file in files.filter(|path| path.is_file()) {
        let mut bytes = fs::read(&file).unwrap();
        if let Some(offset) = bytes.windows(10).position(|window| window == b"soon to be") {
            bytes[offset] ^= 1;
            fs::write(file, bytes).unwrap();
        }
    }
    let output = expect_startup_failure(&mut build_serve_command(&store));
    assert!(output.contains("is corrupt") && output.contains("backup"), "{output}");
}
