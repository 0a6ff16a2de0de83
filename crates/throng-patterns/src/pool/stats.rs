//! The counters of a pool.

/// The current state of a [`Pool`](crate::Pool), and its counters since it was built.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Workers alive now.
    pub workers: u64,
    /// Jobs running now.
    pub running: u64,
    /// Jobs waiting now.
    pub queued: u64,
    /// Jobs handed to a worker.
    pub started: u64,
    /// Jobs that panicked.
    pub panicked: u64,
    /// Jobs rejected or shed because the queue was full.
    pub refused: u64,
    /// Jobs dropped because their deadline passed.
    pub expired: u64,
    /// Jobs dropped because their caller was dropped.
    pub abandoned: u64,
}
