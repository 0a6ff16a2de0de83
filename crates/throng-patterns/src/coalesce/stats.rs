//! The counters of a coalescer.

/// The counters of a [`Coalescer`](crate::Coalescer) since it was created.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoalescerStats {
    /// Calls made. `calls - runs` is the number of runs saved.
    pub calls: u64,
    /// Runs started.
    pub runs: u64,
    /// Runs that returned an error.
    pub failed: u64,
    /// Runs that panicked.
    pub panicked: u64,
    /// Runs cancelled because every caller was dropped.
    pub abandoned: u64,
    /// Keys with a run in flight now.
    pub in_flight: u64,
}
