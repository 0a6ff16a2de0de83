//! The peak memory of the process while many channels are written and read.

use anyhow::{Result, ensure};

use super::harness::Harness;
use super::harness::dataset::Dataset;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of channels that are written and read
    #[arg(long, default_value_t = 1_000_000)]
    channels: u64,
    /// Throng's --memory
    #[arg(long, default_value_t = 256)]
    memory_mib: u32,
}

pub(super) fn run(&Args { channels, memory_mib }: &Args, harness: &Harness) -> Result<()> {
    let server = Server::start(harness, &format!("--memory {memory_mib}MiB"))?;
    print_heading(&format!("{channels} channels"));
    server.import(Dataset { channels, messages_per_channel: 1 })?;
    print_peak_memory(&server, memory_mib, "peak MiB, once each has a message")?;

    let mut connection = server.connect();
    for first in (0..channels).step_by(1_000) {
        let requests: Vec<_> = (first..channels).take(1_000).map(|id| format!(r#"{{"channel_id":{id}}}"#)).collect();
        let pages = connection.post("/v1/pages", &format!(r#"{{"requests":[{}]}}"#, requests.join(",")))?;
        ensure!(pages.matches(r#""author_id":"#).count() == requests.len(), "a page lacks its message: {pages:.500}");
    }
    print_peak_memory(&server, memory_mib, "and once each has been read")?;

    let calls = server.run_sustained_load(&format!("mixed --channels {channels}"))?;
    print_peak_memory(&server, memory_mib, "and after Zipf traffic, half sends and half pages")?;
    Row::new("calls/s of that traffic", calls.per_second).print();
    Ok(())
}

/// Prints the server's peak memory so far, compared with `memory_mib`.
pub(super) fn print_peak_memory(server: &Server, memory_mib: u32, label: &str) -> Result<()> {
    Row::new(label, server.process.read_peak_memory()? / f64::from(1 << 20))
        .compare_with("--memory", memory_mib.into())
        .print_with_maximum(1.2);
    Ok(())
}
