//! The measurement code that all suites share.
//!
//! - [`server`]: a `throng serve` process
//! - [`report`]: running `throng bench`, and parsing its report
//! - [`process`]: starting any server, and reading its memory and CPU time
//! - [`dataset`] and [`corpus`]: the messages that Throng and the baselines store
//! - [`table`] and [`plot`]: the output formats

pub(super) mod corpus;
pub(super) mod dataset;
pub(super) mod plot;
pub(super) mod process;
pub(super) mod report;
pub(super) mod server;
pub(super) mod table;

use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use tempfile::NamedTempFile;

use self::corpus::Corpus;
use crate::workspace::{self, RunCommand, create_cargo_command};

const MAX_WARMUP_RUNS: u32 = 8;

/// The settings and test data that all suites of a run share.
pub(crate) struct Harness {
    /// The duration of one measurement.
    pub(super) seconds: u64,
    pub(super) throng: PathBuf,
    is_prebuilt: bool,
    pub(super) corpus: Corpus,
    /// The message contents for `throng bench --text`.
    corpus_file: NamedTempFile,
}

impl Harness {
    /// Uses `binary`, or builds a release binary if it is `None`.
    pub(super) fn new(binary: Option<PathBuf>, seconds: u64) -> Result<Self> {
        let is_prebuilt = binary.is_some();
        let throng = std::path::absolute(binary.map_or_else(|| build_release("throng"), Ok)?)?;
        let corpus = Corpus::load()?;
        Ok(Self { seconds, throng, is_prebuilt, corpus_file: corpus.write_file()?, corpus })
    }

    /// Returns the path of the `bench/` program `package`: in the directory of a prebuilt `throng`, or else a release
    /// build.
    pub(super) fn find_or_build_program(&self, package: &str) -> Result<PathBuf> {
        if self.is_prebuilt { Ok(self.throng.with_file_name(package)) } else { build_release(package) }
    }
}

fn build_release(package: &str) -> Result<PathBuf> {
    create_cargo_command().args(["build", "--release", "--locked", "--package", package]).run()?;
    Ok(workspace::get_target_directory().join("release").join(package))
}

/// Runs `work`, and returns its duration in seconds.
pub(super) fn measure_seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started_at = Instant::now();
    work().map(|_| started_at.elapsed().as_secs_f64())
}

/// Returns the highest rate, measuring until it stops rising: the JVM compiles Cassandra's hot paths during the runs.
pub(super) fn measure_after_warmup(mut rate: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut max_rate = rate()?;
    for _ in 1..MAX_WARMUP_RUNS {
        let previous_max = max_rate;
        max_rate = rate()?.max(previous_max);
        if max_rate < previous_max * 1.05 {
            break;
        }
    }
    Ok(max_rate)
}

/// Returns the nearest-rank `quantile` of `values`, or NaN if `values` is empty.
pub(super) fn compute_quantile(values: &[f64], quantile: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(((sorted.len() as f64 * quantile).ceil() as usize).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// Calls `work` on each of `inputs`, each in its own thread.
pub(super) fn run_concurrently<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| work(input))).collect();
        threads.into_iter().map(|thread| thread.join().expect("the work does not panic")).collect()
    })
}
