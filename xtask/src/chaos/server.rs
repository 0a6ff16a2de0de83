//! The `throng serve` processes of a run.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::nemesis::{FaultTarget, send_signal, wait_until};
use crate::http::Connection;
use crate::workspace::create_command;

/// Leads the nodes' process group, and kills it when its standard input closes, which happens however this process
/// exits.
const WATCHDOG: &str = "read -r _; kill -KILL 0";
const READINESS_TIMEOUT: Duration = Duration::from_secs(1);

/// Running nodes. Dropping it kills them.
pub(super) struct Servers {
    nodes: Vec<Server>,
    watchdog: Child,
}

pub(super) struct Server {
    address: SocketAddr,
    serve: Command,
    process: Child,
    log: PathBuf,
    /// The offset in `log` at which the current process's output starts.
    log_offset: usize,
    /// The target of the run's move, until this node is reconfigured to use it.
    target: Option<String>,
}

impl Servers {
    /// Starts the nodes, and returns when each is ready. Their logs go to `directory`.
    pub(super) fn start(count: u8, binary: &Path, store: &str, target: Option<&str>, directory: &Path) -> Result<Self> {
        let watchdog = create_command("sh").args(["-c", WATCHDOG]).stdin(Stdio::piped()).process_group(0).spawn()?;
        let mut servers = Self { nodes: Vec::new(), watchdog };
        for number in 1..=count {
            // Not 127.0.0.1, where an outgoing connection could take the port while its node is down.
            let address = TcpListener::bind((Ipv4Addr::new(127, 0, 0, 10 + number), 0))?.local_addr()?;
            let log = directory.join(format!("throng-{number}.log"));
            let output = File::create(&log)?;
            let mut serve = create_command(binary);
            serve
                .env_clear()
                .args(["serve", "--memory", "256MiB", "--listen", &address.to_string()])
                .env("THRONG_STORE", store)
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output)
                .process_group(servers.watchdog.id().try_into()?);
            servers.nodes.push(Server {
                address,
                process: serve.spawn()?,
                serve,
                log,
                log_offset: 0,
                target: target.map(Into::into),
            });
            // The first creates the tables alone: on a busy machine, Cassandra drops schema changes that queue up.
            servers.nodes[0].wait_until_ready(false)?;
        }
        servers.nodes.iter_mut().try_for_each(|node| node.wait_until_ready(false))?;
        Ok(servers)
    }

    pub(super) fn list_urls(&self) -> Vec<String> {
        self.nodes.iter().map(|node| format!("http://{}", node.address)).collect()
    }

    pub(super) fn nodes_mut(&mut self) -> &mut [Server] {
        &mut self.nodes
    }

    /// Whether every node has been reconfigured to use the target of the move, if there is one.
    pub(super) fn have_moved(&self) -> bool {
        self.nodes.iter().all(|node| node.target.is_none())
    }

    /// Kills every node, and then starts them all again.
    pub(super) fn crash_and_restart(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Server::kill)?;
        self.nodes.iter_mut().try_for_each(Server::launch)?;
        self.nodes.iter_mut().try_for_each(|node| node.wait_until_ready(true))
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // Waiting closes the watchdog's input first.
        let _ = self.watchdog.wait();
        self.nodes.iter_mut().for_each(|node| _ = node.process.wait());
    }
}

impl Server {
    fn launch(&mut self) -> Result<()> {
        self.log_offset = fs::metadata(&self.log)?.len().try_into()?;
        self.process = self.serve.spawn()?;
        self.serve.env_remove("THRONG_CONFIRM_MOVE");
        Ok(())
    }

    /// If the process exited because of the move, applies the instructions in its log to the next start. Returns
    /// whether the node was switched to the move's target.
    fn reconfigure_after_move(&mut self, status: ExitStatus) -> Result<bool> {
        let log = fs::read(&self.log)?;
        let exited_with_message =
            |message| status.code() == Some(1) && String::from_utf8_lossy(&log[self.log_offset..]).contains(message);
        if let Some(target) = self.target.take_if(|_| exited_with_message("data has moved to")) {
            self.serve.env("THRONG_STORE", target);
            return Ok(true);
        }
        if exited_with_message("--confirm-move true") {
            self.serve.env("THRONG_CONFIRM_MOVE", "true");
        }
        Ok(false)
    }

    /// A node may refuse to start while the database has a fault. Then it is started again, as a supervisor would.
    fn wait_until_ready(&mut self, may_exit: bool) -> Result<()> {
        wait_until(&format!("the Throng node at {} to be ready", self.address), || {
            match self.process.try_wait()? {
                Some(status) if may_exit && status.code() == Some(1) => {
                    self.reconfigure_after_move(status)?;
                    self.launch()?;
                }
                Some(status) => bail!("the Throng node at {} did not start ({status})", self.address),
                None => {}
            }
            Ok(Connection::with_timeout(self.address, READINESS_TIMEOUT).get("/readyz").is_ok())
        })
    }

    /// Sends the signal `name`. Fails if the node has already exited, unless the other nodes cut over to the move's
    /// target without it.
    fn send_signal(&mut self, name: &str) -> Result<()> {
        if let Some(status) = self.process.try_wait()? {
            ensure!(
                self.reconfigure_after_move(status)?,
                "the Throng node at {} exited unexpectedly ({status})",
                self.address
            );
            self.restart()?;
        }
        send_signal(self.process.id(), name)
    }
}

impl FaultTarget for Server {
    const KIND: &str = "Throng";

    fn kill(&mut self) -> Result<()> {
        self.send_signal("KILL")?;
        Ok(self.process.wait().map(drop)?)
    }

    fn pause(&mut self) -> Result<()> {
        self.send_signal("STOP")
    }

    fn resume(&mut self) -> Result<()> {
        self.send_signal("CONT")
    }

    fn stop(&mut self) -> Result<()> {
        self.send_signal("TERM")?;
        wait_until("a Throng node to stop", || Ok(self.process.try_wait()?.is_some()))?;
        let status = self.process.wait()?;
        let is_clean = status.success() || self.reconfigure_after_move(status)?;
        ensure!(is_clean, "the Throng node at {} did not stop cleanly ({status})", self.address);
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        self.launch()?;
        self.wait_until_ready(true)
    }
}
