//! Pages of history, their ETags and their compression.

use std::io::Read;

use flate2::read::GzDecoder;
use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Api, Channel, collect_field, on_both_stores, wait_until};

on_both_stores! {
    unused_channel_returns_empty_page,
    page_has_messages_nearest_to_cursor,
    around_spans_id_gaps_and_deleted_cursor,
    paging_across_buckets_returns_each_message_once,
    concurrent_clients_read_their_own_writes,
    edit_and_delete_invalidate_cached_history_page,
    stale_page_has_age_header_and_is_refreshed,
    page_batch_returns_independent_results_in_order,
    matching_etag_returns_304,
    compresses_page_when_client_accepts_gzip,
}

/// Asserts the page's ids, and then `has_older` and `has_newer`.
async fn assert_page(channel: &Channel, query: &str, ids: &[u64], expected_flags: (bool, bool)) {
    let page = channel.get_page(query).await;
    assert_eq!(collect_field(&page["messages"], "id"), ids.iter().map(u64::to_string).collect::<Vec<_>>(), "{query}");
    assert_eq!(json!([page["has_older"], page["has_newer"]]), json!(expected_flags), "{query}");
}

async fn unused_channel_returns_empty_page(api: Api) {
    for query in ["", "before=5", "after=0", "around=5"] {
        assert_eq!(
            api.new_channel().get_page(query).await,
            json!({"messages": [], "has_older": false, "has_newer": false})
        );
    }
}

async fn page_has_messages_nearest_to_cursor(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(10..70).await;
    assert_page(&channel, "", &(20..70).rev().collect::<Vec<_>>(), (true, false)).await;
    assert_page(&channel, "limit=100", &(10..70).rev().collect::<Vec<_>>(), (false, false)).await;
    assert_page(&channel, "limit=2&before=30", &[29, 28], (true, true)).await;
    assert_page(&channel, "limit=2&before=12", &[11, 10], (false, true)).await;
    assert_page(&channel, "limit=2&before=18446744073709551615", &[69, 68], (true, false)).await;
    assert_page(&channel, "before=0", &[], (false, true)).await;
    assert_page(&channel, "limit=2&after=30", &[32, 31], (true, true)).await;
    assert_page(&channel, "limit=2&after=0", &[11, 10], (false, true)).await;
    assert_page(&channel, "limit=2&after=67", &[69, 68], (true, false)).await;
    assert_page(&channel, "after=18446744073709551615", &[], (true, false)).await;
    assert_page(&channel, "limit=5&around=30", &[32, 31, 30, 29, 28], (true, true)).await;
    assert_page(&channel, "limit=4&around=30", &[32, 31, 30, 29], (true, true)).await;
    assert_page(&channel, "limit=1&around=30", &[30], (true, true)).await;
    assert_page(&channel, "limit=4&around=0", &[11, 10], (false, true)).await;
    api.get(&channel.get_path("/messages?before=5&after=1")).await.expect_problem(400, "`before`");
}

async fn around_spans_id_gaps_and_deleted_cursor(api: Api) {
    let channel = api.new_channel();
    api.import([1, 1 << 20, 1 << 40, 1 << 50, 1 << 60].map(|id| channel.build_record(id))).await.expect_status(200);
    api.delete(&channel.get_message_path(&(1_u64 << 40).to_string())).await.expect_status(204);
    assert_page(&channel, &format!("limit=4&around={}", 1_u64 << 40), &[1 << 60, 1 << 50, 1 << 20, 1], (false, false))
        .await;
}

async fn paging_across_buckets_returns_each_message_once(api: Api) {
    // Ids this close are all of one millisecond.
    let channel = api.new_channel();
    let count = 12_000;
    channel.import_messages(1..count + 1).await;
    let expected: Vec<_> = (1..=count).map(|id| id.to_string()).collect();
    assert_eq!(collect_field(&channel.get_history().await, "id"), expected);
    let mut seen = channel.get_contents("limit=97").await;
    while seen.len() < expected.len() {
        let older = channel.get_contents(&format!("limit=97&before={}", seen.last().unwrap())).await;
        assert_eq!(older.len(), 97.min(expected.len() - seen.len()));
        seen.extend(older);
    }
    assert!(seen.iter().rev().eq(&expected));
}

