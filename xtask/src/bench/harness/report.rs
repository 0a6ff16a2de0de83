//! Runs `throng bench`, and reads its report.

use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::Harness;
use crate::workspace::create_command;

/// The output of `throng bench --json`.
#[derive(Deserialize)]
pub(crate) struct Report {
    pub(crate) loads: Vec<Load>,
    pub(crate) store_reads: f64,
    pub(crate) store_writes: f64,
    pub(crate) store_reads_per_request: f64,
}

#[derive(Deserialize)]
pub(crate) struct Load {
    pub(crate) succeeded: f64,
    pub(crate) errors: f64,
    pub(crate) refused: f64,
    pub(crate) refused_p99_ms: f64,
    pub(crate) first_error: Option<String>,
    pub(crate) per_second: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
    pub(crate) max_ms: f64,
    pub(crate) p99_ms_by_second: Vec<f64>,
}

impl Report {
    /// Runs `throng bench SCENARIO`. Without `--server`, that starts its own server, and restarts it for a cold-cache
    /// scenario.
    pub(crate) fn run_scenario(harness: &Harness, scenario: &str) -> Result<Self> {
        let output = create_bench_command(harness, scenario).output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| format!("`throng bench {scenario}` failed: {}", String::from_utf8_lossy(&output.stderr)))
    }

    /// Fails if any request did.
    pub(crate) fn require_success(self) -> Result<Self> {
        match self.loads.iter().find_map(|load| load.first_error.as_ref()) {
            Some(error) => bail!("a request of `throng bench` failed: {error}"),
            None => Ok(self),
        }
    }
}

/// A running `throng bench` whose report is discarded. It is killed on drop.
pub(crate) struct BackgroundLoad(Child);

impl BackgroundLoad {
    pub(super) fn start(harness: &Harness, scenario: &str) -> Result<Self> {
        Ok(Self(create_bench_command(harness, scenario).stdout(Stdio::null()).spawn()?))
    }

    /// Fails if the load generator has exited.
    pub(crate) fn require_running(&mut self) -> Result<()> {
        match self.0.try_wait()? {
            Some(status) => bail!("`throng bench` exited before the end of the measurement ({status})"),
            None => Ok(()),
        }
    }
}

impl Drop for BackgroundLoad {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn create_bench_command(harness: &Harness, scenario: &str) -> Command {
    let mut bench = create_command(&harness.throng);
    bench.args(["bench", "--json", "--text"]).arg(harness.corpus_file.path()).args(scenario.split_whitespace());
    bench
}
