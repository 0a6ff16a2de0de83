//! The peak memory of the process while each route is driven at its documented limits, from up to 900 connections.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::harness::Harness;
use super::harness::server::Server;
use crate::workspace::{RunCommand, create_command};

/// The process may exceed `--memory` by this factor.
const MAX_MEMORY_RATIO: f64 = 1.2;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Throng's --memory
    #[arg(long, default_value_t = 64)]
    memory_mib: u32,
    /// Run only the loads whose names contain this
    #[arg(long, default_value = "")]
    filter: String,
}

#[derive(Deserialize)]
struct LoadReport {
    status_alone: Option<u16>,
    request_count: u64,
    served_count: u64,
    probe_count: u64,
    served_probe_count: u64,
}

pub(super) fn run(Args { memory_mib, filter }: &Args, harness: &Harness) -> Result<()> {
    let generator = harness.find_or_build_program("limits-bench")?;
    let mut server = Server::start(harness, "--timeout 60s")?;
    let address = server.process.address.to_string();
    let load_names = create_command(&generator).arg(&address).capture_output()?;
    server.settings = format!("--memory {memory_mib}MiB");

    println!("\n## Every route at its limits, under --memory {memory_mib}MiB\n");
    println!("| load | status alone | served | small sends served | peak MiB |\n|---|--:|--:|--:|--:|");
    let mut exceeded = Vec::new();
    for name in load_names.lines().filter(|name| name.contains(filter)) {
        server.restart()?;
        let report =
            create_command(&generator).args([&address, name, &harness.seconds.to_string()]).capture_output()?;
        let LoadReport { status_alone, request_count, served_count, probe_count, served_probe_count } =
            serde_json::from_str(&report)?;
        let peak_mib = server.process.read_peak_memory()? / f64::from(1 << 20);
        let status_alone = status_alone.map_or("none".into(), |status| status.to_string());
        println!(
            "| {name} | {status_alone} | {served_count} of {request_count} | {served_probe_count} of {probe_count} \
             | {peak_mib:.0} |"
        );
        exceeded.extend((peak_mib > f64::from(*memory_mib) * MAX_MEMORY_RATIO).then_some(name));
    }
    ensure!(exceeded.is_empty(), "these loads exceeded --memory times {MAX_MEMORY_RATIO}:\n{}", exceeded.join("\n"));
    Ok(())
}
