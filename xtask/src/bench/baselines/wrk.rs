//! wrk, a closed-loop load generator for one URL.

use std::net::SocketAddr;

use anyhow::{Result, ensure};

use crate::bench::harness::Harness;
use crate::bench::harness::process::{parse_number_after, pin_to_core};
use crate::tools::{self, WRK};
use crate::workspace::{RunCommand, create_command};

/// Returns requests per second over 64 connections, with wrk on core 1. Fails if any request fails.
pub(crate) fn measure_rate(harness: &Harness, address: SocketAddr, path: &str, header: Option<&str>) -> Result<f64> {
    tools::require(&[WRK])?;
    let mut wrk = create_command("wrk");
    wrk.args(["--threads", "1", "--connections", "64", "--duration", &harness.seconds.to_string()]);
    wrk.args(header.into_iter().flat_map(|header| ["--header", header])).arg(format!("http://{address}{path}"));
    let output = pin_to_core(1, &wrk).capture_output()?;
    ensure!(!output.contains("Non-2xx") && !output.contains("Socket errors"), "requests failed:\n{output}");
    parse_number_after("Requests/sec:", &output)
}
