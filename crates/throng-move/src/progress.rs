//! The stored progress of a move. Its JSON field names are part of the stored format.

use serde::{Deserialize, Serialize};
use throng_model::MoveStatus;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub status: MoveStatus,
    /// How many of the source's table ranges the backfill has completed.
    pub ranges_copied: usize,
}

impl Progress {
    /// The name of the register that stores it.
    pub(crate) const REGISTER: &str = "move";
}
