//! Delivery latency and memory with many open event streams.

use anyhow::Result;

use super::harness::Harness;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of open streams
    #[arg(long, default_value_t = 10_000)]
    streams: u32,
}

pub(super) fn run(&Args { streams }: &Args, harness: &Harness) -> Result<()> {
    let server = Server::start(harness, "")?;
    // Excludes one-time allocations from the memory per stream.
    server.run_scenario("events --streams 1 --messages 1")?;
    let before = server.process.read_memory()?;
    let report = server
        .run_scenario(&format!("events --streams {streams} --rate 4 --messages {}", harness.seconds * 4))?
        .require_success()?;
    print_heading(&format!("Four messages a second to {streams} streams"));
    Row::new("p50 from the send to a delivery, ms", report.loads[0].p50_ms).print();
    Row::new("p99, ms", report.loads[0].p99_ms).print_with_maximum(100.0);
    Row::new("kB per stream, at the peak", (server.process.read_peak_memory()? - before) / f64::from(streams) / 1e3)
        .print_with_maximum(32.0);
    Ok(())
}
