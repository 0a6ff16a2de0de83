//! Coalescers, uncontended (one caller per thread) and contended (64 callers per thread).

use anyhow::Result;
use async_singleflight::Group;
use throng_patterns::Coalescer;
use tokio::task::yield_now;

use crate::load::{Implementation, KeyDistribution, Load, THREAD_COUNTS};
use crate::{go, table};

#[derive(Clone, Copy, Debug)]
enum LoadMode {
    Ready,
    /// Completes at its next poll by any task, so a library that polls it sooner coalesces fewer callers.
    Yields,
    /// Is completed by another task, like a database driver's response, after every runnable caller has been polled.
    Waits,
}

struct CoalescerUnderTest<F> {
    coalescer: F,
    load_mode: LoadMode,
}

async fn load_value(key: u64, load_mode: LoadMode) -> Result<u64, ()> {
    match load_mode {
        LoadMode::Ready => {}
        LoadMode::Yields => yield_now().await,
        LoadMode::Waits => tokio::spawn(yield_now()).await.map_err(drop)?,
    }
    Ok(key)
}

impl Implementation for CoalescerUnderTest<Coalescer<u64, u64, ()>> {
    async fn call(&self, key: u64) -> Option<u64> {
        self.coalescer.join(key, || load_value(key, self.load_mode)).await.ok()
    }
}

impl Implementation for CoalescerUnderTest<Group<u64, u64, ()>> {
    async fn call(&self, key: u64) -> Option<u64> {
        self.coalescer.work(&key, load_value(key, self.load_mode)).await.ok()
    }
}

pub(crate) fn print_comparison(go: &go::Baselines) -> Result<()> {
    table::print_heading("A coalesced call", &["async_singleflight", "x/sync (Go)"]);
    let loads = [
        ("uncontended", 1, LoadMode::Ready),
        ("contended, yields", 64, LoadMode::Yields),
        ("contended, waits", 64, LoadMode::Waits),
    ];
    for (workload_name, callers_per_thread, load_mode) in loads {
        for (keys, name) in KeyDistribution::ALL.into_iter().zip(["one key", "Zipf", "all different"]) {
            for threads in THREAD_COUNTS {
                let load = Load::new(threads, callers_per_thread, keys)?;
                table::print_row(&format!("{workload_name}, {name}"), threads, || {
                    Ok([
                        load.measure(|| CoalescerUnderTest { coalescer: Coalescer::new(), load_mode })?,
                        load.measure(|| CoalescerUnderTest { coalescer: Group::new(), load_mode })?,
                        go.measure(&load, &[&format!("-run={load_mode:?}"), "singleflight"])?,
                    ])
                })?;
            }
        }
    }
    Ok(())
}
