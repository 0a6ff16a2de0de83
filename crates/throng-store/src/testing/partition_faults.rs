//! Stalls and failures that affect only some partitions.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::gate::Gate;
use super::injected_error::new_injected_error;
use crate::column::ColumnType;
use crate::error::Result;
use crate::table::{Schema, Table};

type Selector = Box<dyn Fn(&Table, &str) -> bool + Send + Sync>;

/// The faults of the partitions from [`select_partitions`](super::FaultInjectingStore::select_partitions). Initially
/// there are none.
pub struct PartitionFaults {
    schema: &'static Schema,
    selector: Selector,
    is_failing_reads: AtomicBool,
    is_failing_writes: AtomicBool,
    /// Stalls reads of the partitions.
    pub before_read: Gate,
    /// Stalls writes that have a row in the partitions.
    pub before_write: Gate,
}

impl PartitionFaults {
    pub(super) fn new(schema: &'static Schema, selector: Selector) -> Self {
        let ([is_failing_reads, is_failing_writes], [before_read, before_write]) = Default::default();
        Self { schema, selector, is_failing_reads, is_failing_writes, before_read, before_write }
    }

    /// Sets whether reads of the partitions fail as unavailable.
    pub fn set_failing_reads(&self, is_failing: bool) {
        self.is_failing_reads.store(is_failing, SeqCst);
    }

    /// Sets whether writes that have a row in the partitions fail as unavailable.
    pub fn set_failing_writes(&self, is_failing: bool) {
        self.is_failing_writes.store(is_failing, SeqCst);
    }

    /// Whether the encoded `key` is in one of the partitions.
    pub(super) fn contains(&self, key: &[u8]) -> bool {
        let table = self.schema.find_table(key);
        let has_text_key =
            |table: &&Table| table.partition.first().is_some_and(|column| column.kind == ColumnType::Text);
        let Some(table) = table.filter(has_text_key) else { return false };
        let first_column = key[1..].split(|&byte| byte == 0).next().unwrap_or_default();
        (self.selector)(table, &String::from_utf8_lossy(first_column))
    }

    pub(super) async fn inject_read_faults(&self) -> Result<()> {
        self.before_read.wait_until_released().await;
        if self.is_failing_reads.load(SeqCst) { Err(new_injected_error("an unreadable partition")) } else { Ok(()) }
    }

    pub(super) async fn inject_write_faults(&self) -> Result<()> {
        self.before_write.wait_until_released().await;
        if self.is_failing_writes.load(SeqCst) { Err(new_injected_error("an unwritable partition")) } else { Ok(()) }
    }
}
