//! Reads a mismatch candidate again on both sides, and optionally repairs it.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::compare::RecordComparator;
use super::merge::MismatchCandidate;
use super::{DiffCounts, DifferenceKind};
use crate::Side;
use crate::request_error::RequestError;
use crate::write::TableWriter;

/// The time allowed for a write that has reached one cluster to reach the other.
const RECHECK_DELAY: Duration = Duration::from_millis(250);
/// A row that differs and changes between all of this many reads is reported as last read.
const MAX_READS: usize = 6;
/// Most concurrent rechecks are sleeping, and hold only a key.
const MAX_CONCURRENT_RECHECKS: usize = 512;
const MAX_CONCURRENT_READS: usize = 64;

enum RecheckResult {
    Equal,
    Repaired,
    Differs(DifferenceKind, Option<usize>),
}

/// The comparison of both sides of one key at one time.
struct RowPair {
    difference: Option<(DifferenceKind, Option<usize>)>,
    hashes: [Option<u64>; 2],
    /// A copied cell expires slightly after its source, and the difference then disappears.
    time_to_expiry: Option<Duration>,
}

pub(super) struct Rechecker {
    pub(super) writer: TableWriter,
    pub(super) comparator: RecordComparator,
    repair: bool,
    /// Limits the number of rows that rechecks hold in memory.
    read_permits: Semaphore,
}

impl Rechecker {
    pub(super) fn new(writer: TableWriter, comparator: RecordComparator, repair: bool) -> Self {
        Self { writer, comparator, repair, read_permits: Semaphore::new(MAX_CONCURRENT_READS) }
    }

    pub(super) async fn recheck_candidates(
        &self,
        candidates: Vec<MismatchCandidate>,
        diff_counts: &mut DiffCounts,
    ) -> Result<(), RequestError> {
        let reader = &self.writer.source;
        let (mut remaining, mut running) = (candidates.iter(), FuturesUnordered::new());
        loop {
            while running.len() < MAX_CONCURRENT_RECHECKS
                && let Some(candidate) = remaining.next()
            {
                running.push(async move { (candidate, self.recheck_candidate(candidate).await) });
            }
            let Some((candidate, result)) = running.next().await else { return Ok(()) };
            match result? {
                RecheckResult::Equal => {}
                RecheckResult::Repaired => diff_counts.repaired += 1,
                RecheckResult::Differs(kind, column) => {
                    let column = column.map(|column| reader.layout.columns[column].name.as_str());
                    diff_counts.record_difference(kind, column, || reader.format_key(&candidate.key.columns()));
                }
            }
        }
    }

    async fn recheck_candidate(&self, candidate: &MismatchCandidate) -> Result<RecheckResult, RequestError> {
        let key = &candidate.key.columns();
        let Some((kind, column)) = self.find_stable_difference(key).await? else { return Ok(RecheckResult::Equal) };
        if candidate.seen_on == Side::Target && kind != DifferenceKind::Extra {
            // The source has this row too, and its own candidate reports the difference.
            return Ok(RecheckResult::Equal);
        }
        if kind == DifferenceKind::Extra || !self.repair {
            return Ok(RecheckResult::Differs(kind, column));
        }
        let permit = self.read_permits.acquire().await;
        let page = self.writer.source.read_by_key(key).await?;
        self.writer.write(&page, |record| record.key.len() == key.len()).await?;
        drop((page, permit));
        // An accepted write can still be shadowed on the target by a newer cell or tombstone.
        Ok(self
            .find_stable_difference(key)
            .await?
            .map_or(RecheckResult::Repaired, |(kind, column)| RecheckResult::Differs(kind, column)))
    }

    /// Reports a difference once two consecutive reads show it and neither side changed between them.
    async fn find_stable_difference(
        &self,
        key: &[&[u8]],
    ) -> Result<Option<(DifferenceKind, Option<usize>)>, RequestError> {
        let mut latest = self.read_row_pair(key).await?;
        for _ in 1..MAX_READS {
            if latest.difference.is_none() {
                break;
            }
            sleep(RECHECK_DELAY + latest.time_to_expiry.unwrap_or_default()).await;
            let previous = std::mem::replace(&mut latest, self.read_row_pair(key).await?);
            if previous.hashes == latest.hashes {
                break;
            }
        }
        Ok(latest.difference)
    }

    async fn read_row_pair(&self, key: &[&[u8]]) -> Result<RowPair, RequestError> {
        let _permit = self.read_permits.acquire().await;
        let (source, target) = (&self.writer.source, &self.writer.target);
        let (source_page, target_page) = tokio::try_join!(source.read_by_key(key), target.read_by_key(key))?;
        let (in_source, in_target) =
            (source_page.find_record(&source.layout, key.len())?, target_page.find_record(&target.layout, key.len())?);
        let difference = match (&in_source, &in_target) {
            (None, None) => None,
            (Some(_), None) => Some((DifferenceKind::Missing, None)),
            (None, Some(_)) => Some((DifferenceKind::Extra, None)),
            (Some(in_source), Some(in_target)) => (self.comparator)
                .find_difference((in_source, source_page.read_at), (in_target, target_page.read_at))
                .map(|(kind, column)| (kind, Some(column))),
        };
        let sides = [in_source.as_ref(), in_target.as_ref()];
        Ok(RowPair {
            difference,
            hashes: sides.map(|record| Some(self.comparator.compute_digest(record?, source_page.read_at).hash)),
            time_to_expiry: sides.into_iter().filter_map(|record| self.comparator.time_to_expiry(record?)).max(),
        })
    }
}
