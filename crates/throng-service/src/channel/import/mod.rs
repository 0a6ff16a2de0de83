//! The parts of an import that do not change the channel: its `batch`, and the scan for `existing_ids`.

mod batch;
mod erased;
mod existing_ids;

pub(crate) use batch::ImportBatch;
pub(super) use existing_ids::{ExistingIds, get_id_range};
