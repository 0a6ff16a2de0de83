//! A `throng serve` child process on a temporary data directory.

use std::{env, path::Path, process::Stdio};

use anyhow::{Result, bail};
use serde::Deserialize;
use tempfile::TempDir;
use tokio::{
    io::{self, AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub(super) struct LocalServer {
    pub(super) url: String,
    process: Child,
    directory: TempDir,
}

/// The log line that reports the server's URL.
#[derive(Deserialize)]
struct Listening {
    url: String,
}

impl LocalServer {
    pub(super) async fn start() -> Result<Self> {
        let directory = TempDir::with_prefix("throng-bench-")?;
        let (process, url) = spawn_server(directory.path()).await?;
        Ok(Self { url, process, directory })
    }

    /// Restarts the server with empty caches, on a new port.
    pub(super) async fn restart(&mut self) -> Result<()> {
        self.kill().await?;
        (self.process, self.url) = spawn_server(self.directory.path()).await?;
        Ok(())
    }

    /// Kills the server and waits for it to exit, so that its directory can be removed.
    pub(super) async fn kill(&mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }
}

async fn spawn_server(directory: &Path) -> Result<(Child, String)> {
    let mut serve = Command::new(env::current_exe()?);
    // These are the settings of the user's real server.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"THRONG_")) {
        serve.env_remove(name);
    }
    serve.args(["serve", "--listen", "127.0.0.1:0", "--store"]).arg(directory);
    let mut process =
        serve.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut log = BufReader::new(process.stderr.take().expect("stderr is piped")).lines();
    let mut last_line = String::new();
    while let Some(line) = log.next_line().await? {
        if let Ok(Listening { url }) = serde_json::from_str(&line) {
            // Drain the log, or the server blocks when the pipe is full.
            tokio::spawn(async { io::copy(&mut log.into_inner(), &mut io::sink()).await });
            return Ok((process, url));
        }
        last_line = line;
    }
    bail!("the benchmark's local server did not start: {last_line}")
}
