//! Each route with its largest request or response. The loads that delete data come last.

use hyper::Method;
use serde_json::{Value, json};
use throng_model::limits::BATCH_ITEMS;

use crate::{
    dataset::{create_import_bodies, create_largest_content, create_largest_metadata, create_longest_ids, create_text},
    http::RequestSpec,
};

/// Within the thousand connections that `--memory` includes.
const CONNECTION_COUNT: usize = 900;

#[derive(Clone, Copy)]
pub(crate) enum Pattern {
    /// This many HTTP/1 connections each repeat the request and read the response.
    Repeated(usize),
    /// This many HTTP/1 connections each send the request once and read only the headers.
    Unread(usize),
    /// One HTTP/2 connection sends the request this many times and reads only the headers.
    UnreadStreams(usize),
}

pub(crate) struct Load {
    pub(crate) name: String,
    pub(crate) operation_id: &'static str,
    pub(crate) pattern: Pattern,
    /// `{index}` in its path stands for the number of the connection or stream.
    pub(crate) request: RequestSpec,
}

#[derive(Default)]
struct LoadList(Vec<Load>);

impl LoadList {
    fn add(&mut self, operation_id: &'static str, variant: &str, pattern: Pattern, request: RequestSpec) {
        let clients = match pattern {
            Pattern::Repeated(count) => format!("{count} connections"),
            Pattern::Unread(count) => format!("{count} connections, unread"),
            Pattern::UnreadStreams(count) => format!("{count} HTTP/2 streams, unread"),
        };
        let name = format!("{}: {clients}", format!("`{operation_id}` {variant}").trim_end());
        self.0.push(Load { name, operation_id, pattern, request });
    }

    fn add_repeated(&mut self, operation_id: &'static str, variant: &str, request: RequestSpec) {
        self.add(operation_id, variant, Pattern::Repeated(CONNECTION_COUNT), request);
    }

    fn add_unread(&mut self, operation_id: &'static str, variant: &str, request: RequestSpec) {
        self.add(operation_id, variant, Pattern::Unread(CONNECTION_COUNT), request.clone());
        self.add(operation_id, variant, Pattern::UnreadStreams(200), request);
    }
}

fn get(path: &str) -> RequestSpec {
    RequestSpec::new(Method::GET, path)
}

fn post(path: &str, body: impl ToString) -> RequestSpec {
    RequestSpec::new(Method::POST, path).with_body(body)
}

fn patch(path: &str, body: Value) -> RequestSpec {
    RequestSpec::new(Method::PATCH, path).with_body(body)
}

pub(crate) fn list_loads() -> Vec<Load> {
    let mut loads = LoadList::default();
    add_reads(&mut loads);
    add_writes(&mut loads);
    add_deletes(&mut loads);
    loads.0
}

fn add_reads(loads: &mut LoadList) {
    loads.add_unread("get_page", "with `viewer_id`", get("/v1/channels/large/messages?limit=100&viewer_id=bob"));
    loads.add_unread("get_page", "at distinct cursors", get("/v1/channels/large/messages?limit=100&around=1{index}"));
    loads.add_unread("get_message", "", get("/v1/channels/large/messages/500"));
    loads.add_unread("list_pins", "", get("/v1/channels/large/pins?limit=1000"));
    loads.add_unread("list_user_messages", "", get("/v1/users/ada/messages?limit=1000"));
    loads.add_unread("list_reactors", "", get("/v1/channels/popular/messages/1/reactions/x?limit=1000"));
    loads.add_unread("list_members", "", get("/v1/channels/popular/members?limit=1000"));
    loads.add_unread("list_channels", "", get("/v1/channels?limit=1000"));
    loads.add_unread("get_channel", "", get("/v1/channels/described-0"));
    loads.add_unread("export_history", "", get("/v1/export?channel_id=large&channel_id=popular"));

    let requests = (1..=BATCH_ITEMS).map(|id| json!({"channel_id": "large", "limit": 100, "around": id.to_string()}));
    let pages = post("/v1/pages", json!({"requests": Vec::from_iter(requests)}));
    loads.add("get_pages", "", Pattern::Repeated(1), pages.clone());
    loads.add_unread("get_pages", "", pages);

    let inbox = get("/v1/users/cy/read-states?order=activity&limit=1");
    loads.add("list_read_states", "by activity", Pattern::Repeated(64), inbox);
    loads.add_repeated("list_read_states", "with `unread`", get("/v1/users/cy/read-states?unread=true&limit=1000"));

    let filters: String = (0..BATCH_ITEMS).map(|id| format!("&channel_id={id:036}")).collect();
    let events = get(&format!("/v1/events?{}", &filters[1..]));
    loads.add("stream_events", "with 1,000 filters", Pattern::Unread(CONNECTION_COUNT), events);
    loads.add("stream_events", "", Pattern::UnreadStreams(16_000), get("/v1/events"));
    loads.add("check_health", "", Pattern::UnreadStreams(16_000), get("/healthz"));
    for (operation_id, path) in [
        ("check_readiness", "/readyz"),
        ("get_openapi", "/openapi.json"),
        ("get_metrics", "/metrics"),
        ("list_nodes", "/v1/nodes"),
        ("list_hot_channels", "/v1/hot-channels"),
        ("get_move", "/v1/move"),
        ("get_erasure", "/v1/users/user-{index}/erasure"),
    ] {
        loads.add_repeated(operation_id, "", get(path));
    }
}

