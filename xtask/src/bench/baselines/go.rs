//! The Go servers in `bench/go`.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;

use crate::toolchains::{self, GO};
use crate::workspace::{self, RunCommand, create_command};

/// Builds the Go program, and returns a command that starts it on `address`.
pub(crate) fn create_server_command(address: SocketAddr) -> Result<Command> {
    toolchains::require(&[GO])?;
    let program = workspace::get_target_directory().join("go-baselines");
    create_command("go").args(["build", "-C", "bench/go", "-buildvcs=false", "-o"]).arg(&program).capture_output()?;
    let mut server = create_command(program);
    server.arg(format!("-listen={address}"));
    Ok(server)
}
