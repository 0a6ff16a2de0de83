//! Pages at a random cursor, and disk space, compared with PostgreSQL with the same messages.

use std::ops::Range;

use anyhow::Result;

use super::baselines::postgres::Postgres;
use super::harness::dataset::Dataset;
use super::harness::process::parse_number_after;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile};
use crate::workspace::{RunCommand, create_command};

/// Each store is measured at each of these connection counts. The first runs also warm its caches.
const CONNECTION_COUNTS: [u32; 4] = [64, 64, 64, 16];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of stored messages
    #[arg(long, default_value_t = 3_000_000)]
    messages: u64,
    /// Throng's --memory
    #[arg(long, default_value = "1GiB")]
    memory: String,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let dataset = Dataset::with_message_count(args.messages);
    let mut server = Server::start(harness, &format!("--memory {}", args.memory))?;
    server.import(dataset)?;
    server.restart()?;
    let pages = measure_rates(|connections| {
        Ok(server.run_sustained_load(&format!("history --existing --connections {connections}"))?.per_second)
    })?;
    server.process.stop("TERM")?;
    let bytes = parse_number_after(
        "",
        &create_command("du").args(["--summarize", "--block-size=1"]).arg(server.directory()).capture_output()?,
    )?;

    let postgres = Postgres::start(harness)?;
    postgres.load(dataset)?;
    let (last_channel, Range { start, end }) = (dataset.channels - 1, dataset.get_id_range());
    let script = format!(
        "\\set channel random(0, {last_channel})
         \\set before random({start}, {end})
         SELECT * FROM messages WHERE channel_id = :channel AND id < :before ORDER BY id DESC LIMIT 50"
    );
    let selects = measure_rates(|connections| postgres.measure_rate(connections, &script))?.best;
    let table_bytes = parse_number_after("", &postgres.execute_sql("SELECT pg_total_relation_size('messages')")?)?;
    let content_bytes =
        parse_number_after("", &postgres.execute_sql("SELECT avg(octet_length(content)) FROM messages")?)?;

    print_heading(&format!("{} messages of {content_bytes:.0} bytes on average", dataset.count_messages()));
    Row::new("pages/s at a random cursor", pages.best).compare_with("PostgreSQL", selects).print_with_minimum(2.0);
    Row::new("in the first run after a start, while PostgreSQL is warm", pages.first)
        .compare_with("PostgreSQL", selects)
        .print();
    Row::new("bytes on disk per message", bytes / dataset.count_messages())
        .compare_with("PostgreSQL, without its WAL", table_bytes / dataset.count_messages())
        .print_with_maximum(0.5);
    Ok(())
}

struct Rates {
    first: f64,
    best: f64,
}

fn measure_rates(rate: impl Fn(u32) -> Result<f64>) -> Result<Rates> {
    let rates = CONNECTION_COUNTS.into_iter().map(rate).collect::<Result<Vec<_>>>()?;
    Ok(Rates { first: rates[0], best: compute_quantile(&rates, 1.0) })
}
