//! Background flushes and compactions.
//!
//! They run on three threads, so that a long compaction never delays a short one:
//!
//! ```text
//! flush thread:  memtable -> L0
//! upper thread:  L0 -> UPPER_LEVEL -> STAGING_LEVEL
//! lower thread:  STAGING_LEVEL -> LOWER_LEVEL -> BOTTOM_LEVEL
//! ```
//!
//! An entire level is compacted once it exceeds its target size. A *full compaction* compacts every level regardless of
//! size, which removes all deleted, overwritten and expired rows from the disk.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};
use throng_store::{DiskUsage, Error, Result};

use crate::tree::Tree;
use crate::wal;

const L0: u8 = 0;
const UPPER_LEVEL: u8 = 3;
const STAGING_LEVEL: u8 = 4;
const LOWER_LEVEL: u8 = 5;
const BOTTOM_LEVEL: u8 = 6;

/// `L0` is compacted when it has this many runs, or after `IDLE_DELAY` without a flush.
const COMPACTION_TRIGGER_RUNS: usize = 4;
const IDLE_DELAY: Duration = Duration::from_secs(3);
/// Above this many runs, writes are throttled increasingly, so that compaction catches up before they stall.
const SLOWDOWN_TRIGGER_RUNS: usize = 8;
/// At this many runs, writes stall until compaction catches up, which bounds read amplification.
const STALL_TRIGGER_RUNS: usize = 16;
/// Syncing a complete table file takes about 60 ms, during which the WAL would wait for the disk and readers for the
/// tree.
const SYNC_INTERVAL: Duration = Duration::from_millis(20);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct CompactionScheduler {
    tree: Arc<Tree>,
    wal_directory: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
    /// Read-locked by the operations that are writing files.
    file_lock: RwLock<()>,
    fatal_error: OnceLock<Error>,
}

#[derive(Default)]
struct State {
    /// The last group of the memtable that awaits its flush.
    sealed_group: Option<u64>,
    flushed_at: Option<Instant>,
    /// A full compaction is requested, of all groups up to this one.
    full_compaction_group: Option<u64>,
    /// The upper thread has passed a full compaction to the lower thread.
    is_lower_compaction_forced: bool,
    /// The error of the last flush or `L0` compaction, until one succeeds.
    stall_error: Option<Error>,
    has_orphan_files: bool,
    is_closing: bool,
}

impl CompactionScheduler {
    pub(crate) fn new(tree: Arc<Tree>, wal_directory: PathBuf) -> Self {
        let (state, changed, file_lock, fatal_error) = Default::default();
        Self { tree, wal_directory, state, changed, file_lock, fatal_error }
    }

    pub(crate) fn disk_usage(&self) -> DiskUsage {
        DiskUsage { used_bytes: self.tree.disk_bytes(), free_bytes: self.tree.get_free_bytes() }
    }

