//! The database's cost of sends and of a channel listing, with one Throng node on one Cassandra node.
//!
//! **CPU time** is the user and system time of Cassandra's process. A measurement begins before its load generator
//! starts. It ends when Throng has stopped writing to the store and Cassandra has flushed the keyspace's memtables, so
//! it includes the deferred work of both. Compaction is disabled for both keyspaces, because it would charge one run
//! for the rows of several. The time is divided by all the operations that succeeded, including those of the set-up.
//!
//! **A direct insert** writes one row to one of 1,000 partitions, whatever the number of channels.
//!
//! **A send** has a random nonce, a random channel, and the next of 100 authors. Each run has new channels and authors,
//! so it includes loading each channel, and an index row for each author's first message in a channel. Over 1,000
//! channels, 63% of the first 100,000 sends are such a first message, and a longer run has a smaller share. Over a
//! million channels, nearly every send also creates its channel.

use std::time::{Duration, Instant};
use std::{array, slice, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::baselines::cassandra::{DirectClient, SETUP_INSERT_COUNT};
use super::cluster::wait_for_slot_balance;
use super::harness::dataset::Dataset;
use super::harness::process::{read_cpu_seconds, wait_until};
use super::harness::report::Load;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile, measure_after_warmup};
use crate::cassandra::{Cluster, Node, Options};

const DIRECT_KEYSPACE: &str = "direct";
const SEND_KEYSPACE: &str = "sends";
const LISTING_KEYSPACE: &str = "listing";
const STORE_READS: &str = "throng_store_reads_total";
const STORE_WRITES: &str = "throng_store_writes_total";
const STORE_ROWS_WRITTEN: &str = "throng_store_rows_written_total";

/// The number of channels to which the targets apply.
const TARGET_CHANNEL_COUNT: u64 = 1_000;
const RUN_COUNT: usize = 3;
/// Exceeds the delay between a send's acknowledgement and the write of its rows.
const IDLE_DURATION: Duration = Duration::from_secs(3);
const METRICS_POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONE_SEND_COUNT: usize = 200;
const LISTING_DATASET: Dataset = Dataset { channels: 1_000, messages_per_channel: 200 };

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The parts to measure
    #[arg(value_enum, default_values_t = [Part::Sends, Part::LoneSend, Part::Listing])]
    parts: Vec<Part>,
    /// The numbers of channels that `sends` is measured over. The first is measured three times, and the others once
    #[arg(long, value_delimiter = ',', default_values_t = [TARGET_CHANNEL_COUNT, 1, 1_000_000])]
    channels: Vec<u64>,
    /// The number of concurrent writes, for both Throng and Cassandra
    #[arg(long, default_value_t = 256)]
    connections: u32,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The rate and the database CPU time of concurrent sends
    Sends,
    /// The store calls and the latency of a send without concurrency
    LoneSend,
    /// The messages read for a list of cold channels
    Listing,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let cassandra = Cluster::start(Options { heap_mib: 4096, ..Options::default() })?;
    if args.parts.iter().any(|&part| part != Part::Listing) {
        let comparison = Comparison::start(harness, &cassandra, args.connections)?;
        comparison.warm_up(args.channels[0])?;
        if args.parts.contains(&Part::Sends) {
            comparison.compare_concurrent_sends(&args.channels)?;
        }
        if args.parts.contains(&Part::LoneSend) {
            comparison.compare_lone_sends()?;
        }
    }
    if args.parts.contains(&Part::Listing) {
        measure_listing(harness, &cassandra)?;
    }
    Ok(())
}

fn start_server<'a>(harness: &'a Harness, cassandra: &Cluster, keyspace: &str) -> Result<Server<'a>> {
    let server = Server::start(harness, &format!("--store {}", cassandra.format_url(keyspace)))?;
    wait_for_slot_balance(slice::from_ref(&server))?;
    Ok(server)
}

/// Throng and the direct client, each with its own keyspace on `database`.
struct Comparison<'a> {
    harness: &'a Harness,
    database: &'a Node,
    direct: DirectClient,
    server: Server<'a>,
    connections: u32,
}

/// The result of one run of direct inserts or sends.
struct Cost {
    per_second: f64,
    cpu_micros_per_operation: f64,
}

struct SendRun {
    cost: Cost,
    error_count: f64,
    /// The increases of [`STORE_READS`], [`STORE_WRITES`] and [`STORE_ROWS_WRITTEN`] per send.
    store_counts: [f64; 3],
}

