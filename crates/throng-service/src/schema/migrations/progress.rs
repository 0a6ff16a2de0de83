//! The stored progress of the migrations. Its JSON field names are part of the stored format.

use serde::{Deserialize, Serialize};
use throng_cluster::NodeId;
use throng_store::TokenRange;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The format that all rows have reached. The store's own version is raised earlier, before the first row changes.
    pub completed_version: u32,
    /// The current step of the migration from `completed_version`.
    pub step_index: usize,
    /// A stack of the ranges that the step has yet to scan. It is empty before the step begins.
    pub pending_ranges: Vec<PendingRange>,
    /// How many rows the step has processed.
    pub row_count: u64,
    /// No write of a migration has a higher timestamp.
    pub timestamp: u64,
    /// The holder of the lock.
    pub holder_id: Option<NodeId>,
}

/// The remainder of the scan of one token range.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PendingRange {
    pub tokens: TokenRange,
    /// The `position` of the next page.
    pub position: Option<Vec<u8>>,
}

impl PendingRange {
    pub(super) fn new(tokens: TokenRange) -> Self {
        Self { tokens, position: None }
    }
}

impl Progress {
    /// The name of the register that stores it. A store that was never migrated has none.
    pub(super) const REGISTER: &str = "format_migration";

    /// The percentage of the token ring that the step has finished.
    pub(super) fn estimate_percent(&self) -> u8 {
        let pending_width: u128 = self.pending_ranges.iter().map(|range| range.tokens.width()).sum();
        100u128.saturating_sub((pending_width * 100).div_ceil(TokenRange::RING.width())) as u8
    }
}
