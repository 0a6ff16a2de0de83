//! The workspace's directories, and running commands in it.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Returns the root directory of the repository.
pub(crate) fn get_root_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a subdirectory of the workspace")
}

/// Returns Cargo's build directory.
pub(crate) fn get_target_directory() -> PathBuf {
    get_root_directory().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Returns a command that runs `program` in the root directory.
pub(crate) fn create_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(get_root_directory());
    command
}

/// Returns a command for the cargo that is running this task.
pub(crate) fn create_cargo_command() -> Command {
    let mut cargo = create_command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these for xtask. Build scripts watch some, so passing them on would rebuild dependencies.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs a command to completion, and fails if it exits unsuccessfully.
pub(crate) trait RunCommand {
    /// Prints the command line, and lets the command inherit standard output and error.
    fn run(&mut self) -> Result<()>;
    /// Returns the command's standard output. On failure, the error contains its standard output and error.
    fn capture_output(&mut self) -> Result<String>;
}

impl RunCommand for Command {
    fn run(&mut self) -> Result<()> {
        let line = format_command_line(self);
        eprintln!("$ {line}");
        let status = self.status().with_context(|| format!("could not start `{line}`"))?;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(())
    }

    fn capture_output(&mut self) -> Result<String> {
        let line = format_command_line(self);
        let output = self.output().with_context(|| format!("could not start `{line}`"))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{line}` failed ({}):\n{stdout}{stderr}", output.status);
        Ok(stdout.into_owned())
    }
}

fn format_command_line(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    program.into_iter().chain(command.get_args()).map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
