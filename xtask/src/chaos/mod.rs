//! `cargo xtask chaos`: three Throng nodes on three Cassandra nodes, under faults, with every response checked.
//!
//! - `server`: the Throng processes
//! - `nemesis`: the fault schedule
//! - `store_migration`: a concurrent move to another keyspace
//! - `checker`: the Go program in `xtask/checker`, which runs the workload and checks its history

mod checker;
mod nemesis;
mod server;
mod store_migration;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::checker::Checker;
use self::server::Servers;
use self::store_migration::StoreMigration;
use crate::cassandra::{Cluster, Options, Tuning};
use crate::workspace::{self, RunCommand, create_cargo_command};

const NODE_COUNT: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The duration of fault injection. Even with 0, each kind of fault is injected into each kind of node once
    #[arg(long, default_value_t = 120)]
    seconds: u64,
    /// Seeds the faults and the clients' calls, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The `throng` to run [default: a debug build]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Move to another keyspace during the faults
    #[arg(long = "move")]
    with_move: bool,
}

impl Args {
    /// One round of faults, always the same, on the binary that was built for the tests.
    pub(crate) fn after_tests() -> Self {
        Self { seconds: 0, seed: Some(1), binary: Some(get_debug_binary_path()), with_move: false }
    }
}

fn get_debug_binary_path() -> PathBuf {
    workspace::get_target_directory().join("debug/throng")
}

pub(crate) fn run(args: Args) -> Result<()> {
    if args.binary.is_none() {
        create_cargo_command().args(["build", "--package", "throng", "--locked"]).run()?;
    }
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let directory = TempDir::with_prefix_in("chaos-", workspace::get_target_directory())?;
    // A copy, so that a build in the meantime does not change what a restart runs.
    let original = args.binary.unwrap_or_else(get_debug_binary_path);
    let binary = directory.path().join("throng");
    fs::copy(&original, &binary).with_context(|| format!("could not copy {}", original.display()))?;

    println!("Chaos with --seed {seed}");
    let outcome = run_and_check(&binary, directory.path(), seed, Duration::from_secs(args.seconds), args.with_move);
    outcome.with_context(|| format!("--seed {seed} failed; its history and logs are in {}", directory.keep().display()))
}

fn run_and_check(binary: &Path, directory: &Path, seed: u64, duration: Duration, with_move: bool) -> Result<()> {
    let checker = Checker::build(directory)?;
    let mut database =
        Cluster::start(Options { nodes: NODE_COUNT, heap_mib: 768, tuning: Tuning::Faults, ..Options::default() })?;
    let record_result = record_history(&checker, &mut database, binary, directory, seed, duration, with_move);
    for node in database.nodes() {
        fs::copy(node.get_log_path(), directory.join(format!("cassandra-{}.log", node.address().ip())))?;
    }
    drop(database);
    let faults = record_result?;
    checker.check_history()?;
    println!("Survived: {faults}");
    Ok(())
}

/// Records a history, and returns a summary of the injected faults.
fn record_history(
    checker: &Checker,
    database: &mut Cluster,
    binary: &Path,
    directory: &Path,
    seed: u64,
    duration: Duration,
    with_move: bool,
) -> Result<String> {
    let started = Instant::now();
    let target = with_move.then(|| database.format_url("chaos_moved"));
    let mut servers = Servers::start(NODE_COUNT, binary, &database.format_url("chaos"), target.as_deref(), directory)?;
    eprintln!("Throng is up after {:.0?}", started.elapsed());
    let urls = servers.list_urls();
    let workload = checker.start_workload(seed, &urls)?;
    let mut inject_faults = |between_rounds: &mut dyn FnMut()| {
        nemesis::inject_faults(servers.nodes_mut(), database.nodes_mut(), seed, duration, between_rounds)
    };
    let faults = match &target {
        Some(target) => {
            StoreMigration { binary, directory, urls, target, delay: duration / 6 }.run_during_faults(inject_faults)
        }
        None => inject_faults(&mut || {}),
    };
    let finished = workload.finish();
    let faults = faults?;
    finished?;
    // Restart every node, so that the final read comes from the database and not from a cache.
    servers.crash_and_restart()?;
    ensure!(servers.have_moved(), "a node serves the old keyspace after the move");
    checker.read_final_state(&servers.list_urls())?;
    Ok(faults)
}
