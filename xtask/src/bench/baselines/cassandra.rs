//! `cassandra-bench`, which queries Cassandra directly with the driver that Throng uses.

use std::path::PathBuf;

use anyhow::Result;

use crate::bench::harness::Harness;
use crate::bench::harness::process::parse_number_after;
use crate::workspace::{RunCommand, create_command};

/// The rows that each run inserts before it starts its clock.
pub(crate) const SETUP_INSERT_COUNT: f64 = 1_000.0;

pub(crate) struct DirectClient {
    program: PathBuf,
    url: String,
    seconds: u64,
}

impl DirectClient {
    /// The first run creates the keyspace of `url`.
    pub(crate) fn new(harness: &Harness, url: String) -> Result<Self> {
        Ok(Self { program: harness.find_or_build_program("cassandra-bench")?, url, seconds: harness.seconds })
    }

    /// Runs `operation`, which is `select` or `insert`, for the measurement duration. Returns the queries per second.
    pub(crate) fn measure_rate(&self, operation: &str, concurrency: u32) -> Result<f64> {
        let args = [&self.url, operation, &concurrency.to_string(), &self.seconds.to_string()];
        parse_number_after("", &create_command(&self.program).args(args).capture_output()?)
    }
}
