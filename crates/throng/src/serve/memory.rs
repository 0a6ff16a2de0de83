//! Divides `--memory` among the parts of the process.

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::location::Location;

const MIN_BUDGET: ByteSize = ByteSize::mib(64);
/// Tables are sized by the budget, so a mistyped unit would exhaust the machine's memory at startup.
const MAX_BUDGET: ByteSize = ByteSize::tib(1);
/// For the binary and its threads.
const FIXED_OVERHEAD_BYTES: usize = 24 << 20;
const EMBEDDED_PERCENT: usize = 30;
const MIN_EMBEDDED_BYTES: usize = 12 << 20;
/// Below this budget, huge pages and delayed purging would each hold more than a tenth of it.
const MIN_BUDGET_FOR_ALLOCATOR_CACHING: ByteSize = ByteSize::mib(512);

/// Under a small `budget`, makes the allocator use small pages and return freed ones at once.
pub(super) fn configure_allocator(budget: ByteSize) {
    if budget >= MIN_BUDGET_FOR_ALLOCATOR_CACHING {
        return;
    }
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::warn!(%error, "cannot disable transparent huge pages; the process may exceed --memory");
    }
}

pub(super) struct MemoryBudget {
    pub(super) store_bytes: usize,
    pub(super) service_bytes: usize,
}

impl MemoryBudget {
    pub(super) fn new(budget: ByteSize, location: &Location) -> Result<Self> {
        ensure!(budget >= MIN_BUDGET, "--memory is {budget}, below the minimum of 64MiB");
        ensure!(budget <= MAX_BUDGET, "--memory is {budget}, above the maximum of 1TiB");
        let available_bytes = usize::try_from(budget.as_u64())? - FIXED_OVERHEAD_BYTES;
        let store_bytes = match location {
            Location::Directory(_) => (available_bytes / 100 * EMBEDDED_PERCENT).max(MIN_EMBEDDED_BYTES),
            Location::Cql(_) => 0,
        };
        Ok(Self { store_bytes, service_bytes: available_bytes - store_bytes })
    }
}
