//! Callers that repeat one call for a fixed time.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::runtime::{Builder, Runtime};

pub(crate) const THREAD_COUNTS: [usize; 3] = [1, 2, 8];
pub(crate) const WINDOW: Duration = Duration::from_millis(100);
const ZIPF_KEY_COUNT: usize = 10_000;
const TRACE_LEN: usize = 1 << 16;
const CALLS_PER_CLOCK_READ: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum KeyDistribution {
    Hot,
    Zipf,
    Unique,
}

impl KeyDistribution {
    pub(crate) const ALL: [Self; 3] = [Self::Hot, Self::Zipf, Self::Unique];

    /// The keys that callers cycle through, each from its own offset. Empty if no key is ever repeated.
    pub(crate) fn generate_trace(self) -> Arc<[u64]> {
        match self {
            Self::Hot => vec![0; TRACE_LEN].into(),
            Self::Unique => Arc::default(),
            Self::Zipf => {
                let mut total = 0.0;
                let ranks = (1..=ZIPF_KEY_COUNT).map(|rank| {
                    total += 1.0 / rank as f64;
                    total
                });
                let cumulative = ranks.collect::<Vec<_>>();
                let mut random = fastrand::Rng::with_seed(1);
                let draws = (0..TRACE_LEN).map(|_| random.f64() * total);
                draws.map(|draw| cumulative.partition_point(|&sum| sum < draw) as u64).collect()
            }
        }
    }
}

/// A library under test. `call` must return `key`, which the caller checks.
pub(crate) trait Implementation: Send + Sync + 'static {
    fn call(&self, key: u64) -> impl Future<Output = Option<u64>> + Send;
}

pub(crate) struct Load {
    pub(crate) threads: usize,
    pub(crate) callers: usize,
    pub(crate) trace: Arc<[u64]>,
    pub(crate) runtime: Runtime,
}

impl Load {
    pub(crate) fn new(threads: usize, callers_per_thread: usize, keys: KeyDistribution) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(threads).enable_time().build()?;
        Ok(Self { threads, callers: threads * callers_per_thread, trace: keys.generate_trace(), runtime })
    }

    /// Returns the wall time per call in nanoseconds, over all callers, in the second of two windows. The first warms
    /// caches.
    pub(crate) fn measure<C: Implementation>(&self, create: impl FnOnce() -> C) -> Result<f64> {
        self.runtime.block_on(async {
            let implementation = Arc::new(create());
            self.measure_window(&implementation, 0).await?;
            self.measure_window(&implementation, 1).await
        })
    }

    async fn measure_window(&self, implementation: &Arc<impl Implementation>, window_index: usize) -> Result<f64> {
        let started_at = Instant::now();
        let spawn = |caller| {
            let caller_index = window_index * self.callers + caller;
            tokio::spawn(repeat_call(implementation.clone(), self.trace.clone(), caller_index, started_at + WINDOW))
        };
        let mut call_count = 0;
        for caller in (0..self.callers).map(spawn).collect::<Vec<_>>() {
            call_count += caller.await??;
        }
        Ok(started_at.elapsed().as_nanos() as f64 / call_count as f64)
    }
}

async fn repeat_call(
    implementation: Arc<impl Implementation>,
    trace: Arc<[u64]>,
    caller_index: usize,
    deadline: Instant,
) -> Result<usize> {
    let mut call_count = 0;
    while call_count % CALLS_PER_CLOCK_READ != 0 || Instant::now() < deadline {
        let unique = (caller_index as u64) << 40 | call_count as u64;
        let key = trace.get((caller_index * 7919 + call_count) % TRACE_LEN).copied().unwrap_or(unique);
        ensure!(implementation.call(black_box(key)).await == Some(key), "unexpected result for key {key}");
        call_count += 1;
    }
    Ok(call_count)
}
