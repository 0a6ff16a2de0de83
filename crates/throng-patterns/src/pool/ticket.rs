//! The queueing options of a job.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use tokio::time::Instant;

use super::fair_queue::QueueKey;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// The queueing options of a job: its fairness key, its deadline, and whether it may be rejected.
///
/// Any `Hash` value converts to a ticket with that key and no deadline, whose job is rejected when the queue is full.
#[derive(Clone, Copy)]
#[must_use]
pub struct Ticket {
    pub(super) queue_key: QueueKey,
    pub(super) deadline: Option<Instant>,
}

impl Ticket {
    /// Jobs with equal keys start in order, and different keys are served round-robin.
    pub fn new(key: impl Hash) -> Self {
        Self { queue_key: QueueKey { hash: HASHER.hash_one(key), is_bounded: true }, deadline: None }
    }

    /// Fails with [`Expired`](super::PoolError::Expired) if the job has not started by `deadline`.
    pub fn deadline(self, deadline: impl Into<Option<Instant>>) -> Self {
        Self { deadline: deadline.into(), ..self }
    }

    /// Queues the job even if the queue is full, without counting it against the queue's capacity.
    ///
    /// The number of such jobs is bounded only by the number of waiting callers. They are ordered among themselves, but
    /// not relative to the same key's other jobs.
    pub fn wait_for_room(self) -> Self {
        Self { queue_key: QueueKey { is_bounded: false, ..self.queue_key }, ..self }
    }
}

impl<K: Hash> From<K> for Ticket {
    fn from(key: K) -> Self {
        Self::new(key)
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
