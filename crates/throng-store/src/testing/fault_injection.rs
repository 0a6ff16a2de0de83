//! A wrapper that injects faults into another store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::gate::Gate;
use super::injected_error::new_injected_error;
use super::partition_faults::PartitionFaults;
use super::rng::SeededRng;
use crate::{
    Capabilities, Error, Key, Mutation, RangeQuery, Register, Result, Rows, ScanPage, Schema, Store, Table, TableScan,
    WriteBatch,
};

/// The faults that a [`FaultInjectingStore`] injects. The default is none. Probabilities are from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The maximum random delay before each call is executed, and again before it returns.
    pub delay: Duration,
    /// The probability that a read of rows or registers fails.
    pub fail_reads: f64,
    /// The probability that a write or swap fails without effect.
    pub fail_before: f64,
    /// The probability that a write or swap takes effect and then fails.
    pub fail_after: f64,
    /// The probability that a write applies a random subset of its rows and then fails. It affects only a distributed
    /// store.
    pub partial_write: f64,
    /// Every call fails and does nothing.
    pub outage: bool,
    /// Every write and swap fails with [`Error::DiskFull`].
    pub disk_full: bool,
}

/// A store that injects [`Faults`] deterministically from a seed, and whose calls can be blocked at gates.
pub struct FaultInjectingStore {
    inner: Arc<dyn Store>,
    is_distributed: bool,
    faults: Mutex<Faults>,
    partition_faults: Mutex<Vec<Arc<PartitionFaults>>>,
    rng: SeededRng,
    /// Blocks row reads before they are executed.
    pub before_read: Gate,
    /// Blocks row reads after they are executed, so that their result becomes stale.
    pub after_read: Gate,
    /// Blocks writes before they take effect.
    pub before_write: Gate,
    /// Blocks writes after they have taken effect.
    pub after_write: Gate,
}

impl FaultInjectingStore {
    /// Wraps `inner`, with no faults yet.
    pub fn new(inner: Arc<dyn Store>, seed: u64) -> Self {
        let is_distributed = inner.capabilities().multi_process;
        let faults = Mutex::default();
        let rng = SeededRng::new(seed);
        let [before_read, after_read, before_write, after_write] = Default::default();
        let partition_faults = Mutex::default();
        Self {
            inner,
            is_distributed,
            faults,
            partition_faults,
            rng,
            before_read,
            after_read,
            before_write,
            after_write,
        }
    }

    /// Reports [`Capabilities::DISTRIBUTED`]. A local inner store still ignores timestamps, so only one node should use
    /// it.
    pub fn into_distributed(self) -> Self {
        Self { is_distributed: true, ..self }
    }

    /// Replaces the faults, for every call that has not passed its first gate.
    pub fn set_faults(&self, faults: Faults) {
        *self.faults.lock() = faults;
    }

    /// Removes all faults.
    pub fn clear_faults(&self) {
        self.set_faults(Faults::default());
    }

    /// Returns the faults of the partitions for which `selector` is true. It receives the table and the value of its
    /// first partition column, and is not called where that column is not text.
    ///
    /// As in a real cluster, a distributed store applies a write's other rows even if these stall or fail.
    pub fn select_partitions(
        &self,
        schema: &'static Schema,
        selector: impl Fn(&Table, &str) -> bool + Send + Sync + 'static,
    ) -> Arc<PartitionFaults> {
        self.partition_faults.lock().push_mut(Arc::new(PartitionFaults::new(schema, Box::new(selector)))).clone()
    }

    fn find_partition_faults(&self, key: &[u8]) -> Option<Arc<PartitionFaults>> {
        self.partition_faults.lock().iter().find(|faults| faults.contains(key)).cloned()
    }

    async fn inject_partition_read_faults(&self, key: &Key) -> Result<()> {
        let Some(faults) = self.find_partition_faults(key.as_bytes()) else { return Ok(()) };
        faults.inject_read_faults().await
    }

    async fn inject_partition_write_faults(&self, write: &WriteBatch, timestamp: u64) -> Result<()> {
        let mut selected = self.partition_faults.lock().clone();
        selected.retain(|faults| write.changes().any(|mutation| faults.contains(mutation.key)));
        if self.is_distributed && !selected.is_empty() {
            let other_rows = filter_mutations(write, |mutation| self.find_partition_faults(mutation.key).is_none());
            if !other_rows.is_empty() {
                self.run_write(self.inner.write(Arc::new(other_rows), timestamp)).await?;
            }
        }
        for faults in selected {
            faults.inject_write_faults().await?;
        }
        Ok(())
    }

