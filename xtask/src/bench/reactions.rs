//! Durable reactions to one message. Only Throng maintains counts per emoji and also serves 1,000 page reads per
//! second.

use anyhow::Result;

use super::baselines::postgres::Postgres;
use super::baselines::redis::{DURABLE, Redis};
use super::harness::Harness;
use super::harness::report::Report;
use super::harness::table::{Row, print_heading};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of concurrent reactions; PostgreSQL accepts up to 97
    #[arg(long, default_value_t = 64)]
    connections: u32,
}

pub(super) fn run(&Args { connections }: &Args, harness: &Harness) -> Result<()> {
    let report =
        Report::run_scenario(harness, &format!("reactions --connections {connections} --seconds {}", harness.seconds))?
            .require_success()?;
    let reactions = &report.loads[0];
    let pages = &report.loads[1];
    let redis = Redis::start(harness, DURABLE)?
        .measure_rate(&format!("-c {connections} -r 1000000000 SADD tada __rand_int__"))?;
    let insert = "INSERT INTO reactions VALUES (1, nextval('ids'), 'tada') ON CONFLICT DO NOTHING";
    let postgres = Postgres::start(harness)?.measure_rate(connections, insert)?;

    print_heading(&format!("Reactions to one message from {connections} connections"));
    Row::new("reactions/s", reactions.per_second).print_with_minimum(30_000.0);
    Row::new("reactions/s", reactions.per_second).compare_with("Redis, appendfsync always", redis).print();
    Row::new("reactions/s", reactions.per_second).compare_with("PostgreSQL", postgres).print();
    Row::new("reactions per store write", reactions.succeeded / report.store_writes).print();
    Row::new("p99 of the page meanwhile, ms", pages.p99_ms).print();
    Ok(())
}
