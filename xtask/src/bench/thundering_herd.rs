//! The store reads that a burst of concurrent readers causes on a server with empty caches.

use anyhow::Result;

use super::harness::Harness;
use super::harness::report::Report;
use super::harness::table::{Row, print_heading};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of concurrent readers
    #[arg(long, default_value_t = 50_000)]
    readers: u64,
}

pub(super) fn run(&Args { readers }: &Args, harness: &Harness) -> Result<()> {
    let run_cold = |scenario: String| Report::run_scenario(harness, &scenario)?.require_success();
    print_heading(&format!("{readers} readers at once, from cold"));
    for (page, option) in [("the newest page", ""), ("a deep page", "--deep")] {
        let report = run_cold(format!("stampede --readers {readers} {option}"))?;
        Row::new(&format!("store reads for {page}"), report.store_reads).print_with_maximum(10.0);
        Row::new("ms until the last response", report.loads[0].max_ms).print();
    }
    let report = run_cold(format!("stampede --readers {readers} --sends 100"))?;
    Row::new("store reads per reader, with 100 sends/s", report.store_reads_per_request).print_with_maximum(0.01);

    let report = run_cold(format!("announcement --members {readers}"))?;
    print_heading(&format!("One @everyone, and {readers} members load badges, open the channel, react and ack"));
    Row::new("ms until the last member finishes", report.loads[0].max_ms).print();
    Row::new("store reads", report.store_reads).print();
    Row::new("store writes", report.store_writes).print();
    Row::new("p99 of a quiet channel meanwhile, ms", report.loads[1].p99_ms).print();
    Ok(())
}
