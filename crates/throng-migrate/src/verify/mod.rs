//! Compares two tables in both directions.
//!
//! `merge` scans both sides and collects mismatch candidates. `recheck` reads each candidate again on both sides, and
//! `compare` classifies the difference.

mod compare;
mod merge;
mod options;
mod recheck;
mod report;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::compare::RecordComparator;
use self::merge::Merge;
pub use self::options::VerifyOptions;
use self::recheck::Rechecker;
pub use self::report::{DiffCounts, Difference, DifferenceKind, TableCheck, VerifyReport};
use crate::job::Job;
use crate::pending_ranges::{PendingRanges, RangeId};
use crate::request_error::RequestError;
use crate::rows::Cursor;
use crate::scheduler::{RangeProcessor, process_ranges};
use crate::write::TableWriter;
use crate::{Endpoint, Error, Progress, TokenRange, schema};

/// The number of subranges that a sample is drawn from.
const SAMPLE_RANGE_COUNT: u32 = 256;

/// Compares the values, write times and TTLs of the source's tables with the target's.
pub async fn verify(
    from: &Endpoint,
    to: &Endpoint,
    options: VerifyOptions,
    progress: &Progress,
) -> Result<VerifyReport, Error> {
    let started = Instant::now();
    let job = Job::open(from, to, options.limits).await?;
    let mut mismatches = schema::find_mismatches(&job.source_schema, &job.target_schema, &job.pairs, options.repair);
    let absent = job.pairs.iter().filter(|pair| job.target_schema.find_table(&pair.target.name).is_none());
    mismatches
        .extend(absent.map(|pair| format!("{} does not exist: migrate creates it", pair.target.qualified_name())));
    if !mismatches.is_empty() {
        return Err(Error::Mismatch(mismatches));
    }

    let mut report = VerifyReport::default();
    for pair in &job.pairs {
        let ranges: Vec<TokenRange> = match options.sample {
            Some(fraction) => {
                job.limits.shard.range().split(SAMPLE_RANGE_COUNT).map(|range| range.sample(fraction)).collect()
            }
            None => job.split_token_range().collect(),
        };
        let total_tokens = ranges.iter().map(|range| range.width()).sum();
        let pending_ranges = Arc::new(PendingRanges::new(
            pair.source.qualified_name(),
            total_tokens,
            ranges.into_iter().map(Cursor::start),
            progress,
        ));
        let writer = TableWriter::prepare(&job, pair, !options.as_updates).await?;
        let comparator = RecordComparator::new(&writer.source.layout, &writer.target.layout, &options);
        let rechecker = Rechecker::new(writer, comparator, options.repair);
        let verifier = Arc::new(RangeVerifier { rechecker, diff_counts: Mutex::default() });
        let result =
            process_ranges(verifier.clone(), &pending_ranges, job.worker_count(), job.limits.retry_timeout).await;
        report.failures.extend(pending_ranges.list_failures());
        report.tables.push(TableCheck {
            from: pair.source.qualified_name(),
            to: pair.target.qualified_name(),
            untimed_columns: verifier.rechecker.comparator.untimed_columns.clone(),
            diff_counts: verifier.diff_counts.lock().clone(),
        });
        if result.is_break() {
            break;
        }
    }
    report.equal =
        report.failures.is_empty() && report.tables.iter().all(|table| table.diff_counts.difference_count() == 0);
    Ok(VerifyReport { seconds: started.elapsed().as_secs_f64(), ..report })
}

struct RangeVerifier {
    rechecker: Rechecker,
    diff_counts: Mutex<DiffCounts>,
}

impl RangeProcessor for RangeVerifier {
    /// The counts of a failed range are discarded and its subranges are compared again, so that no row is counted
    /// twice.
    async fn run(&self, pending_ranges: &PendingRanges, id: RangeId, cursor: Cursor) -> Result<(), RequestError> {
        let mut diff_counts = DiffCounts::default();
        let result = self.verify_range(pending_ranges, id, &cursor, &mut diff_counts).await;
        if result.is_ok() {
            pending_ranges.advance(id, None, 0);
        } else {
            pending_ranges.rewind(id, cursor);
            diff_counts = DiffCounts { repaired: diff_counts.repaired, ..DiffCounts::default() };
        }
        self.diff_counts.lock().merge_from(diff_counts);
        result
    }
}

impl RangeVerifier {
    async fn verify_range(
        &self,
        pending_ranges: &PendingRanges,
        id: RangeId,
        start: &Cursor,
        diff_counts: &mut DiffCounts,
    ) -> Result<(), RequestError> {
        let Rechecker { writer, comparator, .. } = &self.rechecker;
        let mut merge = Merge::new(&writer.source, &writer.target, start, comparator);
        while let Some(step) = merge.next_step().await? {
            diff_counts.rows += step.source_rows;
            self.rechecker.recheck_candidates(step.candidates, diff_counts).await?;
            let last_token = step.verified_token.clamp(start.range.first(), start.range.last());
            pending_ranges.advance(id, Some(Cursor { last_token, ..start.clone() }), step.source_rows);
        }
        Ok(())
    }
}
