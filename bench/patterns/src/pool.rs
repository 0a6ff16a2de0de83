//! A blocking pool against `spawn_blocking` behind a semaphore, with as many workers or permits as runtime threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use throng_patterns::BlockingPool;
use tokio::sync::Semaphore;

use crate::load::{Implementation, KeyDistribution, Load, THREAD_COUNTS};
use crate::table;

struct Workers<W> {
    workers: W,
    job_duration: Duration,
}

fn run_job(key: u64, duration: Duration) -> u64 {
    if !duration.is_zero() {
        let started_at = Instant::now();
        while started_at.elapsed() < duration {}
    }
    key
}

impl Implementation for Workers<BlockingPool> {
    async fn call(&self, key: u64) -> Option<u64> {
        let duration = self.job_duration;
        self.workers.run(key, move |()| run_job(key, duration)).await.ok()
    }
}

impl Implementation for Workers<Arc<Semaphore>> {
    async fn call(&self, key: u64) -> Option<u64> {
        let permit = self.workers.clone().acquire_owned().await.ok()?;
        let duration = self.job_duration;
        let job = move || {
            let _permit = permit;
            run_job(key, duration)
        };
        tokio::task::spawn_blocking(job).await.ok()
    }
}

pub(crate) fn print_comparison() -> Result<()> {
    table::print_heading("A job on a blocking pool", &["spawn_blocking"]);
    let loads = [
        ("empty, one key", KeyDistribution::Hot, 16, 0),
        ("empty, Zipf", KeyDistribution::Zipf, 16, 0),
        ("empty, all different", KeyDistribution::Unique, 16, 0),
        ("20 µs, Zipf", KeyDistribution::Zipf, 16, 20),
        ("empty, no queue", KeyDistribution::Zipf, 1, 0),
    ];
    for (name, keys, callers_per_thread, micros) in loads {
        for threads in THREAD_COUNTS {
            let load = Load::new(threads, callers_per_thread, keys)?;
            let job_duration = Duration::from_micros(micros);
            table::print_row(name, threads, || {
                let pool = BlockingPool::builder(threads, || ()).build()?;
                Ok([
                    load.measure(|| Workers { workers: pool, job_duration })?,
                    load.measure(|| Workers { workers: Arc::new(Semaphore::new(threads)), job_duration })?,
                ])
            })?;
        }
    }
    Ok(())
}
