//! A move from a data directory to Cassandra under concurrent sends, compared with `throng migrate` on the same rows.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile, measure_seconds};
use crate::cassandra::{Cluster, Options};
use crate::http::Connection;
use crate::workspace::{RunCommand, create_command};

const SEND_BODY: &str = r#"{"author_id":"probe","content":"Is anybody there?"}"#;
const SEND_INTERVAL: Duration = Duration::from_millis(4);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of stored messages
    #[arg(long, default_value_t = 1_000_000)]
    messages: u64,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let cassandra = Cluster::start(Options { heap_mib: 4096, ..Options::default() })?;
    let server = Server::start(harness, "")?;
    let dataset = Dataset::with_message_count(args.messages);
    server.import(dataset)?;
    let mut send_connection = server.connect();
    let mut status_connection = server.connect();
    let started_at = Instant::now();
    let before_move = send_while(&mut send_connection, || Ok(started_at.elapsed().as_secs() < harness.seconds))?;

    status_connection.post("/v1/move", &json!({ "to": cassandra.format_url("moved") }).to_string())?;
    let mut get_status = || Ok::<Value, anyhow::Error>(serde_json::from_str(&status_connection.get("/v1/move")?)?);
    let started_at = Instant::now();
    let during_copy = send_while(&mut send_connection, || Ok(get_status()?["phase"] == "copying"))?;
    let copy_seconds = started_at.elapsed().as_secs_f64();
    let after_copy = send_while(&mut send_connection, || Ok(get_status()?["phase"] != "done"))?;
    let seconds = started_at.elapsed().as_secs_f64();
    let rows = get_status()?["rows_copied"].as_f64().context("the move status has no `rows_copied`")?;

    let from = cassandra.format_url("moved");
    let to = cassandra.format_url("migrated");
    let directory = tempfile::tempdir()?;
    let migrate = |extra_args: &[&str]| {
        create_command(&harness.throng)
            .current_dir(&directory)
            .args(["migrate", "--from", &from, "--to", &to])
            .args(extra_args)
            .capture_output()
    };
    migrate(&["--schema-only"])?;
    let migrator_rate = rows / measure_seconds(|| migrate(&[]))?;

    print_heading(&format!("A move of {} messages from a data directory to Cassandra", dataset.count_messages()));
    Row::new("rows/s copied", rows / copy_seconds)
        .compare_with("throng migrate", migrator_rate)
        .print_with_minimum(0.5);
    Row::new("p99 of a send during the copy, ms", compute_quantile(&during_copy, 0.99))
        .compare_with("before the move", compute_quantile(&before_move, 0.99))
        .print_with_maximum(2.0);
    Row::new("the longest send in the verification and the cutover, ms", compute_quantile(&after_copy, 1.0))
        .print_with_maximum(2000.0);
    Row::new("s for the whole move", seconds).print();
    Ok(())
}

/// Sends messages while `should_continue` returns true, and returns each latency in milliseconds. Fails if a send does.
fn send_while(send_connection: &mut Connection, mut should_continue: impl FnMut() -> Result<bool>) -> Result<Vec<f64>> {
    let mut millis = Vec::new();
    while should_continue()? {
        for channel in 0..25 {
            millis.push(
                1e3 * measure_seconds(|| send_connection.post(&format!("/v1/channels/{channel}/messages"), SEND_BODY))?,
            );
            thread::sleep(SEND_INTERVAL);
        }
    }
    Ok(millis)
}
