//! The unread counts of a user who has read nothing in many channels, so that every count reaches its cap of 100.

use anyhow::{Result, ensure};

use super::baselines::postgres::Postgres;
use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile, measure_seconds};

const READ_STATES_PATH: &str = "/v1/users/0/read-states?limit=1000";
const WARM_REQUEST_COUNT: usize = 500;
/// Unlike Throng, this query does not count mentions.
const POSTGRES_QUERY: &str = "SELECT channel_id, last_read_id,
    (SELECT max(id) FROM messages m WHERE m.channel_id = s.channel_id),
    (SELECT count(*) FROM (SELECT FROM messages m
        WHERE m.channel_id = s.channel_id AND id > last_read_id AND author_id <> user_id LIMIT 100) unread)
    FROM read_states s WHERE user_id = 0";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of channels that the user is a member of
    #[arg(long, default_value_t = 1_000, value_parser = clap::value_parser!(u64).range(1..=1_000))]
    channels: u64,
    /// Messages per channel, more than a channel caches; a second store has ten times as many
    #[arg(long, default_value_t = 150, value_parser = clap::value_parser!(u64).range(150..))]
    messages: u64,
}

struct Measurement {
    cold_reads: f64,
    cold_ms: f64,
    warm_ms: Vec<f64>,
}

pub(super) fn run(&Args { channels, messages }: &Args, harness: &Harness) -> Result<()> {
    let dataset = Dataset { channels, messages_per_channel: messages };
    let small_store = measure_badges(harness, dataset)?;
    let large_store = measure_badges(harness, Dataset { messages_per_channel: messages * 10, ..dataset })?;
    let postgres = Postgres::start(harness)?;
    postgres.execute_sql(&format!("INSERT INTO read_states SELECT 0, generate_series(0, {channels} - 1), 0"))?;
    postgres.load(dataset)?;
    let postgres_ms = 1e3 / postgres.measure_rate(1, POSTGRES_QUERY)?;

    print_heading(&format!("The badges of a user in {channels} channels of {messages} messages"));
    Row::new("p50 when warm, ms", compute_quantile(&small_store.warm_ms, 0.5)).print_with_maximum(2.0);
    Row::new("p99 when warm, ms", compute_quantile(&small_store.warm_ms, 0.99)).print();
    let mean_ms = small_store.warm_ms.iter().sum::<f64>() / WARM_REQUEST_COUNT as f64;
    Row::new("mean when warm, ms", mean_ms).compare_with("PostgreSQL", postgres_ms).print();
    Row::new("ms from cold", small_store.cold_ms).print();
    Row::new("store reads from cold, with ten times the messages", large_store.cold_reads)
        .compare_with("the first store", small_store.cold_reads)
        .print_with_maximum(1.1);
    Ok(())
}

fn measure_badges(harness: &Harness, dataset: Dataset) -> Result<Measurement> {
    let mut server = Server::start(harness, "")?;
    server.import(dataset)?;
    server.add_members(dataset.channels, 0..1)?;
    server.restart()?;
    let reads_before = server.read_metric("throng_store_reads_total")?;
    let mut connection = server.connect();
    let mut call = || measure_seconds(|| connection.get(READ_STATES_PATH)).map(|seconds| seconds * 1e3);
    let cold_ms = call()?;
    let cold_reads = server.read_metric("throng_store_reads_total")? - reads_before;
    let warm_ms = (0..WARM_REQUEST_COUNT).map(|_| call()).collect::<Result<_>>()?;
    let capped_count = connection.get(READ_STATES_PATH)?.matches(r#""unread_count":100"#).count() as u64;
    ensure!(capped_count == dataset.channels, "only {capped_count} badges show 100 unread messages");
    Ok(Measurement { cold_reads, cold_ms, warm_ms })
}
