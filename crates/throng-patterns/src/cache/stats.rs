//! The counters of a cache.

/// The size of a [`Cache`](crate::Cache), and its counters since it was built.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Reads served from the cache.
    pub hits: u64,
    /// Reads that waited for a load.
    pub misses: u64,
    /// Loads that returned an error or panicked, refreshes included.
    pub failed_loads: u64,
    /// Refreshes started.
    pub refreshes: u64,
    /// Refreshes that failed or timed out.
    pub failed_refreshes: u64,
    /// Entries evicted to stay within the budget.
    pub evictions: u64,
    /// The current number of entries.
    pub entries: u64,
    /// The current size in bytes, including the cache's overhead.
    pub bytes: u64,
}
