//! No client can take the process past `--memory`, or take the memory that other clients need.

use futures_util::future::join_all;
use reqwest::{Client, Method};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::{Api, Node, Store, build_serve_command, wait_until};

const MIB: f64 = (1 << 20) as f64;

fn start_node(store: &Store) -> Node {
    Node::start(
        build_serve_command(store).args(["--memory", "64MiB", "--timeout", "60s"]).env("THRONG_API_KEY", "secret"),
    )
}

/// Fills `large` with pinned messages that make a page of the largest size, and reacts to the newest.
async fn fill_large_channel(api: &Api) {
    let channel = api.channel("large");
    for id in 1..=40 {
        let mut record = channel.build_record(id);
        record["content"] = "x".repeat(128 << 10).into();
        record["pinned"] = true.into();
        api.import([record]).await.expect_status(200);
    }
    api.put(&channel.get_reaction_path("40", "x", "bob")).await.expect_status(204);
}

#[tokio::test]
async fn declared_bodies_that_never_arrive_reserve_no_memory() {
    let store = Store::new_directory();
    let node = start_node(&store);
    let api = node.api().with_key("secret");
    let mut sockets = Vec::new();
    for head in ["GET /healthz HTTP/1.1", "POST /v1/import HTTP/1.1\r\nAuthorization: Bearer secret"] {
        for length in (0..=22).flat_map(|exponent| [1 << exponent; 4]).rev() {
            let socket = sockets.push_mut(TcpStream::connect(node.address()).await.unwrap());
            socket.write_all(format!("{head}\r\nContent-Length: {length}\r\n\r\n").as_bytes()).await.unwrap();
        }
    }
    api.new_channel().send_text(&"x".repeat(128 << 10)).await;
    assert!(api.get_metric("throng_cache_bytes{part=\"bodies\"}").await < MIB);
}

#[tokio::test]
async fn unread_responses_are_bounded_and_released() {
    let store = Store::new_directory();
    let node = start_node(&store);
    let api = node.api().with_key("secret");
    fill_large_channel(&api).await;
    let builder =
        || Client::builder().tls_certs_only([]).http2_prior_knowledge().http2_initial_stream_window_size(1024);
    for path in [
        "/v1/channels/large/messages?limit=100&viewer_id=bob",
        "/v1/channels/large/pins?limit=100",
        "/v1/users/ada/messages?limit=100",
    ] {
        api.get(path).await.expect_status(200);
        let memory_before = api.get_metric("process_resident_memory_bytes").await;
        let http2 = Api::with_client(&node.url, builder()).with_key("secret");
        let responses = join_all((0..60).map(|_| http2.request(Method::GET, path).send())).await;
        let statuses: Vec<_> = responses.iter().map(|response| response.as_ref().unwrap().status().as_u16()).collect();
        assert!(statuses.contains(&200) && statuses.iter().all(|status| [200, 503].contains(status)), "{statuses:?}");
        let growth = api.get_metric("process_resident_memory_bytes").await - memory_before;
        assert!(growth < 64.0 * MIB, "{path}: the process grew by {growth} bytes");
        api.new_channel().send_text("small requests are still served").await;

        drop((responses, http2));
        let is_released = async || api.get_metric("throng_cache_bytes{part=\"answers\"}").await < MIB;
        wait_until("the responses' memory is released", is_released).await;
    }
}

#[tokio::test]
async fn largest_page_batch_fits_in_the_smallest_budget() {
    let store = Store::new_directory();
    let node = start_node(&store);
    let api = node.api().with_key("secret");
    fill_large_channel(&api).await;
    let mut requests = vec![json!({"channel_id": "empty"}); 30];
    requests.extend((1..=970).map(|id| json!({"channel_id": "large", "limit": 100, "before": (40 + id).to_string()})));
    let pages = api.post("/v1/pages", json!({"requests": requests})).await.expect_status(200)["pages"].take();
    let pages = pages.as_array().unwrap();
    assert_eq!(pages.len(), 1000);
    assert!(pages[..34].iter().all(|page| page["messages"].is_array()));
    assert!(pages[34..].iter().all(|page| page["error"]["code"] == "limit_exceeded"));
}

#[tokio::test]
async fn event_streams_with_long_filters_are_rejected_before_they_exhaust_memory() {
    let store = Store::new_directory();
    let node = start_node(&store);
    let api = node.api().with_key("secret");
    let filters: String = (0..1000).map(|id| format!("&channel_id={id:036}")).collect();
    let mut streams = Vec::new();
    loop {
        let response = api.request(Method::GET, &format!("/v1/events?type=reset{filters}")).send().await.unwrap();
        if response.status() == 503 {
            break;
        }
        assert_eq!(response.status(), 200);
        streams.push(response);
        assert!(streams.len() < 300, "the filters are not charged");
    }
    assert!(streams.len() > 50, "only {} streams fit", streams.len());
    api.new_channel().send_text("small requests are still served").await;
    drop(streams);
    wait_until("the streams end with their clients", async || api.get_metric("throng_event_streams").await == 0.0)
        .await;
}
