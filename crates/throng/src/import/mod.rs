//! `throng import`: one thread reads files into request bodies while the previous body is being stored.
//!
//! Bodies are sent one at a time. That alone keeps a channel's lines in order, a reaction after its message, and
//! members after the messages that their cursors cover.

mod batch;
mod stats;

use std::{path::PathBuf, sync::Arc, thread, time::Instant};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use throng_client::{Client, Error};
use throng_import::{Progress, Skip, SkipReason};
use tokio::sync::mpsc;

use self::{
    batch::{Batch, Batcher},
    stats::ImportStats,
};
use crate::{
    interrupt,
    progress::{self, ProgressSample},
    remote::{Remote, describe_error},
};

/// Bodies that are read ahead of the one being stored.
const READ_AHEAD_BATCHES: usize = 2;

const EXAMPLES: &str = "\
Examples:
  throng import slack-export.zip
  THRONG_API_KEY=... throng import --server https://chat.example backup.jsonl.zst";

/// Load history from Slack, Discord or Throng exports
///
/// It adds what is missing and replaces nothing, so it can be interrupted and run again.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Import {
    /// A Slack export (ZIP or directory), a DiscordChatExporter JSON file, Throng's JSON Lines (plain, .gz or .zst), a
    /// directory of such files, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    remote: Remote,
}

impl Import {
    pub(crate) async fn run(self) -> Result<()> {
        for path in self.paths.iter().filter(|&path| path != "-") {
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        }
        let client = self.remote.connect().await?;
        let started_at = Instant::now();
        let stats = Arc::new(Mutex::new(ImportStats::default()));
        let read_progress = Arc::new(Progress::default());
        let (sender, batches) = mpsc::channel(READ_AHEAD_BATCHES);
        // Not a task: the runtime would wait for one that is blocked on a pipe.
        let reader = thread::spawn({
            let mut batcher = Batcher::new(sender, stats.clone());
            let read_progress = read_progress.clone();
            move || {
                throng_import::read(&self.paths, &read_progress, &mut batcher);
                batcher.finish();
            }
        });

        let sample_progress = || ProgressSample {
            label: read_progress.path(),
            count: stats.lock().message_count(),
            fraction: read_progress.fraction(),
        };
        let result = interrupt::run_interruptible(progress::show_progress(
            "messages",
            sample_progress,
            send_batches(&client, batches, &stats),
        ))
        .await;
        let result = result.and_then(|()| reader.join().map_err(|_| anyhow!("the file reader thread panicked")));
        let stats = stats.lock();
        print!("{}", stats.format_report(started_at.elapsed()));
        result.map_err(|error| {
            anyhow!("{}\nImported records are kept. Run the same command to resume.", describe_error(&error))
        })?;
        if stats.has_losses() {
            bail!("the import is incomplete; fix the skipped records, then run the same command again");
        }
        Ok(())
    }
}

async fn send_batches(client: &Client, mut batches: mpsc::Receiver<Batch>, stats: &Mutex<ImportStats>) -> Result<()> {
    while let Some(Batch { body, locations, counts }) = batches.recv().await {
        let response = client.import_lines(body).await;
        if let Err(Error::Api(api_error)) = &response
            && let Some((location, detail)) = locations.parse_location(&api_error.detail)
        {
            bail!("the server rejected {location}: {detail}");
        }
        let imported = response?;
        let mut stats = stats.lock();
        stats.record_stored(counts, &imported);
        for skipped_line in &imported.skipped {
            let (location, detail) =
                locations.parse_location(skipped_line).unwrap_or_else(|| (locations.get_file_range(), skipped_line));
            stats.record_skip(Skip { reason: SkipReason::Declined, location, detail: detail.into() });
        }
    }
    Ok(())
}
