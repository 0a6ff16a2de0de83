//! The state of this node's commit log. `commit_log` describes the protocol, and has the code that needs the cluster.

mod append_queue;
mod applier;
mod chunk;
mod format;
mod ring;
mod unapplied;

pub(crate) use append_queue::{AppendQueue, PendingAppend};
pub(crate) use applier::{create_write_backoff, log_write_failure, run_applier};
pub use format::LOG_TABLE;
pub(crate) use format::{LogRow, MAX_ROW_BYTES, SEGMENT_COUNT, decode_entries, encode_entry, format_segment_name};
pub(crate) use ring::{LogRing, RowPin};
pub(crate) use unapplied::UnappliedRows;
