//! Slow, idle and excess connections are bounded, and open event streams use little memory.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Duration, interval, timeout},
};

use crate::harness::{Node, Store, TIMEOUT, build_serve_command, wait_until};

async fn connect(node: &Node, request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(node.address()).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

async fn read_until_closed(mut socket: TcpStream) -> String {
    let mut response = String::new();
    timeout(TIMEOUT, socket.read_to_string(&mut response)).await.expect("the connection stayed open").unwrap();
    response
}

#[tokio::test]
async fn closes_connections_without_progress() {
    let store = Store::new_directory();
    let node = Node::start(build_serve_command(&store).args(["--idle-timeout", "1s"]));
    let silent = connect(&node, "").await;
    let idle = connect(&node, "GET /healthz HTTP/1.1\r\n\r\n").await;
    let slow_body = connect(&node, "POST /v1/acks HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").await;
    let mut trickle = connect(&node, "GET /healthz HTTP/1.1\r\nX: ").await;
    let mut ticker = interval(Duration::from_millis(50));
    wait_until("the connection with slow headers is closed", async || {
        ticker.tick().await;
        trickle.write_all(b"x").await.is_err()
    })
    .await;
    assert_eq!(read_until_closed(silent).await, "");
    assert!(read_until_closed(idle).await.starts_with("HTTP/1.1 200"));
    assert!(read_until_closed(slow_body).await.contains("request_timeout"));
}

#[tokio::test]
async fn limits_headers_to_100_and_64_kib() {
    let store = Store::new_directory();
    let node = Node::start(&mut build_serve_command(&store));
    for (headers, bytes, status) in [(99, 1, "200"), (100, 1, "431"), (1, 65_000, "200"), (1, 140_000, "431")] {
        let headers = format!("X: {}\r\n", "x".repeat(bytes)).repeat(headers);
        let mut socket = connect(&node, &format!("GET /healthz HTTP/1.1\r\nConnection: close\r\n{headers}\r\n")).await;
        let mut line = [0; 12];
        socket.read_exact(&mut line).await.unwrap();
        assert_eq!(line, format!("HTTP/1.1 {status}").as_bytes());
    }
}

#[tokio::test]
async fn closes_connection_when_client_stops_reading() {
    let store = Store::new_directory();
    let node = Node::start(build_serve_command(&store).args(["--idle-timeout", "2s"]));
    let channel = node.api().new_channel();
    channel.send_text(&"x".repeat(128 << 10)).await;
    let mut stalled =
        connect(&node, &format!("GET {} HTTP/1.1\r\n\r\n", channel.get_path("/messages")).repeat(200)).await;
    wait_until("the server closes the connection", async || stalled.write_all(b"\r\n").await.is_err()).await;
}

#[tokio::test]
async fn connection_over_limit_gets_503_with_retry_after() {
    let store = Store::new_directory();
    let node = Node::start(build_serve_command(&store).args(["--max-connections", "2"]));
    let open_sockets = [connect(&node, "").await, connect(&node, "").await];
    let api = node.api();
    let rejected = api.get("/v1/channels").await;
    assert_eq!(
        (rejected.expect_problem(503, "--max-connections"), rejected.header("retry-after")),
        ("overloaded".into(), "1")
    );
    assert_eq!(api.get("/healthz").await.status, 200);
    drop(open_sockets);
    wait_until("a connection is accepted again", async || api.get("/v1/channels").await.status == 200).await;
}

#[tokio::test]
async fn idle_event_stream_uses_under_32_kb() {
    let store = Store::new_directory();
    let count = 4_000;
    rlimit::increase_nofile_limit(16_384).unwrap();
    let node = Node::start(&mut build_serve_command(&store));
    let api = node.api();
    let mut streams = Vec::new();
    let mut open = async |count| {
        for _ in 0..count {
            let request = format!("GET /v1/events?channel_id={} HTTP/1.1\r\n\r\n", streams.len());
            let mut socket = connect(&node, &request).await;
            let mut status = [0; 12];
            socket.read_exact(&mut status).await.unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
            streams.push(socket);
        }
        api.get_metric("process_resident_memory_bytes").await
    };
    let before = open(100).await;
    let bytes_per_stream = (open(count).await - before) / f64::from(count);
    assert!(bytes_per_stream < 32_000.0, "{bytes_per_stream} bytes per stream");
}

#[tokio::test]
async fn responds_after_the_client_half_closes() {
    let store = Store::new_directory();
    let node = Node::start(&mut build_serve_command(&store));
    let body = r#"{"author_id": "ada", "content": "hi"}"#;
    let request = format!("POST /v1/channels/a/messages HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    for _ in 0..20 {
        let mut socket = connect(&node, &request).await;
        socket.shutdown().await.unwrap();
        assert!(read_until_closed(socket).await.starts_with("HTTP/1.1 201"));
    }
}

#[tokio::test]
async fn closes_connection_whose_long_head_stays_incomplete() {
    let store = Store::new_directory();
    let node = Node::start(build_serve_command(&store).args(["--idle-timeout", "1h"]));
    let socket = connect(&node, &format!("GET /healthz HTTP/1.1\r\nX: {}", "x".repeat(60_000))).await;
    assert_eq!(read_until_closed(socket).await, "");
}
