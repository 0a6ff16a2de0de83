//! A move to another keyspace, during fault injection.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::nemesis::wait_until;
use crate::workspace::create_command;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A membership change restarts the move's verification, so Throng faults pause between rounds during the move: for
/// this long at first, doubling each time. Database faults continue.
const FIRST_FAULT_PAUSE: Duration = Duration::from_secs(15);

pub(super) struct StoreMigration<'a> {
    pub(super) binary: &'a Path,
    pub(super) directory: &'a Path,
    pub(super) urls: Vec<String>,
    pub(super) target: &'a str,
    /// The delay from the first fault to the start of the move.
    pub(super) delay: Duration,
}

impl StoreMigration<'_> {
    /// Runs the move concurrently with `faults`, which must call its argument between rounds. Fails unless the move
    /// finishes.
    pub(super) fn run_during_faults(&self, faults: impl FnOnce(&mut dyn FnMut()) -> Result<String>) -> Result<String> {
        let started_at = Instant::now();
        let is_cancelled = AtomicBool::new(false);
        thread::scope(|scope| {
            let move_thread = scope.spawn(|| self.run(started_at, &is_cancelled));
            let mut pause = FIRST_FAULT_PAUSE;
            let faults = faults(&mut || {
                if started_at.elapsed() > self.delay && !move_thread.is_finished() {
                    println!("{:>6.1?}  no Throng faults for up to {pause:?}, for the move", started_at.elapsed());
                    let deadline = Instant::now() + pause;
                    while Instant::now() < deadline && !move_thread.is_finished() {
                        sleep(POLL_INTERVAL);
                    }
                    pause *= 2;
                }
            });
            let faults =
                faults.and_then(|faults| wait_until("the move", || Ok(move_thread.is_finished())).map(|()| faults));
            is_cancelled.store(true, SeqCst);
            let moved = move_thread.join().expect("a move does not panic");
            Ok(format!("{}; {}", faults?, moved?))
        })
    }

    /// Runs `throng move` on one node after another, until it succeeds.
    fn run(&self, started_at: Instant, is_cancelled: &AtomicBool) -> Result<String> {
        while started_at.elapsed() < self.delay && !is_cancelled.load(SeqCst) {
            sleep(POLL_INTERVAL);
        }
        println!("{:>6.1?}  move to {}", started_at.elapsed(), self.target);
        let path = self.directory.join("move.log");
        let log = File::create(&path)?;
        for url in self.urls.iter().cycle().take_while(|_| !is_cancelled.load(SeqCst)) {
            let mut process = create_command(self.binary)
                .env_clear()
                .args(["move", "--to", self.target, "--server", url])
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?)
                .spawn()?;
            while process.try_wait()?.is_none() && !is_cancelled.load(SeqCst) {
                sleep(POLL_INTERVAL);
            }
            process.kill()?;
            let status = process.wait()?;
            let output = fs::read_to_string(&path)?;
            if status.success() {
                let summary = output.lines().rfind(|line| line.starts_with("Moved")).unwrap_or_default();
                println!("{:>6.1?}  {summary}", started_at.elapsed());
                return Ok(format!("a move from {:.0?} to {:.0?}", self.delay, started_at.elapsed()));
            }
            ensure!(
                !output.contains("the move was aborted"),
                "the cluster lost the state of its move: see {}",
                path.display()
            );
        }
        bail!("the move did not finish")
    }
}
