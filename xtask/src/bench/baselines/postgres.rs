//! PostgreSQL with every commit synced, and pgbench with prepared statements over TCP.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::bench::harness::Harness;
use crate::bench::harness::dataset::{Dataset, Message, pipe_into};
use crate::bench::harness::process::{Process, find_free_address, parse_number_after, wait_until};
use crate::tools::{self, POSTGRES};
use crate::workspace::{RunCommand, create_command};

/// The directory that contains each PostgreSQL version's programs on Debian.
const VERSIONS_DIRECTORY: &str = "/usr/lib/postgresql";
/// The server refuses to run as root.
const NOBODY_UID: u32 = 65534;
/// A buffer pool equal to Throng's memory, no checkpoint during a run, and query plans suited to small lookups.
const SETTINGS: &str = "shared_buffers=1GB wal_buffers=64MB max_wal_size=16GB checkpoint_timeout=1h jit=off \
                        enable_hashjoin=off enable_mergejoin=off unix_socket_directories=";
const SCHEMA: &str = include_str!("../../../../bench/postgres.sql");

/// The content of every insert. The server does not compress a row this short, so other text would cost the same.
pub(crate) const CONTENT: &str = "The build is green again, so I will tag the release once the docs have been read";

pub(crate) struct Postgres<'a> {
    harness: &'a Harness,
    process: Process,
    bin_directory: PathBuf,
    directory: TempDir,
}

impl<'a> Postgres<'a> {
    pub(crate) fn start(harness: &'a Harness) -> Result<Self> {
        tools::require(&[POSTGRES])?;
        let versions = fs::read_dir(VERSIONS_DIRECTORY)?.flatten().map(|version| version.path());
        let bin_directory = versions.max().context("no PostgreSQL server is installed")?.join("bin");
        let directory = TempDir::with_prefix("throng-postgres-")?;
        let is_root = directory.path().metadata()?.uid() == 0;
        chown(&directory, is_root.then_some(NOBODY_UID), None)?;
        let create_owner_command = |program: &str| {
            let mut command = Command::new(bin_directory.join(program));
            if is_root {
                command.uid(NOBODY_UID).gid(NOBODY_UID);
            }
            command.current_dir(&directory).args(["-D", "data"]);
            command
        };
        create_owner_command("initdb")
            .args(["--no-sync", "--no-locale", "--encoding=UTF8", "--username=postgres"])
            .capture_output()?;
        let address = find_free_address()?;
        let mut server = create_owner_command("postgres");
        server.args(["-h", "127.0.0.1", "-p", &address.port().to_string()]);
        server.args(SETTINGS.split(' ').flat_map(|setting| ["-c", setting]));
        let postgres = Self { harness, process: Process::start(&mut server, address)?, bin_directory, directory };
        wait_until("PostgreSQL to be ready", || Ok(postgres.execute_sql("SELECT").is_ok()))?;
        postgres.execute_sql(SCHEMA)?;
        Ok(postgres)
    }

    /// Executes `statements`, and returns the rows of the last one without headers.
    pub(crate) fn execute_sql(&self, statements: &str) -> Result<String> {
        self.create_psql_command(statements).capture_output()
    }

    /// Loads `dataset`, then vacuums and checkpoints so that no background work remains.
    pub(crate) fn load(&self, dataset: Dataset) -> Result<()> {
        pipe_into(&mut self.create_psql_command("COPY messages FROM STDIN"), |rows| {
            dataset.generate_messages(&self.harness.corpus).try_for_each(|Message { channel, id, author, content }| {
                writeln!(rows, "{channel}\t{id}\t{author}\t{content}")
            })
        })?;
        ["VACUUM ANALYZE", "CHECKPOINT"].into_iter().try_for_each(|statement| self.execute_sql(statement).map(drop))
    }

    /// Returns the transactions per second of pgbench running `script`.
    pub(crate) fn measure_rate(&self, connections: u32, script: &str) -> Result<f64> {
        let file = self.directory.path().join("script.sql");
        fs::write(&file, script)?;
        let mut pgbench = self.create_client_command("pgbench");
        pgbench.args(["--no-vacuum", "--protocol=prepared", "--jobs=2", "--file"]).arg(file);
        pgbench.args([format!("--client={connections}"), format!("--time={}", self.harness.seconds)]);
        parse_number_after("tps =", &pgbench.capture_output()?)
    }

    fn create_psql_command(&self, statements: &str) -> Command {
        let mut psql = self.create_client_command("psql");
        psql.args(["--no-psqlrc", "--tuples-only", "--no-align", "--command", statements]);
        psql
    }

    fn create_client_command(&self, program: &str) -> Command {
        let mut client = create_command(self.bin_directory.join(program));
        client.env_clear().env("PGDATABASE", "postgres").args(["--host=127.0.0.1", "--username=postgres"]);
        client.arg(format!("--port={}", self.process.address.port()));
        client
    }
}

impl Drop for Postgres<'_> {
    /// SIGKILL would leak the server's shared memory.
    fn drop(&mut self) {
        let _ = self.process.stop("QUIT");
    }
}