fn add_writes(loads: &mut LoadList) {
    let largest = json!({"content": create_largest_content(), "metadata": create_largest_metadata()});
    let mut with_nonce = largest.clone();
    with_nonce["author_id"] = "dee".into();
    with_nonce["nonce"] = "1".into();
    loads.add_repeated("send_message", "repeating a nonce", post("/v1/channels/nonce/messages", &with_nonce));
    let short_retry = json!({"author_id": "dee", "nonce": "1", "content": ""});
    loads.add_unread("send_message", "repeating it with no content", post("/v1/channels/nonce/messages", short_retry));
    let message = json!({"author_id": "dee", "content": create_text(100_000)});
    loads.add_repeated("send_message", "of 100 kB to one channel", post("/v1/channels/one/messages", &message));
    loads.add_repeated("send_message", "of 100 kB to a channel each", post("/v1/channels/c{index}/messages", &message));
    let mut with_mentions = largest.clone();
    with_mentions["author_id"] = "dee".into();
    with_mentions["mentions"] = create_longest_ids().into();
    loads.add_repeated("send_message", "of the largest size", post("/v1/channels/c{index}/messages", with_mentions));

    loads.add_repeated("edit_message", "", patch("/v1/channels/large/messages/1{index}", largest));
    let metadata = json!({"metadata": create_largest_metadata()});
    loads.add_repeated("update_channel", "", patch("/v1/channels/c{index}", metadata));
    let reaction = "/v1/channels/large/messages/1{index}/reactions/x/dee";
    loads.add_repeated("add_reaction", "", RequestSpec::new(Method::PUT, reaction));
    loads.add_repeated("remove_reaction", "", RequestSpec::new(Method::DELETE, reaction));
    loads.add_repeated("unpin_message", "", RequestSpec::new(Method::DELETE, "/v1/channels/large/pins/1{index}"));
    loads.add_repeated("pin_message", "", RequestSpec::new(Method::PUT, "/v1/channels/large/pins/1{index}"));

    let user_ids = create_longest_ids();
    loads.add_repeated("add_members", "", post("/v1/channels/c{index}/members", json!({"user_ids": user_ids})));
    let acks = Vec::from_iter(user_ids.iter().map(|id| json!({"user_id": id, "channel_id": "popular"})));
    loads.add_repeated("ack_many", "", post("/v1/acks", json!({"acks": acks})));
    loads.add_repeated("ack", "", post("/v1/users/cy/channels/{index}/ack", "{}"));
    let first_unread = json!({"message_id": "1"});
    loads.add_repeated("mark_unread", "", post("/v1/users/cy/channels/{index}/mark-unread", first_unread));

    for (variant, channel_id, content) in
        [("of short lines", "short", "x".into()), ("of long lines", "long", create_largest_content())]
    {
        let record = |id: u64| json!({"type": "message", "channel_id": channel_id, "id": id.to_string(), "author_id": "dee", "content": content});
        let body = create_import_bodies((1..).map(record)).next().expect("the records never end");
        loads.add_repeated("import_history", variant, post("/v1/import", body));
    }
    loads.add_repeated("start_move", "with a long invalid URL", post("/v1/move", json!({"to": create_text(1 << 20)})));
}

fn add_deletes(loads: &mut LoadList) {
    let ids = Vec::from_iter((1..=BATCH_ITEMS).map(|id| id.to_string()));
    loads.add_repeated("delete_message", "", RequestSpec::new(Method::DELETE, "/v1/channels/large/messages/1{index}"));
    loads.add_repeated("delete_messages", "", post("/v1/channels/large/messages/bulk-delete", json!({"ids": ids})));
    for (operation_id, path) in [
        ("remove_member", "/v1/channels/{index}/members/cy"),
        ("delete_channel", "/v1/channels/c{index}"),
        ("erase_user", "/v1/users/cy"),
        ("abort_move", "/v1/move"),
    ] {
        loads.add_repeated(operation_id, "", RequestSpec::new(Method::DELETE, path));
    }
}
