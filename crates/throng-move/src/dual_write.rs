//! Sends every write of one node to the target of a move. It never delays a write to the source.
//!
//! A write that has been sent is retried until the target accepts it; otherwise it could be applied after the
//! comparison had passed its row. A live write that does not fit in memory is not sent at all, and invalidates the
//! attempt.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use throng_cluster::{HybridClock, MAX_SKEW, convert_store_error};
use throng_model::Result;
use throng_patterns::Backoff;
use throng_store::{Key, RangeQuery, Store, WriteBatch};
use tokio::{sync::Semaphore, task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{new_conflict_error, new_invalidated_error},
    registers::{overwrite_register, read_register},
};

/// The maximum number of writes that are in flight to the target or are being retried.
const MAX_IN_FLIGHT_WRITES: usize = 128;
/// The memory of a pending write, excluding its batch.
const TASK_BYTES: usize = 1024;
const MAX_SAMPLED_READS: usize = 64;
/// A source without write timestamps has no lease ceiling, so this register bounds the timestamps sent to a target.
const CEILING_REGISTER: &str = "move/ceiling";
const CEILING_STEP_MICROS: u64 = 5_000_000;
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(25);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The delays between retries of a read or a write of a move.
pub(crate) fn create_backoff() -> Backoff {
    Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY)
}

pub(crate) struct DualWriter {
    pub target_name: String,
    pub source: Arc<dyn Store>,
    pub target: Arc<dyn Store>,
    /// Cancels the pending writes.
    pub cancellation: CancellationToken,
    write_permits: Semaphore,
    max_pending_bytes: usize,
    timestamp_ceiling: tokio::sync::Mutex<u64>,
    state: Mutex<DualWriteState>,
}

#[derive(Default)]
struct DualWriteState {
    attempt_id: u64,
    timestamp_floor: u64,
    invalidation_cause: Option<&'static str>,
    /// The number of writes that the target has not accepted yet, by timestamp.
    pending_counts: BTreeMap<u64, usize>,
    pending_bytes: usize,
    /// Why the last write to the target failed.
    last_error: Option<String>,
    sampled_reads: VecDeque<SampledRead>,
}

/// A read that the node has sent to the source.
#[derive(Clone)]
pub(crate) enum SampledRead {
    Range(RangeQuery),
    Keys(Vec<Key>),
}

impl DualWriter {
    pub(crate) async fn new(
        source: Arc<dyn Store>,
        target: Arc<dyn Store>,
        target_name: String,
        clock: &HybridClock,
        cancellation: CancellationToken,
        max_pending_bytes: usize,
    ) -> Result<Self> {
        let timestamp_ceiling = if source.capabilities().write_timestamps {
            u64::MAX
        } else {
            check_clock_lead(clock, &*target).await?;
            let ceiling = read_register(&*source, CEILING_REGISTER).await?.value;
            clock.raise_floor(ceiling);
            ceiling
        };
        Ok(Self {
            target_name,
            source,
            target,
            cancellation,
            write_permits: Semaphore::new(MAX_IN_FLIGHT_WRITES),
            max_pending_bytes,
            timestamp_ceiling: timestamp_ceiling.into(),
            state: Mutex::default(),
        })
    }

    /// Replicates a `batch` that the source has just accepted.
    pub(crate) fn replicate_write(self: &Arc<Self>, batch: Arc<WriteBatch>, timestamp: u64) {
        let mut state = self.state.lock();
        if state.pending_bytes >= self.max_pending_bytes {
            state.invalidation_cause = Some("the target fell behind the live writes");
            return;
        }
        if timestamp <= state.timestamp_floor {
            state.invalidation_cause = Some("the source accepted a write after the comparison had begun");
        }
        drop(state);
        self.spawn_write(batch, timestamp);
    }

