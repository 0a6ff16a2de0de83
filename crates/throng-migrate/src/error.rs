//! The errors that abort a job. A failed range is reported as a [`RangeFailure`](crate::RangeFailure) instead.

use std::io;
use std::path::PathBuf;

use throng_cql::{ConnectError, KeyspaceError};

use crate::Side;

/// An error that prevents a job from starting or continuing.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message is its variant's description")]
pub enum Error {
    #[error("the {side}: {cause}")]
    Connect { side: Side, cause: ConnectError },
    #[error("the target: {0}")]
    Keyspace(KeyspaceError),
    #[error("`{statement}` failed on the {side}: {cause}")]
    Statement { side: Side, statement: String, cause: String },
    #[error("the {side} uses {partitioner}: only Murmur3Partitioner is supported")]
    Partitioner { side: Side, partitioner: String },
    #[error("the source has no {object}; it has [{}] (names are case-sensitive)", available.join(", "))]
    NotFound { object: String, available: Vec<String> },
    #[error("cannot copy keyspace {keyspace} into table {table}: name a table in both URLs or only in the source's")]
    KeyspaceIntoTable { keyspace: String, table: String },
    #[error("the source and the target are the same table, {0}: use another cluster or table name for the target")]
    SameTable(String),
    #[error("the target's schema is incompatible with the source's; nothing was written:\n  {}", .0.join("\n  "))]
    Mismatch(Vec<String>),
    #[error("cannot use the checkpoint {} ({cause}): specify a writable path", path.display())]
    CheckpointIo { path: PathBuf, cause: io::Error },
    #[error("another process is using the checkpoint {}: wait until it exits", path.display())]
    CheckpointInUse { path: PathBuf },
    #[error("cannot resume from {}: {reason}. Specify another checkpoint file, or delete this one to restart", path.display())]
    ForeignCheckpoint { path: PathBuf, reason: String },
}
