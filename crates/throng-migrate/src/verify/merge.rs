//! Scans a range on both sides in lockstep, and collects the keys that do not match.
//!
//! Keys are only tested for equality, so no CQL type's ordering is needed. A record stays unmatched until the other
//! side has passed its token. Every record is either matched or rechecked, so evicting one early to bound memory costs
//! a recheck and never changes the result.

use std::collections::HashMap;
use std::mem;

use super::compare::{Digest, RecordComparator};
use crate::Side;
use crate::request_error::RequestError;
use crate::rows::{Cursor, RangeScan, TableReader};

/// For each side of each worker.
const MAX_UNMATCHED_BYTES: usize = 4 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// A record's key, as length-prefixed columns.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct EncodedKey(Box<[u8]>);

impl EncodedKey {
    fn new(columns: &[&[u8]]) -> Self {
        let mut bytes = Vec::with_capacity(columns.iter().map(|column| 4 + column.len()).sum());
        for column in columns {
            bytes.extend((column.len() as u32).to_be_bytes());
            bytes.extend(*column);
        }
        Self(bytes.into())
    }

    pub(super) fn columns(&self) -> Vec<&[u8]> {
        crate::rows::split_items(&self.0).flatten().collect()
    }
}

/// A key to recheck, and the side that reports it. A row that both sides have is reported by the source.
pub(super) struct MismatchCandidate {
    pub(super) key: EncodedKey,
    pub(super) seen_on: Side,
}

pub(super) struct MergeStep {
    pub(super) source_rows: u64,
    pub(super) candidates: Vec<MismatchCandidate>,
    pub(super) verified_token: i64,
}

pub(super) struct Merge<'a> {
    source: SideScan<'a>,
    target: SideScan<'a>,
    comparator: &'a RecordComparator,
}

struct SideScan<'a> {
    reader: &'a TableReader,
    scan: RangeScan<'a>,
    unmatched: HashMap<EncodedKey, UnmatchedRecord>,
}

struct UnmatchedRecord {
    digest: Digest,
    /// The last token of its page. This upper bound avoids hashing every key.
    token: i64,
}

impl<'a> Merge<'a> {
    pub(super) fn new(
        source: &'a TableReader,
        target: &'a TableReader,
        start: &Cursor,
        comparator: &'a RecordComparator,
    ) -> Self {
        let create_side_scan =
            |reader| SideScan { reader, scan: RangeScan::new(reader, start.clone()), unmatched: HashMap::new() };
        Self { source: create_side_scan(source), target: create_side_scan(target), comparator }
    }

    /// Reads a page on the side that is behind. Returns `None` when both sides are done.
    pub(super) async fn next_step(&mut self) -> Result<Option<MergeStep>, RequestError> {
        let (behind, ahead) = if self.source.position() <= self.target.position() {
            (&mut self.source, &mut self.target)
        } else {
            (&mut self.target, &mut self.source)
        };
        let Some(page) = behind.scan.next_page().await? else { return Ok(None) };
        let (reader, token) = (behind.reader, behind.last_token());
        let mut candidates = Vec::new();
        page.visit(&reader.layout, |record| {
            let (key, digest) = (EncodedKey::new(&record.key), self.comparator.compute_digest(record, page.read_at));
            match ahead.unmatched.remove(&key) {
                Some(counterpart) if self.comparator.digests_match(&digest, &counterpart.digest) => {}
                Some(_) => candidates.push(MismatchCandidate { key, seen_on: Side::Source }),
                None => drop(behind.unmatched.insert(key, UnmatchedRecord { digest, token })),
            }
        })?;
        behind.evict_unmatched(ahead.scan.cursor(), &mut candidates);
        ahead.evict_unmatched(behind.scan.cursor(), &mut candidates);
        let source_rows = if reader.cluster.side == Side::Source { page.len() as u64 } else { 0 };
        Ok(Some(MergeStep { source_rows, candidates, verified_token: token.min(ahead.last_token()) }))
    }
}

impl SideScan<'_> {
    fn last_token(&self) -> i64 {
        self.scan.cursor().map_or(i64::MAX, |cursor| cursor.last_token)
    }

    /// Within one partition, the side with more unmatched records is ahead.
    fn position(&self) -> (bool, i64, usize) {
        (self.scan.cursor().is_none(), self.last_token(), self.unmatched.len())
    }

    /// Moves to `candidates` the records whose token the `other` side has passed, or all records if they exceed
    /// `MAX_UNMATCHED_BYTES`.
    fn evict_unmatched(&mut self, other: Option<&Cursor>, candidates: &mut Vec<MismatchCandidate>) {
        let size = |(key, unmatched): (&EncodedKey, &UnmatchedRecord)| {
            ENTRY_OVERHEAD_BYTES + key.0.len() + mem::size_of_val(&*unmatched.digest.expiries)
        };
        let is_full = self.unmatched.iter().map(size).sum::<usize>() > MAX_UNMATCHED_BYTES;
        let evicted = self
            .unmatched
            .extract_if(|_, unmatched| is_full || other.is_none_or(|other| unmatched.token < other.last_token));
        candidates.extend(evicted.map(|(key, _)| MismatchCandidate { key, seen_on: self.reader.cluster.side }));
    }
}