async fn concurrent_clients_read_their_own_writes(api: Api) {
    let channel = api.new_channel();
    let write_and_read = async |_| {
        for _ in 0..5 {
            let id = channel.send_text("mine").await;
            assert!(collect_field(&channel.get_page("limit=100").await["messages"], "id").contains(&id));
        }
    };
    join_all((0..16).map(write_and_read)).await;
}

async fn edit_and_delete_invalidate_cached_history_page(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(1..600).await;
    assert_eq!(channel.get_contents("before=4").await, ["3", "2", "1"]);
    api.patch(&channel.get_message_path("2"), json!({"content": "edited"})).await.expect_status(200);
    assert_eq!(channel.get_contents("before=4").await, ["3", "edited", "1"]);
    api.delete(&channel.get_message_path("3")).await.expect_status(204);
    assert_eq!(channel.get_contents("before=4").await, ["edited", "1"]);
}

async fn stale_page_has_age_header_and_is_refreshed(api: Api) {
    let channel = api.new_channel();
    channel.send_text("old").await;
    let fresh = api.get(&channel.get_path("/messages")).await;
    assert_eq!((fresh.status, fresh.headers.get("age")), (200, None));
    let stale = api.get(&channel.get_path("/messages?max_stale=1")).await;
    assert_eq!(collect_field(&stale.expect_status(200)["messages"], "content"), ["old"]);
    assert!(stale.header("age").parse::<u64>().unwrap() <= 1);
    channel.send_text("new").await;
    assert_eq!(channel.get_contents("max_stale=0").await, ["new", "old"]);
    wait_until("the cached page is refreshed", async || channel.get_contents("max_stale=1").await == ["new", "old"])
        .await;
}

async fn page_batch_returns_independent_results_in_order(api: Api) {
    let one = api.new_channel();
    let other = api.new_channel();
    one.import_messages(1..4).await;
    let requests = json!([
        {"channel_id": one.id, "limit": 1},
        {"channel_id": one.id, "limit": 0},
        {"channel_id": other.id},
        {"channel_id": one.id, "before": "3", "viewer_id": "bob", "max_stale": 5},
    ]);
    let pages = &api.post("/v1/pages", json!({"requests": requests})).await.expect_status(200)["pages"];
    assert_eq!(pages[0], one.get_page("limit=1").await);
    assert_eq!((&pages[1]["error"]["status"], &pages[1]["error"]["code"]), (&json!(400), &json!("invalid_request")));
    assert_eq!(pages[2], other.get_page("").await);
    assert_eq!(pages[3], one.get_page("before=3&viewer_id=bob").await);
}

async fn matching_etag_returns_304(api: Api) {
    let channel = api.new_channel();
    let id = channel.send_text("hi").await;
    let path = channel.get_path("/messages");
    let first = api.get(&path).await;
    let etag = first.header("etag");
    assert_eq!(first.header("cache-control"), "no-cache");
    for if_none_match in [etag, &format!("\"other\", {etag}"), etag.trim_start_matches("W/"), "*"] {
        let again = api.with_header("if-none-match", if_none_match).get(&path).await;
        assert_eq!((again.status, again.header("etag"), again.body.len()), (304, etag, 0));
    }
    api.put(&channel.get_reaction_path(&id, "👍", "bob")).await.expect_status(204);
    let changed = api.with_header("if-none-match", etag).get(&path).await;
    assert_eq!(changed.status, 200);
    assert_ne!(changed.header("etag"), etag);
}

async fn compresses_page_when_client_accepts_gzip(api: Api) {
    let channel = api.new_channel();
    channel.import_messages(1..51).await;
    let path = channel.get_path("/messages");
    let plain = api.get(&path).await;
    assert_eq!((plain.header("vary"), plain.header("content-type")), ("accept-encoding", "application/json"));
    for accept_encoding in ["gzip", "br, GZIP;q=0.5", "*"] {
        let compressed = api.with_header("accept-encoding", accept_encoding).get(&path).await;
        assert_eq!((compressed.header("content-encoding"), compressed.header("etag")), ("gzip", plain.header("etag")));
        let mut decompressed = String::new();
        GzDecoder::new(&compressed.body[..]).read_to_string(&mut decompressed).unwrap();
        assert_eq!(decompressed, plain.text());
    }
    for accept_encoding in ["identity", "br", "gzip;q=0", "*, gzip; q=0.000"] {
        assert_eq!(
            api.with_header("accept-encoding", accept_encoding).get(&path).await.body,
            plain.body,
            "{accept_encoding}"
        );
    }
}
