//! The `throng` command. Each subcommand has a module; this file dispatches to them and reports errors.

mod bench;
mod export;
mod import;
mod interrupt;
mod logs;
mod migrate;
mod move_store;
mod progress;
mod remote;
mod serve;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  throng serve                              Serve ./throng-data on 127.0.0.1:7470
  throng serve --store cql://db1,db2/chat   Join the cluster on that keyspace
  throng import slack-export.zip            Load history into the running server
  throng bench stampede                     Measure the store reads for a burst of readers";

/// The message store for chat
#[derive(Parser)]
#[command(name = "throng", version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the API, on a data directory or as one node of a cluster
    Serve(Box<serve::Settings>),
    Import(import::Import),
    Export(export::Export),
    Bench(bench::Bench),
    /// Copy a table or a keyspace between Cassandra or ScyllaDB clusters, with its write times and TTLs
    Migrate(migrate::MigrateArgs),
    /// Compare a table or a keyspace with its copy
    Verify(migrate::VerifyArgs),
    Move(move_store::Move),
    /// Print a script that completes this command's arguments
    #[command(after_help = "Example:\n  throng completions bash > ~/.local/share/bash-completion/completions/throng")]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", remote::describe_error(&error));
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    let command = parse_command()?;
    logs::init_logging(&match &command {
        Command::Serve(settings) => settings.log.clone(),
        // These libraries log the failures that the command also reports.
        _ => std::env::var("THRONG_LOG").unwrap_or_else(|_| "error,scylla=off,rustls_platform_verifier=off".into()),
    })?;
    match command {
        Command::Serve(settings) => serve::run(*settings).await,
        Command::Import(args) => args.run().await,
        Command::Export(args) => args.run().await,
        Command::Bench(args) => args.run(),
        Command::Migrate(args) => migrate::migrate(args).await,
        Command::Verify(args) => migrate::verify(args).await,
        Command::Move(args) => args.run().await,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "throng", &mut io::stdout());
            Ok(())
        }
    }
}

/// A config file is named by the arguments and supplies their defaults, so with one they are parsed twice.
fn parse_command() -> Result<Command> {
    let command = Cli::parse().command;
    let Command::Serve(settings) = &command else { return Ok(command) };
    let Some(path) = &settings.config else { return Ok(command) };
    let serve = Cli::command().find_subcommand("serve").expect("`serve` is a subcommand").clone();
    let serve = serve::with_defaults_from(path, serve)?;
    Ok(Cli::from_arg_matches(&Cli::command().mut_subcommand("serve", |_| serve).get_matches())?.command)
}
