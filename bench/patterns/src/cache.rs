//! Caches of equal capacity over a loader that returns immediately. The baselines are configured for speed: no expiry,
//! no weigher, and a plain `get` first wherever a hit is expected.

use std::convert::Infallible;
use std::future::{Ready, ready};

use anyhow::Result;
use throng_patterns::{Cache, CacheBuilder};

use crate::load::{Implementation, KeyDistribution, Load, THREAD_COUNTS};
use crate::{go, table};

const MAX_BYTES: usize = 16 << 20;

fn load_value(key: u64) -> Ready<Result<u64, Infallible>> {
    ready(Ok(key))
}

fn create_throng_cache() -> Cache<u64, u64, Infallible> {
    CacheBuilder::new(MAX_BYTES, |_, _| 0).build(load_value)
}

impl Implementation for Cache<u64, u64, Infallible> {
    async fn call(&self, key: u64) -> Option<u64> {
        Some(self.get(&key).await.ok()?.value)
    }
}

struct Baseline<C> {
    cache: C,
    expects_hits: bool,
}

impl Implementation for Baseline<moka::future::Cache<u64, u64>> {
    async fn call(&self, key: u64) -> Option<u64> {
        if self.expects_hits
            && let Some(value) = self.cache.get(&key).await
        {
            return Some(value);
        }
        self.cache.try_get_with(key, load_value(key)).await.ok()
    }
}

impl Implementation for Baseline<quick_cache::sync::Cache<u64, u64>> {
    async fn call(&self, key: u64) -> Option<u64> {
        if self.expects_hits
            && let Some(value) = self.cache.get(&key)
        {
            return Some(value);
        }
        self.cache.get_or_insert_async(&key, load_value(key)).await.ok()
    }
}

/// Only reads the clock, which is the cost of tracking a value's age.
struct Clock;

impl Implementation for Clock {
    async fn call(&self, key: u64) -> Option<u64> {
        std::hint::black_box(tokio::time::Instant::now());
        Some(key)
    }
}

/// Returns the number of entries that fit in `MAX_BYTES`.
async fn compute_capacity() -> usize {
    let cache = create_throng_cache();
    cache.insert(0, 0);
    MAX_BYTES / cache.stats().bytes as usize
}

pub(crate) fn print_comparison(go: &go::Baselines) -> Result<()> {
    table::print_heading("A cache read", &["moka", "quick_cache", "otter (Go)", "a clock read"]);
    for (keys, name) in KeyDistribution::ALL.into_iter().zip(["hit, one key", "hit, Zipf", "miss"]) {
        for threads in THREAD_COUNTS {
            let load = Load::new(threads, 1, keys)?;
            let entries = load.runtime.block_on(compute_capacity());
            let expects_hits = !load.trace.is_empty();
            table::print_row(name, threads, || {
                Ok([
                    load.measure(create_throng_cache)?,
                    load.measure(|| Baseline { cache: moka::future::Cache::new(entries as u64), expects_hits })?,
                    load.measure(|| Baseline { cache: quick_cache::sync::Cache::new(entries), expects_hits })?,
                    go.measure(&load, &[&format!("-entries={entries}"), "otter"])?,
                    load.measure(|| Clock)?,
                ])
            })?;
        }
    }
    Ok(())
}
