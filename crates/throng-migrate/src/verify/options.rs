//! The options of a verification.

use std::time::Duration;

use crate::Limits;

/// The options of a verification.
#[derive(Clone, Debug)]
pub struct VerifyOptions {
    /// The shard, concurrency, rate limit and retry timeout.
    pub limits: Limits,
    /// Compare only this fraction of the tokens, chosen at random.
    pub sample: Option<f64>,
    /// Copy the rows that are missing or differ, and read them back. Nothing is deleted, and newer cells are kept.
    pub repair: bool,
    /// Repair with `UPDATE`, as [`MigrateOptions::as_updates`](crate::MigrateOptions::as_updates) copies.
    pub as_updates: bool,
    /// Ignore write times and TTLs.
    pub values_only: bool,
    /// The maximum difference between two cells' expiry times. TTLs are whole seconds, and a copy has latency.
    pub ttl_tolerance: Duration,
}

impl Default for VerifyOptions {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            sample: None,
            repair: false,
            as_updates: false,
            values_only: false,
            ttl_tolerance: Duration::from_secs(10),
        }
    }
}
