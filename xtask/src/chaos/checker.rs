//! Runs the Go program in `xtask/checker`, which records a history and checks it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};

use crate::toolchains::{self, GO};
use crate::workspace::{self, RunCommand, create_command};

pub(super) struct Checker {
    program: PathBuf,
    history: PathBuf,
}

/// The running clients. They stop when their standard input closes, which happens however this process exits.
pub(super) struct Workload(Child);

impl Checker {
    /// Builds the program into `directory`, where it will also write the history.
    pub(super) fn build(directory: &Path) -> Result<Self> {
        toolchains::require(&[GO])?;
        let program = directory.join("judge");
        let source = workspace::get_root_directory().join("xtask/checker");
        create_command("go")
            .current_dir(source)
            .args(["build", "-buildvcs=false", "-o"])
            .arg(&program)
            .capture_output()?;
        Ok(Self { program, history: directory.join("history.jsonl") })
    }

    /// Starts the clients, and returns once they have populated their channels.
    pub(super) fn start_workload(&self, seed: u64, urls: &[String]) -> Result<Workload> {
        let mut command = self.create_subcommand("drive");
        let mut process =
            command.arg(seed.to_string()).args(urls).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let bytes_read =
            BufReader::new(process.stdout.take().expect("stdout is piped")).read_line(&mut String::new())?;
        ensure!(bytes_read > 0, "the clients failed before any fault ({})", process.wait()?);
        Ok(Workload(process))
    }

    pub(super) fn read_final_state(&self, urls: &[String]) -> Result<()> {
        self.create_subcommand("audit").args(urls).capture_output().map(drop)
    }

    pub(super) fn check_history(&self) -> Result<()> {
        self.create_subcommand("check").run()
    }

    fn create_subcommand(&self, name: &str) -> Command {
        let mut command = create_command(&self.program);
        command.arg(name).arg(&self.history);
        command
    }
}

impl Workload {
    /// Waits until the clients have made their post-fault calls, and each poller has caught up.
    pub(super) fn finish(mut self) -> Result<()> {
        // Waiting closes their input first.
        let status = self.0.wait()?;
        ensure!(status.success(), "the cluster did not recover: the workload failed ({status})");
        Ok(())
    }
}