    /// Fails if the store has stopped permanently.
    pub(crate) fn check_running(&self) -> Result<()> {
        self.fatal_error.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn stop(&self, error: Error) {
        tracing::error!(%error);
        self.fatal_error.get_or_init(|| error);
        self.close();
    }

    /// Stops the threads. The sealed memtable is flushed if possible, and otherwise remains in the WAL.
    pub(crate) fn close(&self) {
        self.tree.abort_compactions();
        self.update_state(|state| state.is_closing = true);
    }

    /// Returns how long the writer should sleep after it has added `bytes` to the memtable.
    pub(crate) fn get_throttle_delay(&self, bytes: u64) -> Duration {
        compute_throttle_delay(self.tree.run_count(), bytes)
    }

    /// Waits until another memtable may be sealed. Fails at `deadline`, or immediately if flushes or compactions are
    /// failing.
    pub(crate) fn wait_until_sealable(&self, deadline: Instant) -> Result<()> {
        let mut state = self.state.lock();
        while state.sealed_group.is_some() || self.tree.run_count() >= STALL_TRIGGER_RUNS {
            self.check_running()?;
            if let Some(stall_error) = &state.stall_error {
                return Err(stall_error.clone());
            }
            if self.changed.wait_until(&mut state, deadline).timed_out() {
                return Err(Error::Unavailable(format!(
                    "writes are stalled until a flush or compaction completes (level_0_runs={})",
                    self.tree.run_count()
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn schedule_flush(&self, last_group: u64) {
        self.update_state(|state| state.sealed_group = Some(last_group));
    }

    /// Schedules a full compaction for after the flush of `last_group`, which must be sealed already.
    pub(crate) fn schedule_full_compaction(&self, last_group: u64) {
        self.update_state(|state| state.full_compaction_group = Some(last_group));
    }

    /// Whether there is data above `BOTTOM_LEVEL`, and so possibly rows that a full compaction would remove.
    pub(crate) fn needs_full_compaction(&self) -> bool {
        self.tree.disk_bytes() > self.tree.get_level_stats(BOTTOM_LEVEL).bytes
    }

    fn update_state(&self, update: impl FnOnce(&mut State)) {
        update(&mut self.state.lock());
        self.changed.notify_all();
    }

    pub(crate) fn flush_until_closed(&self) {
        self.run_loop(POLL_INTERVAL, Self::flush);
        if let (Ok(()), Err(error)) = (self.check_running(), self.flush()) {
            tracing::warn!(%error, "cannot flush the store; its WAL will be replayed at the next start");
        }
    }

    pub(crate) fn compact_upper_until_closed(&self) {
        self.run_loop(2 * POLL_INTERVAL, Self::compact_upper_levels);
    }

    pub(crate) fn compact_lower_until_closed(&self) {
        self.run_loop(Duration::from_secs(60), Self::compact_lower_levels);
    }

    /// Syncs new table files periodically, to limit their unsynced data.
    pub(crate) fn sync_until_closed(&self) {
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| !state.is_closing && !self.file_lock.is_locked());
            if state.is_closing {
                return;
            }
            drop(state);
            std::thread::sleep(SYNC_INTERVAL);
            self.tree.sync_unfinished_tables();
        }
    }

    /// Repeats `step`, which returns whether it found work, until the store closes.
    fn run_loop(&self, max_retry_delay: Duration, step: fn(&Self) -> Result<bool>) {
        lower_thread_priority();
        let mut failure_count = 0;
        while !self.state.lock().is_closing {
            self.remove_orphan_files();
            let wake_state = self.get_wake_state(&self.state.lock());
            let outcome = step(self);
            let mut state = self.state.lock();
            match outcome {
                _ if state.is_closing => {}
                Ok(true) => failure_count = 0,
                Ok(false) => {
                    self.changed.wait_while_for(
                        &mut state,
                        |state| self.get_wake_state(state) == wake_state,
                        POLL_INTERVAL,
                    );
                }
                Err(error @ Error::Stopped(_)) => {
                    drop(state);
                    self.stop(error);
                }
                Err(error) => {
                    if failure_count == 0 {
                        tracing::warn!(%error, "flush or compaction failed; retrying");
                    }
                    failure_count += 1;
                    state.has_orphan_files = true;
                    drop(state);
                    self.remove_orphan_files();
                    let retry_delay = max_retry_delay.min(POLL_INTERVAL * failure_count);
                    self.changed.wait_while_for(&mut self.state.lock(), |state| !state.is_closing, retry_delay);
                }
            }
        }
    }

    /// Returns the state whose change can give a waiting thread work before its next poll.
    fn get_wake_state(&self, state: &State) -> impl PartialEq + use<> {
        let staged_bytes = self.tree.get_level_stats(STAGING_LEVEL).bytes;
        (
            state.sealed_group,
            state.flushed_at,
            state.full_compaction_group,
            state.is_lower_compaction_forced,
            state.is_closing,
            staged_bytes,
        )
    }

    fn remove_orphan_files(&self) {
        if self.state.lock().has_orphan_files
            && let Some(_exclusive_guard) = self.file_lock.try_write()
        {
            self.state.lock().has_orphan_files = self.tree.remove_orphan_files().is_err();
        }
    }

    fn write_files(&self, step: impl FnOnce(&Tree) -> Result<()>) -> Result<()> {
        let _file_guard = self.file_lock.read();
        self.update_state(|_| ());
        self.check_running().and_then(|()| step(&self.tree))
    }

    /// Runs a `step` that stalled writes may be waiting for, and records its error for them.
    fn run_critical_step(&self, step: impl FnOnce(&Tree) -> Result<()>) -> Result<()> {
        let outcome = self.write_files(step);
        self.update_state(|state| state.stall_error = outcome.clone().err());
        outcome
    }

    fn flush(&self) -> Result<bool> {
        let Some(last_group) = self.state.lock().sealed_group else { return Ok(false) };
        self.run_critical_step(Tree::flush)?;
        if let Err(error) = wal::remove_segments_through(&self.wal_directory, last_group) {
            tracing::warn!(%error, "cannot remove a flushed WAL segment; retrying after the next flush");
        }
        self.update_state(|state| (state.sealed_group, state.flushed_at) = (None, Some(Instant::now())));
        Ok(true)
    }

    fn compact_upper_levels(&self) -> Result<bool> {
        let (full_compaction, is_idle) = {
            let state = self.state.lock();
            let full_compaction = state
                .full_compaction_group
                .filter(|&group| state.sealed_group.is_none_or(|sealed_group| sealed_group > group));
            (
                full_compaction,
                state.sealed_group.is_none() && state.flushed_at.is_none_or(|at| at.elapsed() >= IDLE_DELAY),
            )
        };
        let run_count = self.tree.run_count();
        let is_staging_empty = self.tree.get_level_stats(STAGING_LEVEL).bytes == 0;
        let full_compaction = full_compaction.filter(|_| is_staging_empty);
        let should_compact =
            run_count >= COMPACTION_TRIGGER_RUNS || (run_count > 0 && (is_idle || full_compaction.is_some()));
        if should_compact {
            self.run_critical_step(|tree| tree.compact_level(L0, UPPER_LEVEL))?;
        }
        let upper_bytes = self.tree.get_level_stats(UPPER_LEVEL).bytes;
        if is_staging_empty && upper_bytes > 0 && (full_compaction.is_some() || upper_bytes > self.get_target_bytes(1))
        {
            self.write_files(|tree| tree.move_level_down(UPPER_LEVEL))?;
            self.update_state(|_| ());
        }
        if full_compaction.is_some() {
            self.update_state(|state| {
                state.full_compaction_group.take_if(|requested| Some(*requested) == full_compaction);
                state.is_lower_compaction_forced = true;
            });
        }
        Ok(should_compact)
    }

    fn compact_lower_levels(&self) -> Result<bool> {
        let full_compaction = std::mem::take(&mut self.state.lock().is_lower_compaction_forced);
        let compact_levels = || {
            let has_staged_files = self.tree.get_level_stats(STAGING_LEVEL).bytes > 0;
            if has_staged_files {
                let is_lower_empty = self.tree.get_level_stats(LOWER_LEVEL).bytes == 0;
                self.write_files(|tree| {
                    if is_lower_empty {
                        tree.move_level_down(STAGING_LEVEL)
                    } else {
                        tree.compact_level(STAGING_LEVEL, LOWER_LEVEL)
                    }
                })?;
                self.update_state(|_| ());
            }
            let lower_bytes = self.tree.get_level_stats(LOWER_LEVEL).bytes;
            let overflows = lower_bytes > if full_compaction { 0 } else { self.get_target_bytes(2) };
            if overflows {
                self.write_files(|tree| tree.compact_level(LOWER_LEVEL, BOTTOM_LEVEL))?;
            }
            Ok(has_staged_files || overflows)
        };
        compact_levels().inspect_err(|_| self.state.lock().is_lower_compaction_forced |= full_compaction)
    }

    /// Returns the target size of the level `depth` compactions below `L0`. Equal ratios between levels minimize write
    /// amplification.
    fn get_target_bytes(&self, depth: i32) -> u64 {
        let memtable_bytes = self.tree.memtable_limit as f64;
        let ratio = (self.tree.get_level_stats(BOTTOM_LEVEL).bytes as f64 / memtable_bytes).cbrt().max(1.5);
        (memtable_bytes * ratio.powi(depth)) as u64
    }
}

/// Lowers this thread's priority. It keeps a quarter of a contended core, because writes ultimately depend on it. Only
/// Linux has per-thread priorities.
fn lower_thread_priority() {
    if cfg!(target_os = "linux") {
        _ = rustix::process::nice(5);
    }
}

fn compute_throttle_delay(run_count: usize, bytes: u64) -> Duration {
    Duration::from_nanos(5 * bytes * (run_count.saturating_sub(SLOWDOWN_TRIGGER_RUNS) as u64).pow(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_delays_stall_by_30_seconds_and_small_write_by_under_1_ms() {
        assert_eq!(compute_throttle_delay(SLOWDOWN_TRIGGER_RUNS, 48 << 20), Duration::ZERO);
        assert!(
            (0..STALL_TRIGGER_RUNS).map(|run_count| compute_throttle_delay(run_count, 48 << 20)).sum::<Duration>()
                > Duration::from_secs(30)
        );
        assert!(compute_throttle_delay(STALL_TRIGGER_RUNS, 1 << 10) < Duration::from_millis(1));
    }
}
