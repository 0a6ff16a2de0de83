//! The migration of a running server to another database.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Starts a move, or supplies the credentials again to one in progress. `Debug` redacts the URL.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StartMove {
    /// The target keyspace. Credentials in the URL are kept in memory only.
    #[schema(example = "cql://db1,db2/chat")]
    pub to: String,
}

impl fmt::Debug for StartMove {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("StartMove").finish_non_exhaustive()
    }
}

/// The move in progress, or the completed move to the current store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MoveStatus {
    /// The current phase.
    pub phase: MovePhase,
    /// The target keyspace, without credentials.
    #[schema(example = "cql://db1:9042,db2:9042/chat")]
    pub target: String,
    /// An estimate of how much of this phase is done, from 0 to 1.
    pub fraction: f64,
    /// The number of existing rows that have been copied.
    pub rows_copied: u64,
    /// The number of rows that the latest comparison has read. It counts a row once in each store.
    pub rows_compared: u64,
    /// The number of rows that differed when compared, usually because a write was in flight.
    pub rows_repaired: u64,
    /// The number of sampled live reads for which both stores returned the same rows.
    pub reads_compared: u64,
    /// What is blocking the move. The move resumes automatically once the cause is resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// A phase of a move. Until `done`, the source is the active store, and the move can be aborted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MovePhase {
    /// Writes go to both stores, and existing rows are copied at a lower timestamp.
    #[default]
    Copying,
    /// Every row is compared, and then a sample of live reads. A node's restart repeats this phase.
    Comparing,
    /// The stores are equal, and the nodes are about to switch to the target.
    Switching,
    /// The target is the active store.
    Done,
}