    /// Retries `batch` until the target accepts it, even if the handle is dropped. Yields `None` after a cancellation.
    pub(crate) fn spawn_write(self: &Arc<Self>, batch: Arc<WriteBatch>, timestamp: u64) -> JoinHandle<Option<()>> {
        let bytes = batch.as_bytes().len() + TASK_BYTES;
        let mut state = self.state.lock();
        state.pending_bytes += bytes;
        *state.pending_counts.entry(timestamp).or_default() += 1;
        drop(state);
        let writer = self.clone();
        tokio::spawn(self.cancellation.clone().run_until_cancelled_owned(async move {
            let _permit = writer.write_permits.acquire().await;
            let mut backoff = create_backoff();
            while let Err(error) = writer.try_write(&batch, timestamp).await {
                writer.state.lock().last_error = Some(format!("the target is not accepting writes: {error}"));
                backoff.wait().await;
            }
            let mut state = writer.state.lock();
            state.last_error = None;
            state.pending_bytes -= bytes;
            if let Some(remaining @ 1..) = state.pending_counts.remove(&timestamp).map(|count| count - 1) {
                state.pending_counts.insert(timestamp, remaining);
            }
        }))
    }

    async fn try_write(&self, batch: &Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        self.raise_ceiling(timestamp).await?;
        self.target.write(batch.clone(), timestamp).await.map_err(convert_store_error)
    }

    /// Keeps this node's timestamps above `timestamp` after a restart, even if its clock has stepped backward.
    async fn raise_ceiling(&self, timestamp: u64) -> Result<()> {
        let mut ceiling = self.timestamp_ceiling.lock().await;
        if timestamp > *ceiling {
            overwrite_register(&*self.source, CEILING_REGISTER, &(timestamp + CEILING_STEP_MICROS)).await?;
            *ceiling = timestamp + CEILING_STEP_MICROS;
        }
        Ok(())
    }

    /// Waits until the target has accepted every write at or below `timestamp`.
    pub(crate) async fn wait_for_writes(&self, timestamp: u64) {
        while self.state.lock().pending_counts.range(..=timestamp).next().is_some() {
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub(crate) fn last_error(&self) -> Option<String> {
        self.state.lock().last_error.clone()
    }

    /// Clears any invalidation. The floor of `attempt_id` must be at or above this node's clock after this call.
    pub(crate) fn begin_attempt(&self, attempt_id: u64) {
        let mut state = self.state.lock();
        state.attempt_id = attempt_id;
        state.timestamp_floor = 0;
        state.invalidation_cause = None;
    }

    /// Makes [`Self::check_attempt`] fail with `cause` until the next attempt begins.
    pub(crate) fn invalidate_attempt(&self, cause: &'static str) {
        self.state.lock().invalidation_cause = Some(cause);
    }

    /// From now on, a write that completes at or below `floor` invalidates the attempt: a repair could overwrite it.
    pub(crate) fn raise_timestamp_floor(&self, floor: u64) {
        let mut state = self.state.lock();
        state.timestamp_floor = state.timestamp_floor.max(floor);
    }

    /// Fails with a conflict if `attempt_id` can no longer make the stores equal.
    pub(crate) fn check_attempt(&self, attempt_id: u64) -> Result<()> {
        let state = self.state.lock();
        if state.attempt_id != attempt_id {
            return Err(new_invalidated_error("another node became the move's coordinator"));
        }
        state.invalidation_cause.map_or(Ok(()), |cause| Err(new_invalidated_error(cause)))
    }

    /// Records a read, unless the state is locked. Only the latest `MAX_SAMPLED_READS` are kept.
    pub(crate) fn sample_read(&self, create_sample: impl FnOnce() -> SampledRead) {
        if let Some(mut state) = self.state.try_lock() {
            state.sampled_reads.truncate(MAX_SAMPLED_READS - 1);
            state.sampled_reads.push_front(create_sample());
        }
    }

    pub(crate) fn list_sampled_reads(&self) -> Vec<SampledRead> {
        self.state.lock().sampled_reads.iter().cloned().collect()
    }
}

/// Fails if `clock` is far ahead of the clock of `target`. A source without a clock cannot have detected that.
async fn check_clock_lead(clock: &HybridClock, target: &dyn Store) -> Result<()> {
    let target_micros = target.read_clock().await.map_err(convert_store_error)?;
    let lead_micros = target_micros.map_or(0, |micros| clock.peek_timestamp().saturating_sub(micros as u64));
    let lead = Duration::from_micros(lead_micros);
    if lead > MAX_SKEW * 2 {
        return Err(new_conflict_error(format!(
            "this node's write timestamps are {} s ahead of the target's clock: correct the clock, and restart the node",
            lead.as_secs()
        )));
    }
    Ok(())
}
