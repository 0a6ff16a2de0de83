//! The cache type that holds channels and read states, and the memory budget that the two share.

mod budget;
mod pinned;

pub(crate) use budget::{BudgetedCache, CacheBudget};
pub(crate) use pinned::{CacheEntry, PinResult, PinnedCache};
