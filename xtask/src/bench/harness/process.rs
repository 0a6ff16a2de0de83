//! A server process, and functions to start and observe one.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::workspace::{RunCommand, create_command};

const WAIT_TIMEOUT: Duration = Duration::from_secs(300);
/// Linux's `USER_HZ`.
const CLOCK_TICKS_PER_SECOND: f64 = 100.0;

/// A server process that is killed on drop.
pub(crate) struct Process {
    pub(crate) address: SocketAddr,
    child: Child,
}

impl Process {
    /// Spawns `server`, and returns once `address` accepts connections.
    pub(crate) fn start(server: &mut Command, address: SocketAddr) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let name = format!("{server:?}");
        let child = server.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen()?).spawn();
        let mut process = Self { address, child: child.with_context(|| format!("could not start {name}"))? };
        wait_until(&format!("{name} to listen"), || {
            if let Some(status) = process.child.try_wait()? {
                bail!("{name} exited ({status}):\n{}", fs::read_to_string(&log)?);
            }
            Ok(TcpStream::connect(address).is_ok())
        })?;
        Ok(process)
    }

    /// Sends `signal`, such as `TERM`, and waits for the process to exit.
    pub(crate) fn stop(&mut self, signal: &str) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            create_command("sh").args(["-c", &format!("kill -{signal} {}", self.child.id())]).capture_output()?;
        }
        Ok(self.child.wait().map(drop)?)
    }

    /// Returns the resident set size in bytes.
    pub(crate) fn read_memory(&self) -> Result<f64> {
        self.read_status_bytes("VmRSS:")
    }

    /// Returns the peak resident set size in bytes.
    pub(crate) fn read_peak_memory(&self) -> Result<f64> {
        self.read_status_bytes("VmHWM:")
    }

    fn read_status_bytes(&self, name: &str) -> Result<f64> {
        Ok(parse_number_after(name, &fs::read_to_string(format!("/proc/{}/status", self.child.id()))?)? * 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns the user and system CPU time of all threads of the process `pid`, including those that have exited.
pub(crate) fn read_cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    parse_cpu_seconds(&stat).with_context(|| format!("/proc/{pid}/stat has no `utime` and `stime`: {stat}"))
}

fn parse_cpu_seconds(stat: &str) -> Option<f64> {
    // `utime` and `stime` are fields 14 and 15. Field 2 is the parenthesized command name, which can contain spaces.
    let mut ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(|field| field.parse::<f64>().ok());
    Some((ticks.next()?? + ticks.next()??) / CLOCK_TICKS_PER_SECOND)
}

pub(crate) fn find_free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Returns `original` with its CPU affinity set to `core`.
pub(crate) fn pin_to_core(core: u8, original: &Command) -> Command {
    let mut pinned = create_command("taskset");
    pinned.args(["--cpu-list", &core.to_string()]).arg(original.get_program()).args(original.get_args());
    pinned
}

pub(crate) fn wait_until(description: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let started_at = Instant::now();
    while !condition()? {
        ensure!(started_at.elapsed() < WAIT_TIMEOUT, "timed out after {WAIT_TIMEOUT:?} waiting for {description}");
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// Parses the number that follows `label` at the start of a line of `text`.
pub(crate) fn parse_number_after(label: &str, text: &str) -> Result<f64> {
    let word = text.lines().find_map(|line| line.trim_start().strip_prefix(label)?.split_whitespace().next());
    word.and_then(|word| word.parse().ok()).with_context(|| format!("no number follows `{label}` in:\n{text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_user_and_system_time_without_child_processes() {
        let stat = "7 (a (b) c) S 1 7 7 0 -1 4194304 101 102 103 104 250 50 9000 9000 20 0 60 0";
        assert_eq!(parse_cpu_seconds(stat), Some(3.0));
        assert_eq!(parse_cpu_seconds("7 (java) S 1"), None);
    }
}
