//! Runs `throng` subcommands in a temporary directory, and checks their output.

use std::{
    fs,
    path::PathBuf,
    process::{Output, Stdio},
};

use tempfile::TempDir;
use tokio::process::Command;

use super::node::build_throng_command;

/// The working directory of commands.
pub(crate) struct TempDirectory(TempDir);

impl TempDirectory {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: impl ToString) {
        fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        fs::write(self.get_path(name), text.to_string()).unwrap();
    }

    pub(crate) fn list_names(&self) -> Vec<String> {
        fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub(crate) fn build_command(&self, server: &str, arguments: &str) -> Command {
        let mut command = Command::from(build_throng_command());
        command.args(arguments.split(' ')).env("THRONG_SERVER", server).current_dir(&self.0).kill_on_drop(true);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) async fn run(&self, server: &str, arguments: &str) -> CommandOutput {
        CommandOutput(self.build_command(server, arguments).output().await.unwrap())
    }
}

/// A command's exit status and output.
pub(crate) struct CommandOutput(pub(crate) Output);

impl CommandOutput {
    /// Sends SIGINT to `command`, and waits for it to exit.
    pub(crate) async fn interrupt(command: tokio::process::Child) -> Self {
        let kill = Command::new("sh").arg("-c").arg(format!("kill -INT {}", command.id().unwrap())).status();
        assert!(kill.await.unwrap().success());
        Self(command.wait_with_output().await.unwrap())
    }

    #[track_caller]
    pub(crate) fn expect_success(&self, expected_text: &str) -> &Self {
        self.expect_exit(0, expected_text)
    }

    #[track_caller]
    pub(crate) fn expect_failure(&self, expected_text: &str) -> &Self {
        self.expect_exit(1, expected_text)
    }

    #[track_caller]
    fn expect_exit(&self, status: i32, expected_text: &str) -> &Self {
        let output = String::from_utf8([&self.0.stdout[..], &self.0.stderr].concat()).unwrap();
        assert!(self.0.status.code() == Some(status) && output.contains(expected_text), "{}:\n{output}", self.0.status);
        self
    }
}
