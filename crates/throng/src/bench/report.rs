//! The report of a run, as text or JSON.

use std::fmt;

use anyhow::{Result, bail};
use indicatif::HumanCount;
use serde::Serialize;

use super::latency::Measurement;

#[derive(Serialize)]
pub(super) struct Report {
    /// A description of the workload.
    pub(super) summary: String,
    pub(super) loads: Vec<Measurement>,
    /// The HTTP requests of all the loads.
    pub(super) requests: u64,
    /// Summed over the cluster during the run, so it includes other traffic.
    pub(super) store_reads: u64,
    pub(super) store_writes: u64,
    pub(super) store_reads_per_request: f64,
    pub(super) store_writes_per_request: f64,
}

impl Report {
    /// Fails if any request did.
    pub(super) fn check_errors(&self) -> Result<()> {
        for Measurement { name, errors, first_error, .. } in &self.loads {
            if let Some(first) = first_error {
                bail!("{} {name} failed, the first with: {first}", HumanCount(*errors));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}\n", self.summary)?;
        write_row(f, "", ["succeeded", "a second", "p50 ms", "p99 ms", "p99.9 ms", "max ms", "errors"])?;
        for load in &self.loads {
            let [succeeded, rate, errors] =
                [load.succeeded, load.per_second.round() as u64, load.errors].map(|n| HumanCount(n).to_string());
            let [p50, p99, p999, max] =
                [load.p50_ms, load.p99_ms, load.p999_ms, load.max_ms].map(|ms| format!("{ms:.2}"));
            write_row(f, load.name, [succeeded, rate, p50, p99, p999, max, errors])?;
        }
        writeln!(f, "\nrequests     {:>11}", HumanCount(self.requests).to_string())?;
        for (name, count, per_request) in [
            ("store reads", self.store_reads, self.store_reads_per_request),
            ("store writes", self.store_writes, self.store_writes_per_request),
        ] {
            writeln!(f, "{name:<13}{:>11}   {per_request:.5} a request", HumanCount(count).to_string())?;
        }
        Ok(())
    }
}

fn write_row(f: &mut fmt::Formatter, name: &str, cells: [impl fmt::Display; 7]) -> fmt::Result {
    write!(f, "{name:<13}")?;
    cells.iter().try_for_each(|cell| write!(f, "{cell:>11}"))?;
    writeln!(f)
}
