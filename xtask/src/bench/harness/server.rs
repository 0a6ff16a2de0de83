//! A `throng serve` to measure, and the commands that put a load on it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use super::Harness;
use super::dataset::{Dataset, pipe_into};
use super::process::{Process, find_free_address, parse_number_after, pin_to_core, wait_until};
use super::report::{BackgroundLoad, Load, Report};
use crate::http::Connection;
use crate::workspace::create_command;

pub(crate) struct Server<'a> {
    pub(crate) process: Process,
    /// The extra arguments of `throng serve`. A change takes effect at the next start.
    pub(crate) settings: String,
    harness: &'a Harness,
    directory: TempDir,
}

impl<'a> Server<'a> {
    /// Starts a server on a temporary data directory, unless `settings` contains `--store`.
    pub(crate) fn start(harness: &'a Harness, settings: &str) -> Result<Self> {
        let directory = TempDir::with_prefix("throng-bench-")?;
        let process = spawn_server(harness, settings, directory.path(), find_free_address()?, None)?;
        Ok(Self { process, settings: settings.into(), harness, directory })
    }

    /// Shuts the server down gracefully, and starts it again with empty caches.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.process.stop("TERM")?;
        self.launch(None)
    }

    /// Starts the stopped server, pinned to `core` if that is given.
    pub(crate) fn launch(&mut self, core: Option<u8>) -> Result<()> {
        self.process = spawn_server(self.harness, &self.settings, self.directory.path(), self.process.address, core)?;
        Ok(())
    }

    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(crate) fn connect(&self) -> Connection {
        Connection::new(self.process.address)
    }

    /// Returns the value of the series `name` in `/metrics`.
    pub(crate) fn read_metric(&self, name: &str) -> Result<f64> {
        self.read_metrics([name]).map(|[value]| value)
    }

    /// Returns the values of the series `names` in one response of `/metrics`.
    pub(crate) fn read_metrics<const N: usize>(&self, names: [&str; N]) -> Result<[f64; N]> {
        let metrics = self.connect().get("/metrics")?;
        let mut values = [0.0; N];
        for (value, name) in values.iter_mut().zip(names) {
            *value = parse_number_after(&format!("{name} "), &metrics)?;
        }
        Ok(values)
    }

    /// Returns `field` of each node in `/v1/nodes`.
    pub(crate) fn get_node_values(&self, field: &str) -> Result<Vec<f64>> {
        let status: Value = serde_json::from_str(&self.connect().get("/v1/nodes")?)?;
        let values =
            status["nodes"].as_array().and_then(|nodes| nodes.iter().map(|node| node[field].as_f64()).collect());
        values.with_context(|| format!("the nodes have no {field}: {status}"))
    }

    /// Returns a `throng SUBCOMMAND` command that connects to this server.
    pub(crate) fn create_client_command(&self, subcommand: &str) -> Command {
        let mut client = create_command(&self.harness.throng);
        client.args([subcommand, "--server", &format!("http://{}", self.process.address)]);
        client
    }

    pub(crate) fn import(&self, dataset: Dataset) -> Result<()> {
        pipe_into(self.create_client_command("import").arg("-"), |lines| {
            dataset.write_import_lines(&self.harness.corpus, lines)
        })
    }

    /// Adds `users` to each of the channels `0..channels`, with a read cursor of 0.
    pub(crate) fn add_members(&self, channels: u64, users: std::ops::Range<u64>) -> Result<()> {
        let (users, mut connection): (Vec<_>, _) = (users.collect(), self.connect());
        for batch in users.chunks(1_000) {
            let body = format!(r#"{{"user_ids":{batch:?},"last_read_id":"0"}}"#);
            for channel in 0..channels {
                let mut join = || connection.post(&format!("/v1/channels/{channel}/members"), &body);
                join().inspect_err(|error| eprintln!("retrying: {error}")).or_else(|_| join())?;
            }
        }
        Ok(())
    }

    /// Runs a `throng bench` scenario against this server, and keeps the scenario's channels.
    pub(crate) fn run_scenario(&self, scenario: &str) -> Result<Report> {
        Report::run_scenario(self.harness, &self.format_scenario_args(scenario))
    }

    /// Starts a scenario as [`Self::run_scenario`] does, without waiting for it.
    pub(crate) fn start_background_load(&self, scenario: &str) -> Result<BackgroundLoad> {
        BackgroundLoad::start(self.harness, &self.format_scenario_args(scenario))
    }

    fn format_scenario_args(&self, scenario: &str) -> String {
        format!("{scenario} --keep --server http://{}", self.process.address)
    }

    /// Runs `scenario` for the measurement duration, and returns its main load. Fails if any request fails.
    pub(crate) fn run_sustained_load(&self, scenario: &str) -> Result<Load> {
        Ok(self
            .run_scenario(&format!("{scenario} --seconds {}", self.harness.seconds))?
            .require_success()?
            .loads
            .remove(0))
    }
}

fn spawn_server(
    harness: &Harness,
    settings: &str,
    directory: &Path,
    address: SocketAddr,
    core: Option<u8>,
) -> Result<Process> {
    let mut serve = create_command(&harness.throng);
    serve.args(["serve", "--listen", &address.to_string()]).args(settings.split_whitespace());
    if let Some(core) = core {
        serve = pin_to_core(core, &serve);
    }
    let process = Process::start(serve.env("THRONG_STORE", directory), address)?;
    wait_until("Throng to be ready", || Ok(Connection::new(address).get("/readyz").is_ok()))?;
    Ok(process)
}
