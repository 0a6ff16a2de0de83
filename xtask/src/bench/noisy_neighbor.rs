//! A quiet channel while another is overloaded. Each has its own load generator, so they share only the server.

use anyhow::Result;

use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, run_concurrently};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of connections to the overloaded channel
    #[arg(long, default_value_t = 512)]
    connections: u32,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let server = Server::start(harness, "")?;
    let reports = run_concurrently([format!("--connections {}", args.connections), "--rate 200".into()], |load| {
        server.run_scenario(&format!("mixed --channels 1 --seconds {} {load}", harness.seconds))
    })?;
    let noisy = &reports[0].loads[0];
    let quiet = &reports[1].loads[0];
    print_heading("One channel overloaded with reads and sends, and one with 200 calls/s");
    Row::new("calls/s of the overloaded channel", noisy.per_second).print();
    Row::new("failed calls of the overloaded channel", noisy.errors).print();
    Row::new("failed calls of the quiet channel", quiet.errors).print_with_maximum(0.0);
    Row::new("p99 of the quiet channel, ms", quiet.p99_ms)
        .compare_with("the overloaded channel", noisy.p99_ms)
        .print_with_maximum(1.0);
    Ok(())
}
