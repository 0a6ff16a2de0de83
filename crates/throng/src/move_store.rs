//! `throng move`: starts a move and polls its status. The server runs it, so the command may exit at any time.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, Result};
use indicatif::HumanCount;
use throng_client::Client;
use throng_model::{Code, MovePhase, MoveStatus};
use tokio::time::sleep;

use crate::{
    interrupt,
    progress::{self, ProgressSample},
    remote::Remote,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Opening a target can mean creating its keyspace and every table.
const START_TIMEOUT: Duration = Duration::from_secs(180);

const EXAMPLES: &str = "\
Examples:
  throng move --to cql://db1,db2/chat
  THRONG_TO=cql://user:password@db1/chat throng move
  throng move --abort";

/// Move a running server or cluster to another database, while it keeps serving
///
/// After any interruption, the same command resumes the move.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Move {
    /// The keyspace to move to, which must be new or empty. Prefer the variable for a URL with a password
    #[arg(long, env = "THRONG_TO", hide_env_values = true, value_name = "URL", required_unless_present = "abort")]
    to: Option<String>,

    /// Abort the move in progress, and stay on the current store
    #[arg(long)]
    abort: bool,

    #[command(flatten)]
    remote: Remote,
}

impl Move {
    pub(crate) async fn run(self) -> Result<()> {
        let client = self.remote.connect().await?;
        let Some(to) = self.to.filter(|_| !self.abort) else {
            client.abort_move().await?;
            println!("Aborted. The server stays on its store, with nothing lost; drop the target's keyspace.");
            return Ok(());
        };
        let client = self.remote.create_client_builder()?.timeout(START_TIMEOUT).retry_for(START_TIMEOUT).build()?;
        let status = RefCell::new(client.start_move(&to).await?);
        let watch = progress::show_progress(
            "rows",
            || to_progress_sample(&status.borrow()),
            poll_until_done(&client, &to, &status),
        );
        interrupt::run_interruptible(watch)
            .await
            .context("no longer watching; run the same command again, or `--abort`")?;
        let MoveStatus { target, rows_copied, rows_repaired, reads_compared, .. } = status.into_inner();
        let [copied, repaired, reads] = [rows_copied, rows_repaired, reads_compared].map(HumanCount);
        println!("Moved to {target}: {copied} rows copied, {repaired} repaired, {reads} real reads compared.");
        println!("The server now runs on it. Set --store {target} on every node for its next start.");
        Ok(())
    }
}

async fn poll_until_done(client: &Client, to: &str, status: &RefCell<MoveStatus>) -> Result<()> {
    while status.borrow().phase != MovePhase::Done {
        sleep(POLL_INTERVAL).await;
        let mut latest = match client.move_status().await {
            Err(error) if error.code() == Some(Code::NotFound) => anyhow::bail!("the move was aborted"),
            latest => latest?,
        };
        if let Some(problem) = latest.problem.as_ref().filter(|_| latest.problem != status.borrow().problem) {
            eprintln!("waiting: {problem}");
            // Nodes keep the target's credentials only in memory, so after a restart they need them again.
            latest = MoveStatus { problem: latest.problem, ..client.start_move(to).await? };
        }
        status.replace(latest);
    }
    Ok(())
}

fn to_progress_sample(status: &MoveStatus) -> ProgressSample {
    let (label, count) = match status.phase {
        MovePhase::Copying => ("copying", status.rows_copied),
        MovePhase::Comparing => ("comparing", status.rows_compared),
        MovePhase::Switching | MovePhase::Done => ("switching", status.rows_compared),
    };
    ProgressSample { label: label.into(), count, fraction: Some(status.fraction) }
}
