//! A node's two times: the time of day, and write timestamps, which are monotonic.
//!
//! Ids and write timestamps cannot be lowered again, so a wrong system clock must not reach them. The clock keeps an
//! *estimate* of the time, which advances with the monotonic clock and is synchronized with a reference. The system
//! clock is used only while it is within [`MAX_SKEW`] of the estimate.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use throng_model::Timestamp;
use tokio::time::Instant;

/// The largest difference at which two clocks agree.
pub const MAX_SKEW: Duration = Duration::from_secs(60);
/// A step of the reference that exceeds `MAX_SKEW` is applied once it has persisted for a delay. A wrong forward step
/// is irreversible, so its delay is its size divided by `STEP_DELAY_DIVISOR`, within these bounds.
const MIN_STEP_DELAY: Duration = Duration::from_secs(10);
const MAX_STEP_DELAY: Duration = Duration::from_secs(600);
const STEP_DELAY_DIVISOR: u32 = 1000;

/// The time of day and the write timestamps of one node.
pub struct HybridClock {
    system_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    origin: Instant,
    /// The estimated time at `origin`, in microseconds since 1970.
    origin_micros: AtomicI64,
    pending_step: Mutex<Option<PendingStep>>,
    /// The highest timestamp issued, or that a previous owner may have used.
    last_timestamp: AtomicU64,
}

/// A step of the reference that has not persisted long enough to be applied.
#[derive(Clone, Copy)]
struct PendingStep {
    origin_micros: i64,
    since: Instant,
}

/// The monotonic clock and the system clock, read together.
#[derive(Clone, Copy)]
pub(crate) struct ClockReading {
    pub monotonic: Instant,
    pub system: Timestamp,
}

fn is_within_skew(left_micros: i64, right_micros: i64) -> bool {
    left_micros.abs_diff(right_micros) <= MAX_SKEW.as_micros() as u64
}

impl HybridClock {
    /// Creates a clock whose estimate starts at the time of `system_clock`.
    pub fn new(system_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>) -> Self {
        Self {
            origin: Instant::now(),
            origin_micros: system_clock().as_micros().into(),
            pending_step: Mutex::default(),
            last_timestamp: AtomicU64::new(0),
            system_clock,
        }
    }

    pub(crate) fn read(&self) -> ClockReading {
        ClockReading { monotonic: Instant::now(), system: (self.system_clock)() }
    }

    /// The time of day, which may step forward or backward.
    pub fn now(&self) -> Timestamp {
        self.resolve_time(self.read())
    }

    /// A write timestamp above every earlier one, in microseconds.
    pub fn next_timestamp(&self) -> u64 {
        self.raise_floor(self.peek_timestamp());
        self.last_timestamp.fetch_add(1, SeqCst) + 1
    }

    /// No timestamp issued so far is above this.
    pub fn peek_timestamp(&self) -> u64 {
        self.peek_timestamp_at(self.read())
    }

    /// [`Self::peek_timestamp`], for a caller that has a current `reading`.
    pub(crate) fn peek_timestamp_at(&self, reading: ClockReading) -> u64 {
        self.last_timestamp.load(SeqCst).max(self.resolve_time(reading).as_micros().max(0) as u64)
    }

    /// Keeps all later timestamps above `floor`.
    pub fn raise_floor(&self, floor: u64) {
        self.last_timestamp.fetch_max(floor, SeqCst);
    }

    /// Sets the estimate to `reference` without a delay. A node calls this before it issues a timestamp.
    pub(crate) fn initialize(&self, reference: Timestamp) {
        self.origin_micros.store(reference.as_micros() - self.get_elapsed_micros(Instant::now()), SeqCst);
    }

    /// Sets the estimate to `reference`, unless that is a step above [`MAX_SKEW`] whose delay has not elapsed.
    pub(crate) fn synchronize(&self, reference: Timestamp) {
        let now = Instant::now();
        let origin_micros = reference.as_micros() - self.get_elapsed_micros(now);
        let current_micros = self.origin_micros.load(SeqCst);
        let mut pending_step = self.pending_step.lock();
        let previous = pending_step.take();
        if !is_within_skew(origin_micros, current_micros) {
            let same_step = previous.filter(|step| is_within_skew(step.origin_micros, origin_micros));
            let step = same_step.unwrap_or(PendingStep { origin_micros, since: now });
            let forward = Duration::from_micros((origin_micros - current_micros).max(0) as u64);
            let delay = (forward / STEP_DELAY_DIVISOR).clamp(MIN_STEP_DELAY, MAX_STEP_DELAY);
            if now - step.since < delay {
                if same_step.is_none() {
                    tracing::warn!(%reference, ?delay, "the reference clock has stepped; the step applies if it persists");
                }
                *pending_step = Some(step);
                return;
            }
            tracing::info!(%reference, "applied a step of the reference clock");
        }
        self.origin_micros.store(origin_micros, SeqCst);
    }

    fn get_elapsed_micros(&self, instant: Instant) -> i64 {
        instant.duration_since(self.origin).as_micros() as i64
    }

    /// The system time if it agrees with the estimate, and otherwise the estimate.
    pub(crate) fn resolve_time(&self, reading: ClockReading) -> Timestamp {
        let estimate = self.origin_micros.load(SeqCst) + self.get_elapsed_micros(reading.monotonic);
        if is_within_skew(reading.system.as_micros(), estimate) {
            reading.system
        } else {
            Timestamp::from_micros(estimate)
        }
    }
}
