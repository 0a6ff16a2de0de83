//! The progress of a running job.

use std::sync::Arc;

use parking_lot::Mutex;

/// A handle that a job keeps up to date. Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Mutex<ProgressSnapshot>>);

/// A job's progress at one moment.
#[derive(Clone, Debug, Default)]
pub struct ProgressSnapshot {
    /// The current source table, or empty before the first one starts.
    pub table: String,
    /// The number of rows processed by this run, in all tables.
    pub rows: u64,
    /// The completed fraction of the table's tokens, from 0 to 1.
    pub fraction: f64,
}

impl Progress {
    /// The current progress.
    pub fn snapshot(&self) -> ProgressSnapshot {
        self.0.lock().clone()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut ProgressSnapshot)) {
        change(&mut self.0.lock());
    }
}
