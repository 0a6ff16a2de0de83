//! `throng export`, and `throng import` of that file into an empty server.

use anyhow::Result;
use tempfile::TempDir;

use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, measure_seconds};
use crate::workspace::RunCommand;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of stored messages
    #[arg(long, default_value_t = 1_000_000)]
    messages: u64,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let dataset = Dataset::with_message_count(args.messages);
    let directory = TempDir::new()?;
    let mut source = Server::start(harness, "")?;
    source.import(dataset)?;
    print_heading(&format!("Export and import of {} messages", dataset.count_messages()));
    for name in ["export.jsonl", "export.jsonl.zst"] {
        let file = directory.path().join(name);
        source.restart()?;
        let seconds = measure_seconds(|| source.create_client_command("export").arg(&file).capture_output())?;
        Row::new(&format!("messages/s out, to {name}"), dataset.count_messages() / seconds)
            .print_with_minimum(200_000.0);
        let target = Server::start(harness, "")?;
        let seconds = measure_seconds(|| target.create_client_command("import").arg(&file).capture_output())?;
        Row::new("messages/s in, from that file", dataset.count_messages() / seconds).print_with_minimum(100_000.0);
    }
    Ok(())
}
