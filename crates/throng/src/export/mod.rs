//! `throng export`: copies a server's export into a file, and keeps the file only if it is complete.

mod destination;
mod trailer;

use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use indicatif::HumanCount;
use throng_model::ChannelId;
use tokio::task::block_in_place;

use self::{destination::Destination, trailer::TrailerValidator};
use crate::{
    interrupt,
    progress::{self, ProgressSample},
    remote::Remote,
};

const EXAMPLES: &str = "\
Examples:
  throng export backup.jsonl.zst
  THRONG_API_KEY=... throng export --server https://chat.example backup.jsonl";

/// Write a running server's history to a file that `throng import` reads
///
/// The file holds every write acknowledged before the export began. It appears under its name only once it is complete.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Export {
    /// The file to write, compressed if it ends in .gz or .zst, or - for standard output
    file: PathBuf,

    /// Export only this channel; repeat it for more
    #[arg(long = "channel", value_name = "ID")]
    channels: Vec<ChannelId>,

    #[command(flatten)]
    remote: Remote,
}

impl Export {
    pub(crate) async fn run(self) -> Result<()> {
        let name = self.file.display();
        let describe_write_error = || format!("cannot write {name}");
        let started_at = Instant::now();
        let line_count = AtomicU64::new(0);
        let copy = async {
            let mut destination = Destination::create(&self.file).with_context(describe_write_error)?;
            let mut chunks = self.remote.connect().await?.export(&self.channels).await?;
            let mut validator = TrailerValidator::default();
            while let Some(chunk) = chunks.try_next().await.context("the export stream failed; run it again")? {
                validator.push(&chunk);
                line_count.store(validator.line_count(), Relaxed);
                // The connection's task keeps receiving during this write.
                block_in_place(|| destination.write_all(&chunk)).with_context(describe_write_error)?;
            }
            let records = validator.validate_record_count()?;
            block_in_place(|| destination.finish()).with_context(describe_write_error)?;
            Ok(records)
        };
        let sample_progress =
            || ProgressSample { label: name.to_string(), count: line_count.load(Relaxed), fraction: None };
        let records = interrupt::run_interruptible(progress::show_progress("records", sample_progress, copy)).await?;
        // Standard output may be the export itself.
        eprintln!("Exported {} records to {name} in {:.1} s.", HumanCount(records), started_at.elapsed().as_secs_f64());
        Ok(())
    }
}