    /// Delays `call` before and after, and fails it during an outage.
    async fn run_call<T>(&self, call: impl AsyncFnOnce(Faults) -> Result<T>) -> Result<T> {
        let faults = *self.faults.lock();
        let delay = || async {
            if !faults.delay.is_zero() {
                tokio::time::sleep(self.rng.sample_duration(faults.delay)).await;
            }
        };
        delay().await;
        let outcome = if faults.outage { Err(new_injected_error("an outage")) } else { call(faults).await };
        delay().await;
        outcome
    }

    async fn run_read<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        self.run_call(async |faults| {
            if self.rng.sample_bool(faults.fail_reads) { Err(new_injected_error("a read")) } else { read.await }
        })
        .await
    }

    async fn run_row_read<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        self.before_read.wait_until_released().await;
        let rows = self.run_read(read).await;
        self.after_read.wait_until_released().await;
        rows
    }

    async fn run_write<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        self.run_call(async |faults| {
            if faults.disk_full {
                return Err(Error::DiskFull);
            }
            if self.rng.sample_bool(faults.fail_before) {
                return Err(new_injected_error("a lost write"));
            }
            let outcome = write.await?;
            if self.rng.sample_bool(faults.fail_after) {
                Err(new_injected_error("a lost response"))
            } else {
                Ok(outcome)
            }
        })
        .await
    }

    async fn write_possibly_partially(&self, write: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        let probability = self.faults.lock().partial_write;
        if !(self.is_distributed && self.rng.sample_bool(probability)) {
            return self.inner.write(write, timestamp).await;
        }
        let subset = filter_mutations(&write, |_| self.rng.sample_bool(0.5));
        self.inner.write(Arc::new(subset), timestamp).await.and(Err(new_injected_error("a partial write")))
    }
}

/// Returns the last mutation of each row of `write` that satisfies `predicate`.
fn filter_mutations(write: &WriteBatch, predicate: impl FnMut(&Mutation) -> bool) -> WriteBatch {
    let mut subset = WriteBatch::default();
    for mutation in WriteBatch::deduplicate_mutations([write]).into_iter().filter(predicate) {
        subset.push_mutation(mutation);
    }
    subset
}

#[async_trait]
impl Store for FaultInjectingStore {
    fn capabilities(&self) -> Capabilities {
        if self.is_distributed { Capabilities::DISTRIBUTED } else { Capabilities::LOCAL }
    }

    async fn read(&self, query: RangeQuery) -> Result<Rows> {
        self.inject_partition_read_faults(&query.within).await?;
        self.run_row_read(self.inner.read(query)).await
    }

    async fn get(&self, keys: Vec<Key>) -> Result<Rows> {
        if let Some(key) = keys.first() {
            self.inject_partition_read_faults(key).await?;
        }
        self.run_row_read(self.inner.get(keys)).await
    }

    async fn scan(&self, scan: TableScan) -> Result<ScanPage> {
        self.run_row_read(self.inner.scan(scan)).await
    }

    async fn write(&self, write: Arc<WriteBatch>, timestamp: u64) -> Result<()> {
        self.before_write.wait_until_released().await;
        self.inject_partition_write_faults(&write, timestamp).await?;
        let outcome = self.run_write(self.write_possibly_partially(write, timestamp)).await;
        self.after_write.wait_until_released().await;
        outcome
    }

    async fn read_register(&self, name: &str) -> Result<Register> {
        self.run_read(self.inner.read_register(name)).await
    }

    async fn compare_and_swap(&self, name: &str, expected: &Register, value: &str) -> Result<bool> {
        self.run_write(self.inner.compare_and_swap(name, expected, value)).await
    }

    async fn list_registers(&self, limit: usize) -> Result<Vec<(String, Register)>> {
        self.run_read(self.inner.list_registers(limit)).await
    }

    async fn remove_register(&self, name: &str, expected: &Register) -> Result<bool> {
        self.run_write(self.inner.remove_register(name, expected)).await
    }

    async fn read_format_version(&self) -> Result<u32> {
        self.run_read(self.inner.read_format_version()).await
    }

    async fn raise_format_version(&self, version: u32) -> Result<()> {
        self.run_write(self.inner.raise_format_version(version)).await
    }

    async fn read_clock(&self) -> Result<Option<i64>> {
        self.run_read(self.inner.read_clock()).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}
