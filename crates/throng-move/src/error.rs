//! The errors of a move. After a `conflict` the coordinator starts a new attempt; after others it retries the step.

use throng_model::{Code, Error};

pub(crate) fn new_conflict_error(detail: impl Into<String>) -> Error {
    Error::new(Code::Conflict, detail)
}

pub(crate) fn new_no_move_error() -> Error {
    Error::new(Code::NotFound, "no move is in progress")
}

/// The error that ends a verification attempt because of `cause`.
pub(crate) fn new_invalidated_error(cause: &str) -> Error {
    new_conflict_error(format!("{cause}, so the stores are compared again"))
}

pub(crate) fn new_membership_changed_error() -> Error {
    new_invalidated_error("a node joined or left")
}

pub(crate) fn new_target_lag_error() -> Error {
    Error::new(Code::Unavailable, "waiting for the target to catch up with the live writes")
}
