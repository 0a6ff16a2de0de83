//! Three Throng nodes on one Cassandra node: a burst of readers across all nodes, request forwarding, and failover.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::baselines::wrk;
use super::harness::dataset::Dataset;
use super::harness::process::wait_until;
use super::harness::report::BackgroundLoad;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile, measure_seconds, run_concurrently};
use crate::cassandra::{Cluster, Options};

const NODE_COUNT: usize = 3;
/// Has enough channels that every node owns some in many slots.
const DATASET: Dataset = Dataset { channels: 90, messages_per_channel: 1_000 };
const SEND_BODY: &str = r#"{"author_id":"probe","content":"Is anybody there?"}"#;
const LATENCY_SAMPLE_COUNT: usize = 2_000;
/// The sends that a node has acknowledged to its own clients, including those that it forwarded.
const ACKNOWLEDGED_SENDS: &str = r#"throng_http_requests_total{operation="send_message",status="2xx"}"#;
/// The load of each of the two surviving nodes. Its duration exceeds any measurement's.
const FAILOVER_LOAD: &str = "send --channels 500 --connections 128 --seconds 900";
const LOAD_WARMUP_DURATION: Duration = Duration::from_secs(15);
/// Limits the load that the probes of the surviving nodes' channels add.
const MAX_UNAFFECTED_PROBES: usize = 10;
const PROBE_DURATION: Duration = Duration::from_secs(15);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of concurrent readers
    #[arg(long, default_value_t = 50_000)]
    readers: usize,
    /// Measure only the failover
    #[arg(long)]
    failover_only: bool,
}

pub(super) fn run(&Args { readers, failover_only }: &Args, harness: &Harness) -> Result<()> {
    let cassandra = Cluster::start(Options { heap_mib: 2048, ..Options::default() })?;
    let start = || Server::start(harness, &format!("--store {}", cassandra.format_url("throng")));
    let mut loader = start()?;
    loader.import(DATASET)?;
    loader.process.stop("TERM")?;
    let nodes = run_concurrently(0..NODE_COUNT, |_| start())?;
    wait_for_slot_balance(&nodes)?;
    print_heading("Three nodes");
    if !failover_only {
        measure_cold_burst(&nodes, readers)?;
        let owner = find_owner(&nodes, 0)?;
        measure_forwarding(harness, &nodes[owner], &nodes[(owner + 1) % NODE_COUNT])?;
    }
    measure_failover(harness, nodes)
}

fn measure_cold_burst(nodes: &[Server], readers: usize) -> Result<()> {
    let store_reads = || nodes[0].get_node_values("store_reads").map(|reads| reads.iter().sum::<f64>());
    let before = store_reads()?;
    run_concurrently(nodes, |node| {
        node.run_scenario(&format!("stampede --channel 0 --readers {}", readers.div_ceil(NODE_COUNT)))?
            .require_success()
    })?;
    Row::new(&format!("queries for {readers} readers over all nodes, from cold"), store_reads()? - before)
        .print_with_maximum(10.0);
    Ok(())
}

/// Waits until each node holds its share of the slots.
pub(super) fn wait_for_slot_balance(nodes: &[Server]) -> Result<()> {
    wait_until("the slots to be balanced", || {
        let slots = nodes[0].get_node_values("slots")?;
        Ok(slots.len() == nodes.len() && slots.iter().sum::<f64>() == 256.0 && slots.iter().all(|&slots| slots > 50.0))
    })
}

fn format_messages_path(channel: u64) -> String {
    format!("/v1/channels/{channel}/messages")
}

/// Returns the index of the node that owns `channel`.
pub(super) fn find_owner(nodes: &[Server], channel: u64) -> Result<usize> {
    let served = || nodes.iter().map(|node| node.read_metric("throng_pages_served_total")).collect::<Result<Vec<_>>>();
    let before = served()?;
    nodes[0].connect().get(&format_messages_path(channel))?;
    served()?.iter().zip(before).position(|(&now, before)| now > before).context("no node served the page")
}

fn measure_forwarding(harness: &Harness, owner: &Server, non_owner: &Server) -> Result<()> {
    let path = format_messages_path(0);
    let rate = |node: &Server| wrk::measure_rate(harness, node.process.address, &path, None);
    Row::new("hot pages/s through another node", rate(non_owner)?).compare_with("the owner", rate(owner)?).print();
    for (call, body) in [("page", None), ("send", Some(SEND_BODY))] {
        let mut connections = [non_owner.connect(), owner.connect()];
        let mut millis = [Vec::new(), Vec::new()];
        for side in (0..2).cycle().take(2 * LATENCY_SAMPLE_COUNT) {
            let connection = &mut connections[side];
            millis[side].push(
                1e3 * measure_seconds(|| match body {
                    Some(body) => connection.post(&path, body),
                    None => connection.get(&path),
                })?,
            );
        }
        let [forwarded, direct] = millis.map(|millis| compute_quantile(&millis, 0.5));
        Row::new(&format!("p50 of one {call} through another node, ms"), forwarded)
            .compare_with("the owner", direct)
            .print();
    }
    Ok(())
}

