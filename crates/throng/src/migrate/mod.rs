//! `throng migrate` and `throng verify`: `args` has their flags, and `text` formats their output.

mod args;
mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use throng_migrate::{Endpoint, JobShard, MigrateOptions, Migration, Progress, VerifyOptions};

pub(crate) use self::args::{MigrateArgs, VerifyArgs};
use crate::progress::{self, ProgressSample};

pub(crate) async fn migrate(args: MigrateArgs) -> Result<()> {
    let MigrateArgs { dry_run, schema_only, checkpoint, job } = args;
    let (from, to) = job.parse_endpoints()?;
    let path = checkpoint.unwrap_or_else(|| get_default_checkpoint_path(&from, &to, job.part));
    let options = MigrateOptions {
        limits: job.get_limits(),
        checkpoint: Some(path.clone()),
        schema_only,
        as_updates: job.as_updates,
    };
    let migration = Migration::prepare(&from, &to, options).await?;
    let plan = migration.build_plan();
    plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if plan.resumes {
        eprintln!("Resuming from {}", path.display());
    }
    if dry_run {
        return print_report(&plan, job.json, text::write_plan);
    }

    let progress = Progress::default();
    // SIGTERM needs no handler: the checkpoint is saved periodically.
    let stop = async { tokio::signal::ctrl_c().await.expect("SIGINT can be handled") };
    let report = run_with_progress(&progress, migration.run(&progress, stop)).await?;
    print_report(&report, job.json, text::write_migration)?;
    if report.interrupted {
        bail!("interrupted: run the same command to resume from {}", path.display());
    }
    ensure!(
        report.complete,
        "the copy is incomplete: apply the remedy, then run the same command to resume from {}",
        path.display()
    );
    Ok(())
}

pub(crate) async fn verify(args: VerifyArgs) -> Result<()> {
    let VerifyArgs { repair, sample, values_only, ttl_tolerance, job } = args;
    let (from, to) = job.parse_endpoints()?;
    let ttl_tolerance = Duration::from_secs(ttl_tolerance);
    let options = VerifyOptions {
        limits: job.get_limits(),
        sample,
        repair,
        as_updates: job.as_updates,
        values_only,
        ttl_tolerance,
    };
    let progress = Progress::default();
    let report = run_with_progress(&progress, throng_migrate::verify(&from, &to, options, &progress)).await?;
    print_report(&report, job.json, text::write_verification)?;
    ensure!(report.failures.is_empty(), "not every range could be compared: apply the remedy and run it again");
    match (report.equal, repair) {
        (true, _) => Ok(()),
        (false, false) => bail!("the tables differ: --repair copies what is missing or older"),
        (false, true) => bail!("the tables still differ: these rows are newer, deleted or extra on the target"),
    }
}

/// Omits the hosts, so that the job can resume through other nodes.
fn get_default_checkpoint_path(from: &Endpoint, to: &Endpoint, part: JobShard) -> PathBuf {
    let part = if part == JobShard::WHOLE { String::new() } else { format!(".{part}").replace('/', "of") };
    format!("throng-migrate.{}-to-{}{part}.json", from.url.path(), to.url.path()).into()
}

async fn run_with_progress<T>(progress: &Progress, work: impl Future<Output = T>) -> T {
    let read = || {
        let now = progress.snapshot();
        let label = if now.table.is_empty() { "schema".to_owned() } else { now.table };
        ProgressSample { label, count: now.rows, fraction: Some(now.fraction) }
    };
    progress::show_progress("rows", read, work).await
}

fn print_report<T: Serialize>(value: &T, json: bool, text: fn(&mut dyn Write, &T) -> io::Result<()>) -> Result<()> {
    let mut out = io::stdout().lock();
    if json { Ok(writeln!(out, "{}", serde_json::to_string(value)?)?) } else { Ok(text(&mut out, value)?) }
}
