//! Durable sends, compared with PostgreSQL's prepared inserts. Only Throng's sends have a nonce.

use anyhow::Result;

use super::baselines::postgres::{CONTENT, Postgres};
use super::harness::Harness;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of concurrent sends; PostgreSQL accepts up to 97
    #[arg(long, default_value_t = 64)]
    connections: u32,
}

pub(super) fn run(&Args { connections }: &Args, harness: &Harness) -> Result<()> {
    print_heading(&format!("Durable sends from {connections} connections"));
    for (channels, label) in [(1_000, "over 1,000 channels"), (1, "into one channel")] {
        let sends = Server::start(harness, "")?
            .run_sustained_load(&format!("send --channels {channels} --connections {connections}"))?;
        let script = format!(
            "\\set channel random(1, {channels})
             \\set author random(1, 100)
             INSERT INTO messages VALUES (:channel, nextval('ids'), :author, '{CONTENT}') RETURNING id"
        );
        let inserts = Postgres::start(harness)?.measure_rate(connections, &script)?;
        Row::new(&format!("sends/s {label}"), sends.per_second)
            .compare_with("PostgreSQL", inserts)
            .print_with_minimum(2.0);
        Row::new("their p99, ms", sends.p99_ms).print();
    }
    Ok(())
}
