//! Metrics and logs.

use serde_json::json;

use crate::harness::{Node, Store, build_serve_command};

#[tokio::test]
async fn counts_requests_by_operation_without_client_supplied_labels() {
    let store = Store::new_directory();
    let node = Node::start(&mut build_serve_command(&store));
    let api = node.api();
    let channel = node.api().channel("private");
    channel.send_text("hi").await;
    for _ in 0..3 {
        channel.get_page("").await;
    }
    api.get(&channel.get_path("/messages?limit=0")).await.expect_problem(400, "limit");
    api.get("/private").await.expect_problem(404, "");
    let expected = [
        (r#"throng_http_requests_total{operation="get_page",status="2xx"}"#, 3.0),
        (r#"throng_http_requests_total{operation="get_page",status="4xx"}"#, 1.0),
        (r#"throng_http_requests_total{operation="unknown",status="4xx"}"#, 1.0),
        (r#"throng_http_request_duration_seconds_count{operation="send_message"}"#, 1.0),
        (r#"throng_http_errors_total{code="not_found"}"#, 1.0),
        ("throng_read_states_resident", 0.0),
    ];
    for (series, value) in expected {
        assert_eq!(api.get_metric(series).await, value, "{series}");
    }
    for series in ["throng_store_reads_total", "throng_http_connections", "process_resident_memory_bytes"] {
        assert!(api.get_metric(series).await > 0.0, "{series}");
    }
    assert!(!api.get("/metrics").await.expect_text().contains("private"));
    assert_eq!(api.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn logs_failed_request_with_id_and_without_body() {
    let store = Store::new_directory();
    let node = Node::start(build_serve_command(&store).args(["--log", "throng=trace"]));
    let channel = node.api().new_channel();
    channel.send_text("confidential text").await;
    let invalid_message = json!({"author_id": "ada", "content": "confidential text", "mentions": "confidential text"});

    let generated = channel.try_send_message(&invalid_message).await;
    let line = node.wait_for_log_line(generated.header("x-request-id"));
    assert_eq!((&line["operation"], &line["status"]), (&json!("send_message"), &json!(400)));
    assert_eq!(line["code"], "invalid_request");
    let supplied = channel
        .api
        .with_header("x-request-id", "trace-\"17\"")
        .post(&channel.get_path("/messages"), &invalid_message)
        .await;
    assert_eq!(supplied.header("x-request-id"), "trace-\"17\"");
    assert_eq!(node.wait_for_log_line("trace-")["request_id"], "trace-\"17\"");
    assert!(!node.log().contains("confidential"), "{}", node.log());
}
