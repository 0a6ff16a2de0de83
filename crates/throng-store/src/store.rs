//! The trait that every back end implements.

use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Result;
use crate::key::Key;
use crate::range_query::RangeQuery;
use crate::rows::Rows;
use crate::table_scan::{ScanPage, TableScan};
use crate::write_batch::WriteBatch;

/// Ordered wide rows, with the guarantees of CQL at quorum.
///
/// - A write that succeeds is durable, and every read that starts afterwards sees it.
/// - A write to one row is atomic. A [`WriteBatch`] is not: until it succeeds, and indefinitely if it fails, any of its
///   mutations may be visible to one read and not to the next, and may be applied at any later time.
/// - Of two writes to a row, the higher timestamp wins, so a retry with the same timestamp is idempotent.
///
/// Every call completes or times out within seconds. Dropping a call's future does not cancel a request that was sent.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// What this store supports.
    fn capabilities(&self) -> Capabilities;

    /// Reads the rows of `query`, in its direction. It returns fewer than its limits only at the end of the range.
    async fn read(&self, query: RangeQuery) -> Result<Rows>;

    /// Reads the rows with the complete `keys`, which must be in one partition. Returns those that exist, in any order.
    async fn get(&self, keys: Vec<Key>) -> Result<Rows>;

    /// Reads the next page of `scan`. A row that exists from the first page to the last is in exactly one of them.
    async fn scan(&self, scan: TableScan) -> Result<ScanPage>;

    /// Applies `write` at `timestamp`, which is in microseconds since 1970. A mutation with a timestamp of its own,
    /// which must not be lower, is applied at that.
    async fn write(&self, write: Arc<WriteBatch>, timestamp: u64) -> Result<()>;

    /// Reads a register. It sees every swap that has succeeded, and may or may not see one whose outcome is unknown. A
    /// multi-process store that loses unsynced writes in a crash can roll a register back to an earlier state.
    async fn read_register(&self, name: &str) -> Result<Register>;

    /// Sets a register to `expected.next(value)` if it equals `expected`, and returns whether it did. Both the version
    /// and the value are compared, because a rollback can reuse a version. Swaps are linearizable. After an error the
    /// outcome is unknown: the swap may still take effect, until another swap on that register succeeds.
    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool>;

    /// Lists up to `limit` registers with their names, in any order. A single-process store lists none.
    async fn list_registers(&self, _limit: usize) -> Result<Vec<(String, Register)>> {
        Ok(Vec::new())
    }

    /// Resets a listed register to version 0 if it equals `expected`, and returns whether it did. It is linearizable
    /// with swaps.
    async fn remove_register(&self, _name: &str, _expected: &Register) -> Result<bool> {
        Ok(false)
    }

    /// Reads the stored format version. It sees every raise that has succeeded.
    async fn read_format_version(&self) -> Result<u32>;

    /// Sets the stored format version to `version`, unless it is higher. After an error the outcome is unknown.
    async fn raise_format_version(&self, version: u32) -> Result<()>;

    /// Reads the database's clock, in microseconds since 1970. `None` if the store has no clock of its own.
    async fn read_clock(&self) -> Result<Option<i64>> {
        Ok(None)
    }

    /// The usage of the store's local disk, if it has one.
    fn disk_usage(&self) -> Option<DiskUsage> {
        None
    }

    /// Completes the accepted writes, and releases the store's resources.
    async fn close(&self) {}
}

impl dyn Store {
    /// Reads pages of `scan` until they total `scan.limit` rows. It returns fewer only at the end of the scan.
    pub async fn scan_to_limit(&self, scan: TableScan) -> Result<Rows> {
        let limit = scan.limit;
        let ScanPage { mut rows, mut rest } = self.scan(scan).await?;
        while let Some(scan) = rest.filter(|_| rows.len() < limit) {
            let page = self.scan(scan.limit(limit - rows.len())).await?;
            rows.extend_from(&page.rows, 0..page.rows.len());
            rest = page.rest;
        }
        Ok(rows)
    }
}

/// The ways in which stores differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Other processes may use the store concurrently, so ownership needs leases. Its registers can roll back.
    pub multi_process: bool,
    /// A batch is applied completely or not at all, and a rejected batch has had no effect.
    pub atomic_batches: bool,
    /// Of two writes to a row, the higher timestamp wins. Otherwise writes are applied in their order of arrival, so
    /// the caller must send those to one row one at a time.
    pub write_timestamps: bool,
    /// Partitions are spread over the token ring, and can be unavailable independently of each other.
    pub partitioned: bool,
}

impl Capabilities {
    /// A store that one process has exclusively, with one log for all partitions.
    pub const LOCAL: Self =
        Self { multi_process: false, atomic_batches: true, write_timestamps: false, partitioned: false };
    /// A distributed store that is atomic only for one row.
    pub const DISTRIBUTED: Self =
        Self { multi_process: true, atomic_batches: false, write_timestamps: true, partitioned: true };
}

/// The used and available space on a store's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskUsage {
    /// The size of the table files, excluding the WAL.
    pub used_bytes: u64,
    /// The space available for writes.
    pub free_bytes: u64,
}

/// A small named string that is updated by compare-and-swap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Register {
    /// The number of successful swaps. It is 0 for a register that was never written.
    pub version: u64,
    /// The current value.
    pub value: String,
}

impl Register {
    /// Returns the state after a swap to `value`.
    pub fn next(&self, value: String) -> Self {
        Self { version: self.version + 1, value }
    }
}
