//! nginx as one process that serves the files of a directory, with an open file cache.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::tools::{self, NGINX};
use crate::workspace::create_command;

pub(crate) fn create_server_command(address: SocketAddr, directory: &Path) -> Result<Command> {
    tools::require(&[NGINX])?;
    let settings = include_str!("../../../../bench/nginx.conf").replace("ADDRESS", &address.to_string());
    fs::write(directory.join("nginx.conf"), settings)?;
    let mut server = create_command(NGINX.program);
    server.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory);
    Ok(server)
}
