//! The time from starting the process to its first page, on a large store.

use anyhow::Result;

use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, measure_seconds};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of stored messages
    #[arg(long, default_value_t = 30_000_000)]
    messages: u64,
    /// Throng's --memory
    #[arg(long, default_value = "1GiB")]
    memory: String,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let dataset = Dataset::with_message_count(args.messages);
    let mut server = Server::start(harness, &format!("--memory {}", args.memory))?;
    server.import(dataset)?;
    print_heading(&format!("A start on {} messages", dataset.count_messages()));
    stop_and_start(&mut server, "KILL", "s to the first page, after a kill that follows the import")?;
    Row::new("pages/s at a random cursor", server.run_sustained_load("history --existing")?.per_second).print();
    Row::new("sends/s", server.run_sustained_load("send")?.per_second).print();
    stop_and_start(&mut server, "KILL", "s to the first page, after a kill that follows those")?;
    stop_and_start(&mut server, "TERM", "s to the first page, after a graceful shutdown")
}

fn stop_and_start(server: &mut Server, signal: &str, label: &str) -> Result<()> {
    server.process.stop(signal)?;
    let seconds =
        measure_seconds(|| server.launch(None).and_then(|()| server.connect().get("/v1/channels/0/messages")))?;
    Row::new(label, seconds).print_with_maximum(2.0);
    Ok(())
}
