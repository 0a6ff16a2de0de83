//! Sends and cold pages at half of their maximum rate. Latency is measured from a request's scheduled time, so it
//! includes up to 1 ms of the generator's timer delay.

use anyhow::Result;

use super::harness::dataset::Dataset;
use super::harness::process::wait_until;
use super::harness::server::Server;
use super::harness::table::{Row, print_heading};
use super::harness::{Harness, compute_quantile, run_concurrently};

/// The name, scenario and p99 target in milliseconds of each workload.
const WORKLOADS: [(&str, &str, f64); 2] = [("cold pages", "history --existing", 15.0), ("sends", "send", 5.0)];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of stored messages
    #[arg(long, default_value_t = 3_000_000)]
    messages: u64,
    /// Throng's --memory
    #[arg(long, default_value = "256MiB")]
    memory: String,
    /// Then run both together for this long, each at a quarter of its highest rate; 1200 includes many compactions
    #[arg(long, value_name = "SECONDS")]
    soak: Option<u64>,
}

pub(super) fn run(args: &Args, harness: &Harness) -> Result<()> {
    let server = Server::start(harness, &format!("--memory {}", args.memory))?;
    let dataset = Dataset::with_message_count(args.messages);
    server.import(dataset)?;
    print_heading(&format!("Half of the highest load, on {} messages in {}", dataset.count_messages(), args.memory));
    let mut max_rates = Vec::new();
    for (name, scenario, p99_ms) in WORKLOADS {
        let rate = server.run_sustained_load(scenario)?.per_second;
        let half = server.run_sustained_load(&format!("{scenario} --rate {:.0}", rate / 2.0))?;
        Row::new(&format!("{name}/s"), half.per_second).compare_with("the highest rate", rate).print();
        Row::new("their p50, ms", half.p50_ms).print();
        Row::new("their p99, ms", half.p99_ms).print_with_maximum(p99_ms);
        max_rates.push(rate);
    }
    drop(server);
    args.soak.map_or(Ok(()), |seconds| run_soak_test(args, harness, &max_rates, seconds))
}

/// Uses a new store, so that only the dataset's channels are read.
fn run_soak_test(args: &Args, harness: &Harness, max_rates: &[f64], seconds: u64) -> Result<()> {
    let server = Server::start(harness, &format!("--memory {}", args.memory))?;
    server.import(Dataset::with_message_count(args.messages))?;
    let reports = run_concurrently(WORKLOADS.into_iter().zip(max_rates), |((_, scenario, _), rate)| {
        // The reader lists the channels first, and must not find those of the sender.
        let is_reading = || Ok(server.read_metric("throng_pages_served_total")? > 0.0);
        wait_until("the first page", || if scenario == "send" { is_reading() } else { Ok(true) })?;
        server.run_scenario(&format!("{scenario} --rate {:.0} --seconds {seconds}", rate / 4.0))
    })?;
    print_heading(&format!("Both together for {seconds} s"));
    for ((name, _, p99_ms), report) in WORKLOADS.into_iter().zip(reports) {
        let load = &report.loads[0];
        let by_second = &load.p99_ms_by_second;
        let (first, second) = by_second.split_at(by_second.len() / 2);
        Row::new(&format!("{name}/s"), load.per_second).print();
        Row::new("those that failed", load.errors).print_with_maximum(0.0);
        Row::new("their p99, ms", load.p99_ms).print_with_maximum(p99_ms);
        Row::new("the p99 of the median second in the second half, ms", compute_quantile(second, 0.5))
            .compare_with("the first half", compute_quantile(first, 0.5))
            .print();
        Row::new("the p99 of the worst second, ms", compute_quantile(by_second, 1.0)).print();
    }
    Ok(())
}
