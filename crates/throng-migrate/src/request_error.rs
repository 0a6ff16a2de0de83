//! Request errors, classified by how they are handled.

use std::fmt::{self, Display};

use scylla::errors::{DbError, ExecutionError, PrepareError, RequestAttemptError};
use serde::Serialize;

use crate::{Side, TokenRange};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestErrorKind {
    /// The cluster is overloaded or unreachable. A retry may succeed, and this attempt may still take effect.
    Transient,
    /// A read timed out or hit a server limit. A smaller read may succeed.
    TooExpensive,
    /// The server rejects this request permanently, but may accept others.
    Rejected,
    /// No request of this kind can succeed.
    Fatal,
}

#[derive(Clone, Debug)]
pub(crate) struct RequestError {
    pub(crate) side: Side,
    pub(crate) kind: RequestErrorKind,
    pub(crate) cause: String,
}

impl RequestError {
    pub(crate) fn from_execution_error(side: Side, error: &ExecutionError) -> Self {
        let (kind, cause) = match error {
            ExecutionError::LastAttemptError(attempt)
            | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed { first_attempt: attempt }) => match attempt
            {
                RequestAttemptError::DbError(error, message) => (classify_db_error(error), message.clone()),
                RequestAttemptError::BrokenConnectionError(_) | RequestAttemptError::UnableToAllocStreamId => {
                    (RequestErrorKind::Transient, attempt.to_string())
                }
                _ => (RequestErrorKind::Fatal, attempt.to_string()),
            },
            ExecutionError::BadQuery(_) => (RequestErrorKind::Rejected, error.to_string()),
            _ => (RequestErrorKind::Transient, error.to_string()),
        };
        Self { side, kind, cause }
    }

    /// A response that does not match the statement.
    pub(crate) fn malformed(side: Side, cause: impl Display) -> Self {
        Self { side, kind: RequestErrorKind::Fatal, cause: format!("malformed response: {cause}") }
    }

    pub(crate) fn into_range_failure(self, table: &str, range: TokenRange) -> RangeFailure {
        let remedy = match self.kind {
            RequestErrorKind::Transient => "restore the cluster's availability, or lower the consistency level",
            RequestErrorKind::TooExpensive => {
                "this usually means too many tombstones: compact the table (nodetool garbagecollect), or raise \
                 tombstone_failure_threshold and range_request_timeout"
            }
            RequestErrorKind::Rejected => "raise the limit that the server names, or change or delete the row",
            RequestErrorKind::Fatal => {
                "check the role's permissions, and that the table has not been changed or dropped"
            }
        };
        RangeFailure { table: table.to_owned(), range, side: self.side, cause: self.cause, remedy }
    }
}

fn classify_db_error(error: &DbError) -> RequestErrorKind {
    match error {
        DbError::ReadTimeout { .. } | DbError::ReadFailure { .. } => RequestErrorKind::TooExpensive,
        DbError::Invalid | DbError::SyntaxError | DbError::ConfigError | DbError::ProtocolError => {
            RequestErrorKind::Rejected
        }
        DbError::Unauthorized | DbError::AuthenticationError | DbError::AlreadyExists { .. } => RequestErrorKind::Fatal,
        _ => RequestErrorKind::Transient,
    }
}

/// A token range that could not be processed in this run.
#[derive(Clone, Debug, Serialize)]
pub struct RangeFailure {
    /// The source table, as `keyspace.table`.
    pub table: String,
    /// The unprocessed tokens.
    pub range: TokenRange,
    /// The cluster that failed.
    pub side: Side,
    /// The last error message.
    pub cause: String,
    /// What to do before running the job again.
    pub remedy: &'static str,
}

impl Display for RangeFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, range, side, cause, remedy } = self;
        write!(f, "{table}, {range}, on the {side}: {cause}\n  Remedy: {remedy}")
    }
}
