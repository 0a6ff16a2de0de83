//! The latency of each API call, without concurrency: on a data directory, through the Rust client, on Cassandra, and
//! through a forwarding node.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::cluster::{find_owner, wait_for_slot_balance};
use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::{Harness, compute_quantile, measure_seconds, run_concurrently};
use crate::cassandra::{Cluster, Options};
use crate::workspace::{RunCommand, create_command};

const DATASET: Dataset = Dataset { channels: 100, messages_per_channel: 1_000 };
const MAX_REPETITIONS: usize = 200;
/// Limits the repetitions of a slow call.
const MAX_SECONDS_PER_CALL: u64 = 1;

/// Returns each call's name, request line and body. In each repetition, `#ID` is replaced by a different message id and
/// `#N` by a different number.
fn list_calls() -> Vec<(&'static str, &'static str, Value)> {
    let send =
        |content: String| json!({"author_id": "ada", "content": content, "nonce": format!("{}-#N", content.len())});
    let create_100_items = |item: fn(u64) -> Value| Value::from_iter((0..100).map(item));
    vec![
        ("send", "POST /v1/channels/0/messages", send("Is anybody there?".into())),
        ("send, 1 kB of Russian", "POST /v1/channels/0/messages", send("Есть тут кто-нибудь? ".repeat(27))),
        ("newest page", "GET /v1/channels/0/messages", Value::Null),
        ("page around a message", "GET /v1/channels/0/messages?around=#ID", Value::Null),
        ("get", "GET /v1/channels/0/messages/#ID", Value::Null),
        ("edit", "PATCH /v1/channels/0/messages/#ID", json!({"content": "Nobody."})),
        ("react", "PUT /v1/channels/0/messages/#ID/reactions/tada/0", Value::Null),
        ("page with a viewer's reactions", "GET /v1/channels/0/messages?before=#ID&viewer_id=0", Value::Null),
        ("list reactors", "GET /v1/channels/0/messages/#ID/reactions/tada", Value::Null),
        ("pin", "PUT /v1/channels/0/pins/#ID", Value::Null),
        ("list 100 pins", "GET /v1/channels/0/pins", Value::Null),
        ("ack", "POST /v1/users/0/channels/0/ack", json!({"message_id": "#ID"})),
        ("mark unread", "POST /v1/users/0/channels/0/mark-unread", json!({"message_id": "#ID"})),
        (
            "100 acks",
            "POST /v1/acks",
            json!({"acks": create_100_items(|user| json!({"user_id": user, "channel_id": "0", "message_id": "#ID"}))}),
        ),
        ("inbox of 100 channels", "GET /v1/users/0/read-states?order=activity&with_last_message=true", Value::Null),
        (
            "100 pages",
            "POST /v1/pages",
            json!({"requests": create_100_items(|channel| json!({"channel_id": channel}))}),
        ),
        ("list 100 members", "GET /v1/channels/0/members", Value::Null),
        ("join", "POST /v1/channels/0/members", json!({"user_ids": ["guest-#N"]})),
        ("leave", "DELETE /v1/channels/0/members/guest-#N", Value::Null),
        ("update a channel", "PATCH /v1/channels/0", json!({"metadata": {"topic": "#N"}})),
        ("list 100 channels", "GET /v1/channels", Value::Null),
        ("list 100 of a user's messages", "GET /v1/users/ada/messages", Value::Null),
        ("delete", "DELETE /v1/channels/0/messages/#ID", Value::Null),
        ("send, 100 kB", "POST /v1/channels/0/messages", send("Is anybody there? ".repeat(5_600))),
        ("newest page, 4 MiB", "GET /v1/channels/0/messages", Value::Null),
        ("delete a channel", "DELETE /v1/channels/#N", Value::Null),
    ]
}

pub(super) fn run(harness: &Harness) -> Result<()> {
    let prepare = |server: &Server| server.import(DATASET).and_then(|()| server.add_members(DATASET.channels, 0..100));
    let start_embedded = || Server::start(harness, "").and_then(|server| prepare(&server).map(|()| server));
    let mut columns = vec![measure_http_medians(&start_embedded()?)?];
    columns.push(measure_client_medians(harness, &start_embedded()?)?);
    let cassandra = Cluster::start(Options { heap_mib: 2048, ..Options::default() })?;
    for (keyspace, hops) in [("direct", 0), ("forwarded", 1)] {
        let nodes = run_concurrently(0..=hops, |_| {
            Server::start(harness, &format!("--store {}", cassandra.format_url(keyspace)))
        })?;
        wait_for_slot_balance(&nodes)?;
        prepare(&nodes[0])?;
        columns.push(measure_http_medians(&nodes[(find_owner(&nodes, 0)? + hops) % nodes.len()])?);
    }
    println!("\n## Every call, p50 in ms\n");
    println!("| | data directory | with the Rust client | Cassandra | through another node |\n|---|--:|--:|--:|--:|");
    for (index, (name, ..)) in list_calls().into_iter().enumerate() {
        println!("| {name} |{}", String::from_iter(columns.iter().map(|column| format!(" {:.2} |", column[index]))));
    }
    Ok(())
}

fn list_message_ids(server: &Server) -> Result<Vec<String>> {
    let mut connection = server.connect();
    let mut ids = Vec::<String>::new();
    while ids.len() < MAX_REPETITIONS {
        let after = ids.last().map_or("0", String::as_str);
        let page: Value = serde_json::from_str(&connection.get(&format!("/v1/channels/0/messages?after={after}"))?)?;
        let messages = page["messages"].as_array().context("the page has no `messages` array")?;
        ids.extend(messages.iter().rev().filter_map(|message| Some(message["id"].as_str()?.to_owned())));
    }
    Ok(ids)
}

fn measure_client_medians(harness: &Harness, server: &Server) -> Result<Vec<f64>> {
    let program = harness.find_or_build_program("client-bench")?;
    let url = format!("http://{}", server.process.address);
    let output = create_command(program).arg(url).args(list_message_ids(server)?).capture_output()?;
    let measure_median = |(name, ..): (&str, _, _)| {
        let times = output.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('\t'));
        let millis = times.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        ensure!(!millis.is_empty(), "client-bench does not time `{name}`");
        Ok(compute_quantile(&millis, 0.5))
    };
    list_calls().into_iter().map(measure_median).collect()
}

fn measure_http_medians(server: &Server) -> Result<Vec<f64>> {
    let mut connection = server.connect();
    let ids = list_message_ids(server)?;
    let measure_median = |(_, line, body): (_, &str, Value)| {
        let (method, path) = line.split_once(' ').expect("a request line has a method and a path");
        let body = if body.is_null() { "".into() } else { body.to_string() };
        let started_at = Instant::now();
        let mut millis = vec![];
        for (number, id) in ids.iter().enumerate().take_while(|_| started_at.elapsed().as_secs() < MAX_SECONDS_PER_CALL)
        {
            let [path, body] = [path, &body].map(|text| text.replace("#ID", id).replace("#N", &number.to_string()));
            millis.push(1e3 * measure_seconds(|| connection.send_request(method, &path, &body))?);
        }
        Ok(compute_quantile(&millis, 0.5))
    };
    list_calls().into_iter().map(measure_median).collect()
}
