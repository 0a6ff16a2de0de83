//! `cargo xtask bench SUITE`: the measurements in docs/performance.md. Each suite is a module with `Args` and `run`.
//!
//! [`harness`] is the measurement code that suites share, and [`baselines`] runs the programs that they compare with.
//! They need Linux and two cores. Stores are created in `TMPDIR`, which must be on a real disk for realistic fsync
//! costs.

mod acks;
mod badges;
mod baselines;
mod calls;
mod cassandra;
mod cluster;
mod commit_log;
mod deleted;
mod events;
mod harness;
mod history;
mod hot_page;
mod latency;
mod limits;
mod memory;
pub(crate) mod migrate;
mod noisy_neighbor;
mod overload;
mod reactions;
mod read_states;
mod sends;
mod start;
mod store_migration;
mod thundering_herd;
mod transfer;

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser};

use self::harness::Harness;
use crate::workspace::{RunCommand, create_command};

/// Each of these takes many minutes, and runs only when it is named.
const LONG_SUITES: [&str; 4] = ["limits", "start", "read-states", "migrate"];

#[derive(clap::Args)]
#[command(after_help = format!("With no suite, it runs all but these: {}.", LONG_SUITES.join(", ")))]
pub(crate) struct Args {
    /// Measure this `throng` binary, and build nothing in Rust: the programs of bench/ must be in its directory
    #[arg(long, global = true, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The duration of one measurement, in seconds
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    #[command(subcommand)]
    suite: Option<Suite>,
}

#[derive(Parser)]
enum Suite {
    /// The newest page of one channel, compared with Go and nginx
    HotPage(hot_page::Args),
    /// The store reads of a burst of readers, and of an @everyone announcement
    #[command(name = "crowd")]
    ThunderingHerd(thundering_herd::Args),
    /// Durable sends, compared with PostgreSQL
    Sends(sends::Args),
    /// Pages at a random cursor and disk space, compared with PostgreSQL
    History(history::Args),
    /// A quiet channel while another is overloaded
    #[command(name = "flood")]
    NoisyNeighbor(noisy_neighbor::Args),
    /// A page above a million deleted messages
    Deleted(deleted::Args),
    /// Memory while a million channels are touched
    Memory(memory::Args),
    /// Memory while each route is driven at its documented limits
    Limits(limits::Args),
    /// The p99 of sends and cold pages at half of the highest load
    Latency(latency::Args),
    /// Ten times the connections of the highest load
    Overload(overload::Args),
    /// The time to start on 30 million messages
    Start(start::Args),
    /// Export and import
    Transfer(transfer::Args),
    /// Acks, compared with Redis and PostgreSQL
    Acks(acks::Args),
    /// Reactions to one message, compared with Redis and PostgreSQL
    Reactions(reactions::Args),
    /// The badges of a user in 1,000 channels, compared with PostgreSQL
    Badges(badges::Args),
    /// Events to 10,000 streams
    Events(events::Args),
    /// The memory and latency of 50 million read states, compared with Redis and Go
    ReadStates(read_states::Args),
    /// Pages, reactions and acks on Cassandra, compared with direct queries
    Cassandra(cassandra::Args),
    /// The database's cost of sends, compared with direct inserts, and of listing cold channels
    CommitLog(commit_log::Args),
    /// Three nodes: a burst of readers, request forwarding and failover
    Cluster(cluster::Args),
    /// Every call: on a data directory, through the Rust client, on Cassandra and through another node
    Calls,
    /// A move from a data directory to Cassandra, compared with the migrator
    Move(store_migration::Args),
    /// The cache, the coalescer and the pool, compared with other libraries in Rust and Go
    Patterns {
        /// The parts to measure [default: all]
        #[arg(value_parser = ["cache", "coalescer", "pool"])]
        parts: Vec<String>,
    },
    /// Copy a table between two clusters, compared with Spark and DSBulk
    Migrate(migrate::Args),
}

pub(crate) fn run(Args { binary, seconds, suite }: Args) -> Result<()> {
    let settings: Vec<_> =
        env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_server_setting).collect();
    ensure!(settings.is_empty(), "unset {}: every server is measured with its defaults", settings.join(" and "));
    let harness = Harness::new(binary, seconds)?;
    if let Some(suite) = suite {
        return suite.run(&harness);
    }
    let suites = Suite::command();
    let mut failed = Vec::new();
    for name in suites.get_subcommands().map(clap::Command::get_name).filter(|name| !LONG_SUITES.contains(name)) {
        if let Err(error) = Suite::parse_from(["bench", name]).run(&harness) {
            eprintln!("{name} failed: {error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these suites failed: {}", failed.join(", "));
    Ok(())
}

fn is_server_setting(variable: &impl AsRef<str>) -> bool {
    variable.as_ref().starts_with("THRONG_") && !variable.as_ref().starts_with("THRONG_TEST_")
}

impl Suite {
    fn run(self, harness: &Harness) -> Result<()> {
        match self {
            Self::HotPage(args) => hot_page::run(&args, harness),
            Self::ThunderingHerd(args) => thundering_herd::run(&args, harness),
            Self::Sends(args) => sends::run(&args, harness),
            Self::History(args) => history::run(&args, harness),
            Self::NoisyNeighbor(args) => noisy_neighbor::run(&args, harness),
            Self::Deleted(args) => deleted::run(&args, harness),
            Self::Memory(args) => memory::run(&args, harness),
            Self::Limits(args) => limits::run(&args, harness),
            Self::Latency(args) => latency::run(&args, harness),
            Self::Overload(args) => overload::run(&args, harness),
            Self::Start(args) => start::run(&args, harness),
            Self::Transfer(args) => transfer::run(&args, harness),
            Self::Acks(args) => acks::run(&args, harness),
            Self::Reactions(args) => reactions::run(&args, harness),
            Self::Badges(args) => badges::run(&args, harness),
            Self::Events(args) => events::run(&args, harness),
            Self::ReadStates(args) => read_states::run(&args, harness),
            Self::Cassandra(args) => cassandra::run(&args, harness),
            Self::CommitLog(args) => commit_log::run(&args, harness),
            Self::Cluster(args) => cluster::run(&args, harness),
            Self::Calls => calls::run(harness),
            Self::Move(args) => store_migration::run(&args, harness),
            Self::Patterns { parts } => {
                create_command(harness.find_or_build_program("patterns-bench")?).args(parts).run()
            }
            Self::Migrate(args) => migrate::run(args, &harness.throng),
        }
    }
}
