//! `throng bench`: generates load on a server, and reports latencies and store call counts.
//!
//! Each scenario is a module with its `Args` and a `run`. They share:
//!
//! - [`target`]: the server, and the channels that a run creates; [`local_server`] starts one if needed
//! - [`corpus`]: message contents
//! - [`load`]: the request schedule; [`connection`] sends the requests
//! - [`latency`] and [`report`]: measurements and their output
//! - [`value_parser`]: the parser of count flags

mod announcement;
mod connection;
mod corpus;
mod events;
mod history;
mod latency;
mod load;
mod local_server;
mod mixed;
mod reactions;
mod read_states;
mod report;
mod send;
mod stampede;
mod target;
mod value_parser;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, bail};
use tokio::{runtime, task::block_in_place};

use self::{corpus::Corpus, report::Report, target::Target};
use crate::{interrupt, remote::Remote};

const EXAMPLES: &str = "\
Examples:
  throng bench stampede
  throng bench send --server http://127.0.0.1:7470 --rate 5000";

/// Measure a server under load
///
/// With no --server, it starts a server on a temporary data directory. On any other server it writes only to new
/// channels named bench-*, and deletes them afterwards. Latency is measured from a request's scheduled time.
#[derive(Debug, clap::Args)]
#[command(mut_arg("server", |server| server.global(true).help(SERVER_HELP)))]
#[command(mut_arg("server_ca", |ca_path| ca_path.global(true)))]
#[command(after_help = EXAMPLES)]
pub(crate) struct Bench {
    #[command(subcommand)]
    scenario: Scenario,

    #[command(flatten)]
    remote: Remote,

    /// Take each message's content from a random line of this file [default: one sentence]
    #[arg(long, global = true, value_name = "FILE")]
    text: Option<PathBuf>,

    /// Leave the run's channels on the server
    #[arg(long, global = true)]
    keep: bool,

    /// Print the report as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

const SERVER_HELP: &str = "The server's URL; its key, if it has one, goes in THRONG_API_KEY [default: start one]";

#[derive(Debug, clap::Subcommand)]
enum Scenario {
    /// Many readers open one channel at the same instant
    Stampede(stampede::Args),
    /// Durable sends, each with a nonce
    Send(send::Args),
    /// Pages at random positions in history
    History(history::Args),
    /// Equal numbers of sends and newest-page reads, mostly in a few popular channels
    Mixed(mixed::Args),
    /// Many users react to one message while its page is read
    Reactions(reactions::Args),
    /// Batches of acks while badges are loaded
    ReadStates(read_states::Args),
    /// Messages reach many open event streams
    Events(events::Args),
    /// One @everyone, and every member loads badges, opens the channel, reacts and acks
    Announcement(announcement::Args),
}

impl Bench {
    /// The load comes from one thread, which leaves the other cores to a server on the same machine.
    pub(crate) fn run(self) -> Result<()> {
        block_in_place(|| runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.run_scenario()))
    }

    async fn run_scenario(&self) -> Result<()> {
        rlimit::increase_nofile_limit(u64::MAX)?;
        let corpus = Corpus::read(self.text.as_deref())?;
        let mut target = if self.remote.server.is_some() || self.scenario.reads_existing_channels() {
            Target::connect(&self.remote, corpus).await?
        } else {
            Target::start_local(corpus).await?
        };
        let result = interrupt::run_interruptible(self.scenario.run(&mut target)).await.and_then(|report| {
            let text = if self.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
            io::stdout().write_all(text.as_bytes())?;
            report.check_errors()
        });
        match (result, interrupt::run_interruptible(target.clean_up(self.keep)).await) {
            (Err(error), Err(cleanup_error)) => bail!("{error:#}\n{cleanup_error:#}"),
            (result, cleanup_result) => result.and(cleanup_result),
        }
    }
}

impl Scenario {
    fn reads_existing_channels(&self) -> bool {
        match self {
            Self::Stampede(args) => args.channel.is_some(),
            Self::History(args) => args.existing,
            _ => false,
        }
    }

    async fn run(&self, target: &mut Target) -> Result<Report> {
        match self {
            Self::Stampede(args) => stampede::run(args, target).await,
            Self::Send(args) => send::run(args, target).await,
            Self::History(args) => history::run(args, target).await,
            Self::Mixed(args) => mixed::run(args, target).await,
            Self::Reactions(args) => reactions::run(args, target).await,
            Self::ReadStates(args) => read_states::run(args, target).await,
            Self::Events(args) => events::run(args, target).await,
            Self::Announcement(args) => announcement::run(args, target).await,
        }
    }
}
