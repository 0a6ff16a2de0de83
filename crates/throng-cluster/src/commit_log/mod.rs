//! Makes a batch atomic on a store that is atomic only for one row.
//!
//! Each node has a log. A batch is committed by appending it, with the batches of other keys, as one row. Its mutations
//! are applied to their own tables later, grouped by partition, and then the row is cleared. The slot map records which
//! log holds each slot's entries. These rules make that sufficient:
//!
//! 1. **An append is never abandoned** while its slot is owned, and a key has one batch in flight. So only a key's last
//!    entry can have an unknown outcome.
//! 2. **The lease and the ownership epoch are checked after the append**, before its batch is acknowledged or applied.
//!    So a successor finds every such batch in the log, unless all of it is applied.
//! 3. **A successor copies the entries to its own log**, and one swap then assigns it the slot and replaces the slot's
//!    log. So an entry with an unknown outcome is either recovered by every later owner or by none, and a late append
//!    lands in a log that is no longer read for that slot.
//! 4. **A mutation keeps its timestamp, and a successor's are higher.** So a replay or a delayed write cannot undo a
//!    later change.
//!
//! `appender` and `maintenance` write this node's log. `directory` edits the slot map's record of the logs, `recovery`
//! reads those of previous owners, and `gc` deletes them. `barrier` waits for the logs of all nodes.

mod appender;
mod barrier;
mod directory;
mod gc;
mod maintenance;
mod reader;
mod recovery;

use std::sync::Arc;

pub(crate) use barrier::{FlushPartition, TruncateLog};

use crate::cluster::Cluster;

pub(crate) fn spawn_log_tasks(cluster: &Arc<Cluster>) {
    cluster.storage.spawn_applier(&cluster.tasks);
    cluster.tasks.spawn_background(appender::run_appender(cluster.clone()));
    cluster.tasks.spawn_background(maintenance::run_clearing_loop(cluster.clone()));
    cluster.tasks.spawn_background(maintenance::run_rewrite_loop(cluster.clone()));
    cluster.tasks.spawn_background(gc::run_collector(cluster.clone()));
}