impl<'a> Comparison<'a> {
    fn start(harness: &'a Harness, cassandra: &'a Cluster, connections: u32) -> Result<Self> {
        Ok(Self {
            harness,
            database: &cassandra.nodes()[0],
            direct: DirectClient::new(harness, cassandra.format_url(DIRECT_KEYSPACE))?,
            server: start_server(harness, cassandra, SEND_KEYSPACE)?,
            connections,
        })
    }

    /// Runs both loads until the JVM has compiled their hot paths, and leaves no deferred work.
    fn warm_up(&self, channel_count: u64) -> Result<()> {
        measure_after_warmup(|| self.direct.measure_rate("insert", self.connections))?;
        measure_after_warmup(|| Ok(self.run_sends(channel_count)?.per_second))?;
        self.wait_for_deferred_writes()?;
        let keyspaces = [DIRECT_KEYSPACE, SEND_KEYSPACE];
        keyspaces.iter().try_for_each(|keyspace| self.database.disable_compaction(keyspace))?;
        keyspaces.iter().try_for_each(|keyspace| self.database.flush_keyspace(keyspace))
    }

    fn compare_concurrent_sends(&self, channel_counts: &[u64]) -> Result<()> {
        let (mut inserts, mut sends) = (Vec::new(), Vec::new());
        for _ in 0..RUN_COUNT {
            inserts.push(self.measure_inserts()?);
            sends.push(self.measure_sends(channel_counts[0])?);
        }
        print_send_table(channel_counts[0], &sends, &inserts);
        for &channel_count in &channel_counts[1..] {
            print_send_table(channel_count, &[self.measure_sends(channel_count)?], &inserts);
        }
        Ok(())
    }

    fn measure_inserts(&self) -> Result<Cost> {
        let (per_second, cpu_micros) =
            self.measure_cpu_micros(DIRECT_KEYSPACE, || self.direct.measure_rate("insert", self.connections))?;
        let insert_count = per_second * self.harness.seconds as f64 + SETUP_INSERT_COUNT;
        Ok(Cost { per_second, cpu_micros_per_operation: cpu_micros / insert_count })
    }

    fn measure_sends(&self, channel_count: u64) -> Result<SendRun> {
        let before = self.read_store_counters()?;
        let (load, cpu_micros) = self.measure_cpu_micros(SEND_KEYSPACE, || {
            let load = self.run_sends(channel_count)?;
            self.wait_for_deferred_writes().map(|()| load)
        })?;
        let after = self.read_store_counters()?;
        Ok(SendRun {
            cost: Cost { per_second: load.per_second, cpu_micros_per_operation: cpu_micros / load.succeeded },
            error_count: load.errors,
            store_counts: array::from_fn(|index| (after[index] - before[index]) / load.succeeded),
        })
    }

    /// Runs `work` and flushes `keyspace`. Returns the result of `work`, and Cassandra's CPU time for both.
    fn measure_cpu_micros<T>(&self, keyspace: &str, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
        let before = read_cpu_seconds(self.database.pid())?;
        let result = work()?;
        self.database.flush_keyspace(keyspace)?;
        Ok((result, 1e6 * (read_cpu_seconds(self.database.pid())? - before)))
    }

    /// A failed send is counted, and does not fail the run.
    fn run_sends(&self, channel_count: u64) -> Result<Load> {
        let (connections, seconds) = (self.connections, self.harness.seconds);
        let scenario = format!("send --channels {channel_count} --connections {connections} --seconds {seconds}");
        let load = self.server.run_scenario(&scenario)?.loads.remove(0);
        if let Some(error) = &load.first_error {
            eprintln!("{} requests of `{scenario}` failed, the first with: {error}", load.errors);
        }
        Ok(load)
    }

    fn read_store_counters(&self) -> Result<[f64; 3]> {
        self.server.read_metrics([STORE_READS, STORE_WRITES, STORE_ROWS_WRITTEN])
    }

    /// Waits until no store write has started or completed for [`IDLE_DURATION`].
    fn wait_for_deferred_writes(&self) -> Result<()> {
        let (mut previous, mut changed_at) = (None, Instant::now());
        wait_until(&format!("{STORE_WRITES} to stop rising"), || {
            thread::sleep(METRICS_POLL_INTERVAL);
            let current = Some(self.server.read_metrics([STORE_WRITES, STORE_ROWS_WRITTEN])?);
            if current != previous {
                (previous, changed_at) = (current, Instant::now());
            }
            Ok(changed_at.elapsed() >= IDLE_DURATION)
        })
    }

