//! Fault injection. Throng nodes and database nodes have independent fault series, so that faults overlap arbitrarily.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::cassandra;
use crate::workspace::{RunCommand, create_command};

/// The time limit for a node to start or stop, on a busy machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Pause,
    Stop,
}

const FAULTS: [(Fault, &str); 3] = [(Fault::Kill, "kill -9"), (Fault::Pause, "pause"), (Fault::Stop, "restart")];

/// A process into which faults can be injected.
pub(super) trait FaultTarget: Send {
    const KIND: &str;

    fn kill(&mut self) -> Result<()>;
    fn pause(&mut self) -> Result<()>;
    fn resume(&mut self) -> Result<()>;
    /// Sends SIGTERM, and waits for the process to exit.
    fn stop(&mut self) -> Result<()>;
    /// Starts it again, and waits until it serves.
    fn restart(&mut self) -> Result<()>;
}

/// Injects faults for at least `duration`, leaves every node running, and returns a summary. Calls `between_rounds`
/// after each round of Throng faults.
pub(super) fn inject_faults(
    servers: &mut [impl FaultTarget],
    database: &mut [impl FaultTarget],
    seed: u64,
    duration: Duration,
    between_rounds: &mut dyn FnMut(),
) -> Result<String> {
    let started_at = Instant::now();
    let mut random = Rng::with_seed(seed);
    let forked = random.fork();
    thread::scope(|scope| {
        let database_series = scope.spawn(|| {
            inject_fault_series(database, forked, started_at, || started_at.elapsed() < duration, &mut || {})
        });
        // The database is slow to restart, and its series may exceed `duration`.
        let server_series = inject_fault_series(
            servers,
            random,
            started_at,
            || started_at.elapsed() < duration || !database_series.is_finished(),
            between_rounds,
        );
        let database_series = database_series.join().expect("a series does not panic");
        Ok(format!("{}; {}; in {:.0?}", server_series?, database_series?, started_at.elapsed()))
    })
}

/// Injects rounds of every fault in random order: one full round, then more while `should_continue` returns true.
fn inject_fault_series<Target: FaultTarget>(
    nodes: &mut [Target],
    mut random: Rng,
    started_at: Instant,
    should_continue: impl Fn() -> bool,
    between_rounds: &mut dyn FnMut(),
) -> Result<String> {
    let mut round = Vec::new();
    let mut injected = Vec::new();
    while injected.len() < FAULTS.len() || should_continue() {
        if round.is_empty() {
            round.extend(FAULTS);
            random.shuffle(&mut round);
        }
        let (fault, name) = round.pop().expect("the round was just refilled");
        let first = random.usize(..nodes.len());
        // Pausing two nodes removes the database's quorum, or leaves one Throng node with all slots.
        let count = if fault == Fault::Pause { random.usize(1..=2) } else { 1 };
        let target_indexes: Vec<_> = (first..first + count).map(|index| index % nodes.len()).collect();
        // Some faults end within a lease, and some outlast it.
        let downtime = Duration::from_millis(random.u64(if fault == Fault::Pause { 3000..10_000 } else { 0..4000 }));
        let numbers: Vec<_> = target_indexes.iter().map(|index| index + 1).collect();
        println!("{:>6.1?}  {name} {} {numbers:?}, down for {downtime:.1?}", started_at.elapsed(), Target::KIND);

        let (inject, recover): (Action<Target>, Action<Target>) = match fault {
            Fault::Kill => (Target::kill, Target::restart),
            Fault::Pause => (Target::pause, Target::resume),
            Fault::Stop => (Target::stop, Target::restart),
        };
        target_indexes.iter().try_for_each(|&index| inject(&mut nodes[index]))?;
        sleep(downtime);
        target_indexes.iter().try_for_each(|&index| recover(&mut nodes[index]))?;
        injected.push(fault);
        sleep(Duration::from_millis(random.u64(2000..4000)));
        if round.is_empty() {
            between_rounds();
        }
    }
    let format_count =
        |(fault, name)| format!("{} {name}", injected.iter().filter(|&&injected| injected == fault).count());
    Ok(format!("{} of {} nodes", FAULTS.map(format_count).join(", "), Target::KIND))
}

type Action<Target> = fn(&mut Target) -> Result<()>;

/// Sends the signal `name` to a child that has not been reaped, so that `pid` cannot have been reused.
pub(super) fn send_signal(pid: u32, name: &str) -> Result<()> {
    create_command("sh").args(["-c", &format!("kill -{name} {pid}")]).capture_output().map(drop)
}

pub(super) fn wait_until(description: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition()? {
        ensure!(Instant::now() < deadline, "timed out after {WAIT_TIMEOUT:?} waiting for {description}");
        sleep(Duration::from_millis(100));
    }
    Ok(())
}

impl FaultTarget for cassandra::Node {
    const KIND: &str = "Cassandra";

    fn kill(&mut self) -> Result<()> {
        self.kill()
    }

    fn pause(&mut self) -> Result<()> {
        self.pause()
    }

    fn resume(&mut self) -> Result<()> {
        self.resume()
    }

    fn stop(&mut self) -> Result<()> {
        send_signal(self.pid(), "TERM")?;
        // `resume` is a no-op on a running node, and fails on one that has exited.
        wait_until("a Cassandra node to stop", || Ok(self.resume().is_err()))
    }

    fn restart(&mut self) -> Result<()> {
        self.restart()
    }
}
