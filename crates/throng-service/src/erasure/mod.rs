//! The state that keeps an erased user's id out of the store: a `fence` while the erasure runs, and a record after it.
//!
//! The job that removes the existing rows is in `jobs`.

mod fence;
mod registry;
mod tracker;

pub(crate) use fence::{ErasureFence, FenceId};
pub(crate) use registry::{ErasedUsers, ErasureRegistry};
pub(crate) use tracker::{UserGuard, UserTracker};
