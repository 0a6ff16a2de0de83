//! Requests that are malformed or unusual. None of this depends on the store.

use futures_util::stream;
use reqwest::{Body, Client, Method};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{Api, Response, SHARED_EMBEDDED};

fn get_shared_api() -> Api {
    SHARED_EMBEDDED.node.api()
}

#[tokio::test]
async fn unknown_route_or_method_returns_problem() {
    let api = get_shared_api();
    assert_eq!(api.get("/v1/channels/team/general/messages").await.expect_problem(404, "%2F"), "not_found");
    let wrong = api.put("/v1/channels/general/messages").await;
    assert_eq!(wrong.expect_problem(405, "PUT"), "method_not_allowed");
    assert_eq!(wrong.header("allow"), "GET, HEAD, POST");
}

#[tokio::test]
async fn error_names_malformed_parameter() {
    let cases = [
        ("/v1/channels/a%zz/messages", "`channel`"),
        ("/v1/channels/a%/pins", "`channel`"),
        ("/v1/channels/%ff/messages", "`channel`"),
        ("/v1/channels/%00", "`channel`"),
        ("/v1/users/%c3%28/read-states", "`user`"),
        ("/v1/channels/a/messages/first", "`id`"),
        ("/v1/channels/a/messages?viewer_id=%ff", "`viewer_id`"),
        ("/v1/channels/a/messages?viewer_id=50%", "`viewer_id`"),
        ("/v1/channels/a/messages?limit=ten", "`limit`"),
        ("/v1/channels/a/messages?before=", "`before`"),
        ("/v1/channels/a/messages?limit=1&before=5&limit=1", "`limit`: it is repeated"),
        ("/v1/channels/a/messages?befor=5", "`befor`"),
        ("/v1/users/a/read-states?unread=yes", "`unread`"),
        ("/v1/users/a/read-states?order=newest", "`order`"),
        ("/v1/export?channel_id=a&channel_id=", "`channel_id`"),
    ];
    let api = get_shared_api();
    for (path, expected_text) in cases {
        assert_eq!(api.get(path).await.expect_problem(400, expected_text), "invalid_request", "{path}");
    }
}

#[tokio::test]
async fn malformed_body_is_reported_and_nothing_is_stored() {
    let cases: [(&[u8], &str); 8] = [
        (b"", "author_id"),
        (br#"{"author_id": "ada"}"#, "content"),
        (br#"{"author_id": "ada", "content": 5}"#, "`content`"),
        (br#"{"author_id": "ada", "content": "", "colour": "red"}"#, "colour"),
        (br#"{"author_id": "ada", "content": "", "mentions": ["bob", {}]}"#, "`mentions[1]`"),
        (b"{\"author_id\": \"ada\", \"content\": \"\xff\"}", "`content`"),
        (br#"{"author_id": "ada", "content": ""} and more"#, "trailing"),
        (b"author_id=ada&content=hi", "JSON object"),
    ];
    let channel = get_shared_api().new_channel();
    for (body, expected_text) in cases {
        Response::fetch(channel.api.request(Method::POST, &channel.get_path("/messages")).body(body))
            .await
            .expect_problem(400, expected_text);
    }
    assert!(channel.get_contents("").await.is_empty());
}

#[tokio::test]
async fn parses_body_as_json_for_any_content_type() {
    let channel = get_shared_api().with_header("content-type", "application/x-www-form-urlencoded").new_channel();
    channel.try_send_message("\u{feff}{\"author_id\": \"ada\",\r\n\"content\": \"a+b\"}\r\n").await.expect_status(201);
    assert_eq!(channel.get_contents("").await, ["a+b"]);
}

#[tokio::test]
async fn chunked_body_has_same_size_limit() {
    let channel = get_shared_api().new_channel();
    let send = async |padding| {
        let chunks =
            [r#"{"author_id": "ada", "content": "hi"}"#.into()].into_iter().chain(vec![" ".repeat(1 << 20); padding]);
        let body = Body::wrap_stream(stream::iter(chunks.map(Ok::<String, std::io::Error>)));
        Response::fetch(channel.api.request(Method::POST, &channel.get_path("/messages")).body(body)).await
    };
    send(3).await.expect_status(201);
    send(4).await.expect_problem(413, "4 MiB");
}

#[tokio::test]
async fn oversized_body_returns_413_whether_or_not_it_is_sent() {
    for sent_bytes in [0, 32 << 20] {
        let mut socket = TcpStream::connect(SHARED_EMBEDDED.node.address()).await.unwrap();
        let head = format!("POST /v1/import HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", 32 << 20);
        socket.write_all(head.as_bytes()).await.unwrap();
        socket.write_all(&vec![b' '; sent_bytes]).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.1 413") && response.contains("body_too_large"), "{response}");
    }
}

#[tokio::test]
async fn head_and_http2_responses_match_get() {
    let channel = get_shared_api().new_channel();
    channel.send_text("hi").await;
    let path = channel.get_path("/messages");
    let page = channel.api.get(&path).await;
    let head = Response::fetch(channel.api.request(Method::HEAD, &path)).await;
    assert_eq!(
        (head.header("etag"), head.header("content-length")),
        (page.header("etag"), page.header("content-length"))
    );
    let http2 =
        Api::with_client(&SHARED_EMBEDDED.node.url, Client::builder().tls_certs_only([]).http2_prior_knowledge());
    assert_eq!(http2.get(&path).await.body, page.body);
    http2.post("/v1/import", " ".repeat(5 << 20)).await.expect_problem(413, "4 MiB");
}
