//! Request coalescing, refresh-ahead caching and worker pools for tokio.
//!
//! | To | Use | Source |
//! |---|---|---|
//! | share one run among concurrent calls with the same key | [`Coalescer`], [`CoalesceLayer`] | `coalesce/` |
//! | keep one value loaded, even while its source is down | [`Refreshed`] | `refreshed.rs` |
//! | do so for many keys, within a memory budget | [`Cache`], from a [`CacheBuilder`] | `cache/` |
//! | share a few expensive workers fairly | [`BlockingPool`], [`AsyncPool`] | `pool/` |
//! | retry with exponential delays | [`Backoff`] | `backoff.rs` |
//! | adapt the number of concurrent requests to a server's latency | [`Throttle`] | `throttle.rs` |
//!
//! Each type but `Backoff` and `Throttle` has a `stats` method for exporting counters, catches panics in the code that
//! it runs, and ends its background work when dropped. All use tokio's clock, also when it is paused.

mod aged;
mod backoff;
mod cache;
mod coalesce;
mod pool;
mod refreshed;
mod sync;
mod throttle;
mod unwind;

pub use aged::Aged;
pub use backoff::Backoff;
pub use cache::{Cache, CacheBuilder, CacheStats};
pub use coalesce::{Coalesce, CoalesceLayer, Coalescer, CoalescerStats, RunError};
pub use pool::{Async, AsyncPool, Blocking, BlockingPool, JobFuture, Pool, PoolBuilder, PoolError, PoolStats, Ticket};
pub use refreshed::{Refreshed, RefreshedStats};
pub use throttle::{Permit, Throttle};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
