//! Divides one memory budget between channels and read states.

use std::sync::{Arc, OnceLock, Weak};

/// An eviction stops after this many consecutive entries that cannot be evicted.
const MAX_EVICTION_SKIPS: usize = 256;

pub(crate) trait BudgetedCache: Send + Sync {
    fn bytes(&self) -> usize;

    /// Evicts until at most `limit` bytes are held, or `max_skips` consecutive entries are in use.
    fn evict_to(&self, limit: usize, max_skips: usize);

    /// Reports the bytes of the budget that neither cache uses.
    fn set_free_bytes(&self, _free_bytes: usize) {}
}

/// Each of the two caches is guaranteed half of the budget, and may use what the other does not.
pub(crate) struct CacheBudget {
    total_bytes: usize,
    channels: OnceLock<Weak<dyn BudgetedCache>>,
    read_states: OnceLock<Weak<dyn BudgetedCache>>,
}

fn upgrade_cache(cache: &OnceLock<Weak<dyn BudgetedCache>>) -> Option<Arc<dyn BudgetedCache>> {
    cache.get()?.upgrade()
}

impl CacheBudget {
    pub(crate) fn new(total_bytes: usize) -> Self {
        Self { total_bytes, channels: OnceLock::new(), read_states: OnceLock::new() }
    }

    pub(crate) fn set_channels(&self, cache: Weak<dyn BudgetedCache>) {
        assert!(self.channels.set(cache).is_ok(), "a budget has one channel cache");
    }

    pub(crate) fn set_read_states(&self, cache: Weak<dyn BudgetedCache>) {
        assert!(self.read_states.set(cache).is_ok(), "a budget has one read-state cache");
    }

    pub(crate) fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub(crate) fn channel_bytes(&self) -> usize {
        upgrade_cache(&self.channels).map_or(0, |cache| cache.bytes())
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.channel_bytes() + upgrade_cache(&self.read_states).map_or(0, |cache| cache.bytes())
    }

    /// Evicts from both caches until they fit the budget.
    pub(crate) fn evict_excess(&self) {
        let Some((channels, read_states)) = upgrade_cache(&self.channels).zip(upgrade_cache(&self.read_states)) else {
            return;
        };
        let total = self.total_bytes;
        if channels.bytes() + read_states.bytes() > total {
            channels.evict_to(total - read_states.bytes().min(total / 2), MAX_EVICTION_SKIPS);
            read_states.evict_to(total - channels.bytes().min(total / 2), MAX_EVICTION_SKIPS);
        }
        channels.set_free_bytes(total.saturating_sub(channels.bytes() + read_states.bytes()));
    }
}
