//! Tens of millions of cached read states: their size compared with Redis, and their latency compared with a Go LRU.
//!
//! The Go server has no store, so Throng runs with `--ack-write-behind`, as Discord's service did.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::baselines::go;
use super::baselines::redis::Redis;
use super::harness::dataset::{Dataset, pipe_into};
use super::harness::process::{Process, find_free_address};
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile, measure_seconds, plot, run_concurrently};
use crate::http::Connection;

const DATASET: Dataset = Dataset { channels: 100, messages_per_channel: 1_000 };
const ACKS_PER_SECOND: u32 = 1_000;
/// With this much `--memory` per read state, all are cached; a quarter of it causes eviction.
const BUDGET_BYTES_PER_STATE: u64 = 56;
const BASE_BUDGET_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of read states, 100 per user
    #[arg(long, default_value_t = 50_000_000, value_parser = clap::value_parser!(u64).range(1_000_000..))]
    states: u64,
    /// The duration of Throng's latency measurement
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    watch: u32,
    /// The duration of Go's, whose garbage collector runs at least every 120 s [default: the same]
    #[arg(long, value_name = "SECONDS")]
    watch_go: Option<u32>,
    /// The output file of the plot
    #[arg(long, value_name = "FILE", default_value = "target/read-states.svg")]
    plot: PathBuf,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let users = args.states / DATASET.channels;
    let states = (users * DATASET.channels) as f64;
    let settings = |bytes: u64| format!("--ack-write-behind 30s --memory {}", bytes + BASE_BUDGET_BYTES);
    let mut server = Server::start(harness, &settings(args.states * BUDGET_BYTES_PER_STATE))?;
    server.import(DATASET)?;
    run_concurrently([0..users / 2, users / 2..users], |users| server.add_members(DATASET.channels, users))?;
    server.restart()?;
    print_heading(&format!("{states} read states"));

    // The store's cache is full after the first half, so what the second half adds is read states.
    load_users(&server, 0..users / 2)?;
    let half_loaded_bytes = server.process.read_memory()?;
    load_users(&server, users / 2..users)?;
    let fully_loaded_bytes = server.process.read_memory()?;
    let resident = server.read_metric("throng_read_states_resident")?;
    ensure!(resident == states, "only {resident} read states stayed in memory");
    let bytes_per_state = (fully_loaded_bytes - half_loaded_bytes) / (states / 2.0);
    let redis = measure_redis_memory(harness, users)?;
    let reported_bytes = server.read_metric(r#"throng_cache_bytes{part="read_states"}"#)?;
    Row::new("bytes for each, as the server counts them", reported_bytes / states).print_with_maximum(24.0);
    Row::new("bytes that one more adds to the process", bytes_per_state).print_with_maximum(24.0);
    Row::new("bytes that one more adds to the process", bytes_per_state)
        .compare_with("Redis, one hash per user", redis / states)
        .print();
    Row::new("bytes of the whole process for each, with the store's cache", fully_loaded_bytes / states).print();
    let throng_p99s = measure_p99_by_second(server.process.address, users, args.watch)?;

    server.settings = settings(args.states * BUDGET_BYTES_PER_STATE / 4);
    server.restart()?;
    let load_millis = load_users(&server, 0..users)?;
    Row::new("read states that fit in a quarter of the memory", server.read_metric("throng_read_states_resident")?)
        .print();
    Row::new(
        "p99.9 of an ack that loads a user while that fills and evicts, ms",
        compute_quantile(&load_millis, 0.999),
    )
    .print();
    Row::new("the longest, with its HTTP and its store read, ms", compute_quantile(&load_millis, 1.0))
        .print_with_maximum(2.0);
    drop(server);

    let address = find_free_address()?;
    let sizes = [format!("-users={users}"), format!("-channels={}", DATASET.channels)];
    let go = Process::start(go::create_server_command(address)?.args(sizes), address)?;
    Row::new("bytes of the whole process for each", fully_loaded_bytes / states)
        .compare_with("Go", go.read_memory()? / states)
        .print();
    let go_p99s = measure_p99_by_second(address, users, args.watch_go.unwrap_or(args.watch))?;
    for (second, quantile) in
        [("the median second", 0.5), ("the 99th percentile of seconds", 0.99), ("the worst second", 1.0)]
    {
        Row::new(&format!("p99 in {second}, ms"), compute_quantile(&throng_p99s, quantile))
            .compare_with("Go", compute_quantile(&go_p99s, quantile))
            .print();
    }
    let title = format!("The p99 of an ack in each second, with {} million read states in memory", states / 1e6);
    Ok(fs::write(
        &args.plot,
        plot::render_svg(&title, [("Go, an LRU of pointers", &go_p99s), ("Throng", &throng_p99s)])?,
    )?)
}

fn send_ack(connection: &mut Connection, user: u64, channel: u64, id: u64) -> Result<String> {
    connection.post(&format!("/v1/users/{user}/channels/{channel}/ack"), &format!(r#"{{"message_id":"{id}"}}"#))
}

/// Loads each of `users` into the cache with a no-op ack, and returns each latency in milliseconds.
fn load_users(server: &Server, users: Range<u64>) -> Result<Vec<f64>> {
    let mut connection = server.connect();
    connection.get("/v1/channels/0")?;
    users.map(|user| Ok(measure_seconds(|| send_ack(&mut connection, user, 0, 0))? * 1e3)).collect()
}

/// Acks random read states with increasing ids, and returns the p99 of each second, measured from the scheduled times.
fn measure_p99_by_second(address: SocketAddr, users: u64, seconds: u32) -> Result<Vec<f64>> {
    let mut connection = Connection::new(address);
    let ids = DATASET.get_id_range();
    let acks = seconds * ACKS_PER_SECOND;
    (0..DATASET.channels).try_for_each(|channel| send_ack(&mut connection, 0, channel, 0).map(drop))?;
    let started_at = Instant::now();
    let mut millis = Vec::with_capacity(acks as usize);
    for index in 0..acks {
        let scheduled_at = started_at + Duration::from_secs(1) * index / ACKS_PER_SECOND;
        thread::sleep(scheduled_at.saturating_duration_since(Instant::now()));
        let id = ids.start + (ids.end - ids.start) / u64::from(acks) * u64::from(index);
        send_ack(&mut connection, fastrand::u64(..users), fastrand::u64(..DATASET.channels), id)?;
        millis.push(scheduled_at.elapsed().as_secs_f64() * 1e3);
    }
    Ok(millis.chunks(ACKS_PER_SECOND as usize).map(|second| compute_quantile(second, 0.99)).collect())
}

/// Returns the growth of Redis's memory in bytes, with its listpack encoding and snowflake ids.
fn measure_redis_memory(harness: &Harness, users: u64) -> Result<f64> {
    let redis = Redis::start(harness, "")?;
    let id = DATASET.get_id_range().start;
    let before = redis.process.read_memory()?;
    let fields: String = (0..DATASET.channels).map(|channel| format!(" {} {id}", id + channel)).collect();
    pipe_into(redis.create_client_command("redis-cli").arg("--pipe"), |commands| {
        (0..users).try_for_each(|user| write!(commands, "HSET {user}{fields}\r\n"))
    })?;
    Ok(redis.process.read_memory()? - before)
}