/// Kills one node while the others receive sends over 1,000 channels as fast as the cluster accepts them. A third of
/// those are forwarded to the killed node, so it dies with acknowledged sends whose rows are not written yet.
fn measure_failover(harness: &Harness, mut nodes: Vec<Server>) -> Result<()> {
    let owners: Vec<_> = (0..DATASET.channels).map(|channel| find_owner(&nodes, channel)).collect::<Result<_>>()?;
    let (affected_channels, mut unaffected_channels): (Vec<_>, Vec<_>) =
        (0..DATASET.channels).partition(|&channel| owners[channel as usize] == owners[0]);
    unaffected_channels.truncate(MAX_UNAFFECTED_PROBES);
    let mut killed_node = nodes.remove(owners[0]);
    let survivor = &nodes[0];

    let mut loads: Vec<_> =
        nodes.iter().map(|node| node.start_background_load(FAILOVER_LOAD)).collect::<Result<_>>()?;
    thread::sleep(LOAD_WARMUP_DURATION);
    let sends_per_second = measure_send_rate(harness, &nodes)?;
    let last_sends = run_concurrently(affected_channels, |channel| {
        let path = format_messages_path(channel);
        let message: Value = serde_json::from_str(&survivor.connect().post(&path, SEND_BODY)?)?;
        Ok((path, message["id"].clone()))
    })?;
    let killed_at = Instant::now();
    killed_node.process.stop("KILL")?;

    let probe_sends = || {
        run_concurrently(&last_sends, |(path, _)| {
            retry_request(survivor, "POST", path, SEND_BODY).map(|_| killed_at.elapsed().as_secs_f64())
        })
    };
    let probe_pages = || {
        run_concurrently(&last_sends, |(path, id)| {
            let page = retry_request(survivor, "GET", path, "")?;
            ensure!(page.contains(&format!(r#""id":{id}"#)), "GET {path} lacks the acknowledged message {id}: {page}");
            Ok(killed_at.elapsed().as_secs_f64())
        })
    };
    let probe_unaffected =
        || run_concurrently(&unaffected_channels, |&channel| measure_longest_outage(survivor, channel));
    let probes: [&(dyn Fn() -> Result<Vec<f64>> + Sync); 3] = [&probe_sends, &probe_pages, &probe_unaffected];
    let max_seconds = run_concurrently(probes, |probe| Ok(compute_quantile(&probe()?, 1.0)))?;
    let recovered_sends_per_second = measure_send_rate(harness, &nodes)?;
    loads.iter_mut().try_for_each(BackgroundLoad::require_running)?;

    Row::new("sends/s over 1,000 channels before a kill -9", sends_per_second).print();
    let label = format!("s from the kill until each of {} channels of that node accepts a send", last_sends.len());
    Row::new(&label, max_seconds[0]).print_with_maximum(10.0);
    Row::new("and until each serves its newest page", max_seconds[1]).print_with_maximum(10.0);
    Row::new("s without a send in the other channels, with one every 0.05 s", max_seconds[2]).print_with_maximum(1.0);
    Row::new("sends/s after the failover", recovered_sends_per_second).print();
    Ok(())
}

/// Returns the sends per second that `nodes` acknowledge during the measurement duration.
fn measure_send_rate(harness: &Harness, nodes: &[Server]) -> Result<f64> {
    let count_sends = || nodes.iter().map(|node| node.read_metric(ACKNOWLEDGED_SENDS)).sum::<Result<f64>>();
    let (before, started_at) = (count_sends()?, Instant::now());
    thread::sleep(Duration::from_secs(harness.seconds));
    Ok((count_sends()? - before) / started_at.elapsed().as_secs_f64())
}

/// Repeats a request until it succeeds, and returns the response body.
fn retry_request(node: &Server, method: &str, path: &str, body: &str) -> Result<String> {
    let mut connection = node.connect();
    let mut response = connection.send_request(method, path, body);
    let retry_result = wait_until(&format!("{method} {path} to succeed"), || {
        if response.is_err() {
            thread::sleep(PROBE_INTERVAL);
            response = connection.send_request(method, path, body);
        }
        Ok(response.is_ok())
    });
    retry_result.with_context(|| format!("the last response was {response:?}")).and(response)
}

/// Returns the longest interval, in seconds, during which no send to `channel` succeeded.
fn measure_longest_outage(node: &Server, channel: u64) -> Result<f64> {
    let mut connection = node.connect();
    let started_at = Instant::now();
    let mut last_success = started_at;
    let mut longest = Duration::ZERO;
    wait_until("sends to succeed again", || {
        thread::sleep(PROBE_INTERVAL);
        if connection.post(&format_messages_path(channel), SEND_BODY).is_ok() {
            (longest, last_success) = (longest.max(last_success.elapsed()), Instant::now());
        }
        Ok(last_success - started_at > PROBE_DURATION)
    })?;
    Ok(longest.as_secs_f64())
}