    fn compare_lone_sends(&self) -> Result<()> {
        let mut connection = self.server.connect();
        let (mut read_counts, mut write_counts) = (Vec::new(), Vec::new());
        for _ in 0..LONE_SEND_COUNT {
            let nonce = format!("{:032x}", fastrand::u128(..));
            let body = json!({"author_id": "ada", "content": "Is anybody there?", "nonce": nonce});
            let [reads_before, writes_before, _] = self.read_store_counters()?;
            connection.post("/v1/channels/lone/messages", &body.to_string())?;
            let [reads, writes, _] = self.read_store_counters()?;
            read_counts.push(reads - reads_before);
            write_counts.push(writes - writes_before);
        }
        // The median excludes the author's first send, and the few that overlap the deferred write of earlier ones.
        let [read_count, write_count] = [read_counts, write_counts].map(|counts| compute_quantile(&counts, 0.5));
        ensure!(write_count > 0.0, "{STORE_WRITES} did not rise during an acknowledged send");
        print_heading("A lone send, by an author who has written in the channel");
        Row::new("store writes before the acknowledgement, p50", write_count).print_with_maximum(1.0);
        Row::new("store reads, p50", read_count).print_with_maximum(0.0);

        self.wait_for_deferred_writes()?;
        let inserts_per_second = self.direct.measure_rate("insert", 1)?;
        let sends_per_second = self.server.run_sustained_load("send --channels 1 --connections 1")?.per_second;
        Row::new("mean latency, ms", 1e3 / sends_per_second)
            .compare_with("a lone direct insert", 1e3 / inserts_per_second)
            .print();
        Ok(())
    }
}

fn print_send_table(channel_count: u64, sends: &[SendRun], inserts: &[Cost]) {
    let compare = |label, get_value: fn(&Cost) -> f64| {
        Row::from_runs(label, sends.iter().map(|run| get_value(&run.cost)))
            .compare_with_runs("direct inserts", inserts.iter().map(get_value))
    };
    let cpu = compare("database CPU per send, µs", |cost| cost.cpu_micros_per_operation);
    let rate = compare("sends/s", |cost| cost.per_second);
    print_heading(&format!("Sends with a nonce, --channels {channel_count}"));
    if channel_count == TARGET_CHANNEL_COUNT {
        cpu.print_with_maximum(0.5);
        rate.print_with_minimum(0.8);
    } else {
        cpu.print();
        rate.print();
    }
    for (index, label) in ["store reads per send", "store writes per send", "rows per send"].into_iter().enumerate() {
        Row::from_runs(label, sends.iter().map(|run| run.store_counts[index])).print();
    }
    Row::new("failed sends", sends.iter().map(|run| run.error_count).sum()).print_with_maximum(0.0);
}

/// Throng's metrics count calls and not rows, so the rows are counted by Cassandra.
fn measure_listing(harness: &Harness, cassandra: &Cluster) -> Result<()> {
    let Dataset { channels, messages_per_channel } = LISTING_DATASET;
    let mut server = start_server(harness, cassandra, LISTING_KEYSPACE)?;
    server.import(LISTING_DATASET)?;
    server.restart()?;
    wait_for_slot_balance(slice::from_ref(&server))?;

    let count_rows_read = || cassandra.nodes()[0].count_rows_read(LISTING_KEYSPACE, "messages");
    let (rows_before, reads_before) = (count_rows_read()?, server.read_metric(STORE_READS)?);
    let listed_count = count_listed_channels(&server)?;
    ensure!(listed_count == channels, "listed {listed_count} channels with a `last_message_id`, expected {channels}");
    let (row_count, read_count) = (count_rows_read()? - rows_before, server.read_metric(STORE_READS)? - reads_before);
    print_heading(&format!("Listing {channels} cold channels of {messages_per_channel} messages each"));
    Row::new("message rows read, at most", row_count).print_with_maximum(channels as f64);
    Row::new("store reads, of all tables", read_count).print();
    Ok(())
}

/// Reads every page of `/v1/channels`, and returns the number of channels that have a `last_message_id`.
fn count_listed_channels(server: &Server) -> Result<u64> {
    let mut connection = server.connect();
    let (mut path, mut channel_count) = ("/v1/channels".to_owned(), 0);
    loop {
        let page: Value = serde_json::from_str(&connection.get(&path)?)?;
        let channels = page["channels"].as_array().context("the list has no `channels` array")?;
        channel_count += channels.iter().filter(|channel| channel["last_message_id"].is_string()).count() as u64;
        let Some(cursor) = page["next_cursor"].as_str() else { return Ok(channel_count) };
        path = format!("/v1/channels?cursor={cursor}");
    }
}
