//! One Cassandra process: fault injection and JMX calls.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::Options;
use crate::jdk17;
use crate::workspace::{self, RunCommand, create_command};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(240);
const LOG_FILE_NAME: &str = "cassandra.log";

/// One Cassandra process. Dropping it kills the process.
pub struct Node {
    address: SocketAddr,
    node_directory: PathBuf,
    jars: PathBuf,
    java: Command,
    process: Child,
}

impl Node {
    pub(super) fn spawn(
        address: SocketAddr,
        node_directory: PathBuf,
        yaml: &str,
        options: &Options,
        jars: &Path,
        process_group: u32,
    ) -> Result<Self> {
        fs::create_dir_all(node_directory.join("triggers"))?;
        fs::write(node_directory.join("cassandra.yaml"), yaml)?;
        fs::write(node_directory.join("jvm.args"), include_str!("jvm.args"))?;
        fs::write(node_directory.join("logback.xml"), include_str!("logback.xml"))?;
        let mut java = create_command(jdk17::find_or_install_java()?);
        java.current_dir(&node_directory)
            .arg("@jvm.args")
            .args(options.build_jvm_flags())
            .arg(format!("-javaagent:{}/jamm-0.4.0.jar", jars.display()))
            .arg(format!("-Dcassandra.config=file://{}/cassandra.yaml", node_directory.display()))
            .arg("-cp")
            .arg(jars.join("*"))
            .arg("org.apache.cassandra.service.CassandraDaemon")
            .stdin(Stdio::null())
            .process_group(process_group.try_into()?);
        let process = launch(&mut java, &node_directory)?;
        Ok(Self { address, node_directory, jars: jars.into(), java, process })
    }

    /// The address on which it serves CQL.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The id of its latest process.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The log of its latest process.
    pub fn get_log_path(&self) -> PathBuf {
        self.node_directory.join(LOG_FILE_NAME)
    }

    /// Sends SIGKILL, and keeps the node's data.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        self.wait()
    }

    /// Sends SIGSTOP. The node's connections stay open but unresponsive.
    pub fn pause(&mut self) -> Result<()> {
        self.send_signal("-STOP")
    }

    /// Sends SIGCONT.
    pub fn resume(&mut self) -> Result<()> {
        self.send_signal("-CONT")
    }

    /// Kills it if it still runs, starts it on the same data, and returns once it serves CQL.
    pub fn restart(&mut self) -> Result<()> {
        self.kill()?;
        self.process = launch(&mut self.java, &self.node_directory)?;
        self.wait_until_serving()
    }

    /// Writes the memtables of `keyspace` to SSTables, and returns when they are complete.
    pub fn flush_keyspace(&self, keyspace: &str) -> Result<()> {
        self.run_jmx_client(&["flush", keyspace]).map(drop)
    }

    /// Disables automatic compaction of the existing tables of `keyspace`.
    pub fn disable_compaction(&self, keyspace: &str) -> Result<()> {
        self.run_jmx_client(&["disable-compaction", keyspace]).map(drop)
    }

    /// Returns an upper bound of the live rows read from `table` since the process started. It comes from a histogram,
    /// which is exact for reads of 1 to 8 rows. An empty read counts as one row, and a larger one as about 20% more at
    /// most.
    pub fn count_rows_read(&self, keyspace: &str, table: &str) -> Result<f64> {
        let output = self.run_jmx_client(&["count-rows-read", keyspace, table])?;
        output.trim().parse().with_context(|| format!("expected a row count from JmxClient, got `{output}`"))
    }

    /// Requires `Tuning::Stock`: the other tunings register no JMX beans.
    fn run_jmx_client(&self, args: &[&str]) -> Result<String> {
        create_command(self.java.get_program())
            .arg("-cp")
            .arg(self.jars.join("*"))
            .arg(workspace::get_root_directory().join("xtask/src/cassandra/JmxClient.java"))
            .arg(self.pid().to_string())
            .args(args)
            .capture_output()
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        self.process.wait()?;
        Ok(())
    }

    pub(super) fn wait_until_serving(&mut self) -> Result<()> {
        self.wait_for_log(|log| log.contains("Startup complete"))
    }

    fn send_signal(&mut self, signal: &str) -> Result<()> {
        // The pid of an exited process may have been reused.
        if let Some(status) = self.process.try_wait()? {
            bail!("the Cassandra node at {} is not running ({status})", self.address);
        }
        create_command("sh").args(["-c", &format!("kill {signal} {}", self.pid())]).capture_output().map(drop)
    }

    pub(super) fn wait_for_log(&mut self, predicate: impl Fn(&str) -> bool) -> Result<()> {
        let deadline = Instant::now() + STARTUP_TIMEOUT;
        loop {
            let log = String::from_utf8_lossy(&fs::read(self.get_log_path())?).into_owned();
            if predicate(&log) {
                return Ok(());
            }
            if self.process.try_wait()?.is_some() || Instant::now() > deadline {
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(30)..].join("\n");
                bail!("Cassandra did not start at {}. Its log ends:\n{tail}", self.address);
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

fn launch(java: &mut Command, node_directory: &Path) -> Result<Child> {
    let log = File::create(node_directory.join(LOG_FILE_NAME))?;
    java.stdout(log.try_clone()?).stderr(log).spawn().context("could not start java")
}
