//! Redis, and redis-benchmark.

use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::bench::harness::Harness;
use crate::bench::harness::process::{Process, find_free_address};
use crate::tools::{self, REDIS};
use crate::workspace::{RunCommand, create_command};

/// Every write is synced before it is acknowledged.
pub(crate) const DURABLE: &str = "--appendonly yes --appendfsync always";
/// A crash loses the last second.
pub(crate) const SYNCED_EACH_SECOND: &str = "--appendonly yes --appendfsync everysec";

pub(crate) struct Redis<'a> {
    pub(crate) process: Process,
    harness: &'a Harness,
    _directory: TempDir,
}

impl<'a> Redis<'a> {
    pub(crate) fn start(harness: &'a Harness, settings: &str) -> Result<Self> {
        tools::require(&[REDIS])?;
        let address = find_free_address()?;
        let directory = TempDir::with_prefix("throng-redis-")?;
        let mut server = create_command("redis-server");
        server.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", "", "--dir"]);
        server.arg(directory.path()).args(settings.split_whitespace());
        Ok(Self { process: Process::start(&mut server, address)?, harness, _directory: directory })
    }

    /// Returns a command that connects `program`, which is `redis-cli` or `redis-benchmark`, to this server.
    pub(crate) fn create_client_command(&self, program: &str) -> Command {
        let mut client = create_command(program);
        client.args(["-h", "127.0.0.1", "-p", &self.process.address.port().to_string()]);
        client
    }

    /// Returns commands per second. redis-benchmark accepts a request count but no duration, so a short run calibrates
    /// the count.
    pub(crate) fn measure_rate(&self, arguments: &str) -> Result<f64> {
        let run = |count: f64| {
            let mut benchmark = self.create_client_command("redis-benchmark");
            let table =
                benchmark.args(["--csv", "-n", &format!("{count:.0}")]).args(arguments.split(' ')).capture_output()?;
            let rate = table.lines().last().and_then(|row| row.split(',').nth(1)?.trim_matches('"').parse().ok());
            rate.with_context(|| format!("redis-benchmark printed no rate:\n{table}"))
        };
        run(run(100_000.0)? * self.harness.seconds as f64)
    }
}
