//! The part of the slot map that records whether a store may be served.

use serde::{Deserialize, Serialize};
use throng_model::{Code, Error, Result};

/// A store's state in a store migration. It is part of the slot map, so that one compare-and-swap orders a cutover
/// against an abort or a join.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MigrationState {
    /// The store is in use, and is being copied to the named target.
    #[serde(rename = "leaving")]
    Source(String),
    /// The named target has permanently replaced the store.
    #[serde(rename = "retired")]
    Decommissioned(String),
    /// The store is the incomplete target of the cluster that has the same secret.
    #[serde(rename = "filling")]
    Backfilling,
    /// The store is a target that was complete when a cutover began. Only the source records whether it committed.
    #[serde(rename = "filled")]
    CutoverPending,
}

impl MigrationState {
    /// Fails if the store's data is stale or incomplete.
    pub fn check_servable(&self) -> Result<()> {
        let detail = match self {
            Self::Source(_) | Self::CutoverPending => return Ok(()),
            Self::Decommissioned(target) => {
                format!("this store's data has moved to {target}: start with --store {target}")
            }
            Self::Backfilling => "this keyspace is the target of a move that has not finished: start on the old \
                                  store, and run `throng move` again"
                .into(),
        };
        Err(Error::new(Code::Conflict, detail))
    }

    /// [`Self::check_servable`] for a starting node. It has observed no cutover, so an operator must confirm one.
    pub(crate) fn check_servable_at_start(&self, is_cutover_confirmed: bool) -> Result<()> {
        if *self == Self::CutoverPending && !is_cutover_confirmed {
            return Err(Error::new(
                Code::Conflict,
                "a switch to this keyspace has not finished: start on the old store, and only if that reports that \
                 its data has moved here, start here once with --confirm-move true",
            ));
        }
        self.check_servable()
    }
}
