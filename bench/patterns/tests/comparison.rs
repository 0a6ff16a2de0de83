//! The table in the README of throng-patterns, a test for each row. If a library changes, its row must change too.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use throng_patterns::{Cache, CacheBuilder, RunError};
use tokio::time::{sleep, timeout};

const LOAD_DURATION: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
enum Outcome {
    #[default]
    Succeeds,
    Fails,
    Panics,
}

/// Each load returns its sequence number, starting at 1.
#[derive(Clone, Default)]
struct Source {
    load_count: Arc<AtomicU32>,
    outcome: Outcome,
}

impl Source {
    async fn load(self) -> Result<u32, &'static str> {
        let load_number = self.load_count.fetch_add(1, SeqCst) + 1;
        sleep(LOAD_DURATION).await;
        match self.outcome {
            Outcome::Succeeds => Ok(load_number),
            Outcome::Fails => Err("down"),
            Outcome::Panics => panic!("intentional panic in the load"),
        }
    }
}

enum Library {
    Throng(Cache<u8, u32, &'static str>),
    Moka(moka::future::Cache<u8, u32>),
    QuickCache(quick_cache::sync::Cache<u8, u32>),
    Singleflight(async_singleflight::Group<u8, u32, &'static str>),
}

struct SystemUnderTest {
    library: Library,
    source: Source,
}

impl SystemUnderTest {
    /// In the order of the README's columns.
    fn create_all(outcome: Outcome) -> [Arc<Self>; 4] {
        let libraries: [fn(Source) -> Library; 4] = [
            |source| Library::Throng(CacheBuilder::new(1 << 20, |_, _| 0).build(move |_| source.clone().load())),
            |_| Library::Moka(moka::future::Cache::new(100)),
            |_| Library::QuickCache(quick_cache::sync::Cache::new(100)),
            |_| Library::Singleflight(async_singleflight::Group::new()),
        ];
        libraries.map(|library| {
            let source = Source { outcome, ..Source::default() };
            Arc::new(Self { library: library(source.clone()), source })
        })
    }

    /// The error is `None` if the library does not propagate the load's error.
    async fn get(self: Arc<Self>) -> Result<u32, Option<&'static str>> {
        let load = self.source.clone().load();
        match &self.library {
            Library::Throng(cache) => match cache.get(&0).await {
                Ok(aged) => Ok(aged.value),
                Err(RunError::Failed(error)) => Err(Some(error)),
                Err(RunError::Panicked) => Err(None),
            },
            Library::Moka(cache) => cache.try_get_with(0, load).await.map_err(|error| Some(*error)),
            Library::QuickCache(cache) => cache.get_or_insert_async(&0, load).await.map_err(Some),
            Library::Singleflight(group) => group.work(&0, load).await,
        }
    }

    fn load_count(&self) -> u32 {
        self.source.load_count.load(SeqCst)
    }
}

async fn run_on_each_library<T>(outcome: Outcome, scenario: impl AsyncFn(Arc<SystemUnderTest>) -> T) -> Vec<T> {
    join_all(SystemUnderTest::create_all(outcome).map(|system| scenario(system))).await
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_cause_one_load() {
    let load_count = run_on_each_library(Outcome::Succeeds, async |system| {
        assert_eq!(join_all((0..10).map(|_| system.clone().get())).await, [Ok(1); 10]);
        system.load_count()
    });
    assert_eq!(load_count.await, [1, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn load_fails_with_ten_callers() {
    let load_and_error_counts = run_on_each_library(Outcome::Fails, async |system| {
        let results = join_all((0..10).map(|_| system.clone().get())).await;
        (system.load_count(), results.iter().filter(|&&result| result == Err(Some("down"))).count())
    });
    assert_eq!(load_and_error_counts.await, [(1, 10), (1, 10), (10, 10), (1, 1)]);
}

#[tokio::test(start_paused = true)]
async fn load_panics_with_ten_callers() {
    let load_and_panic_counts = run_on_each_library(Outcome::Panics, async |system| {
        let callers = join_all((0..10).map(|_| tokio::spawn(system.clone().get()))).await;
        (system.load_count(), callers.iter().filter(|caller| caller.is_err()).count())
    });
    assert_eq!(load_and_panic_counts.await, [(1, 0), (10, 10), (10, 10), (10, 10)]);
}

#[tokio::test(start_paused = true)]
async fn first_caller_is_cancelled() {
    let second_caller_results = run_on_each_library(Outcome::Succeeds, async |system| {
        tokio::join!(biased; timeout(LOAD_DURATION / 2, system.clone().get()), system.clone().get()).1
    });
    assert_eq!(second_caller_results.await, [Ok(1), Ok(2), Ok(2), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn key_is_invalidated_during_load() {
    let later_read_results = run_on_each_library(Outcome::Succeeds, async |system| {
        let first_read = tokio::spawn(system.clone().get());
        sleep(LOAD_DURATION / 2).await;
        match &system.library {
            Library::Throng(cache) => cache.invalidate(&0),
            Library::Moka(cache) => cache.invalidate(&0).await,
            Library::QuickCache(cache) => _ = cache.remove(&0),
            Library::Singleflight(_) => return None,
        }
        assert_eq!(first_read.await.unwrap(), Ok(1));
        system.get().await.ok()
    });
    assert_eq!(later_read_results.await, [Some(2), Some(1), Some(2), None]);
}

#[tokio::test(start_paused = true)]
async fn value_is_inserted_during_load() {
    let value_read_later = run_on_each_library(Outcome::Succeeds, async |system| {
        let first_read = tokio::spawn(system.clone().get());
        sleep(LOAD_DURATION / 2).await;
        match &system.library {
            Library::Throng(cache) => cache.insert(0, 99),
            Library::Moka(cache) => cache.insert(0, 99).await,
            Library::QuickCache(cache) => cache.insert(0, 99),
            Library::Singleflight(_) => return None,
        }
        first_read.await.unwrap().unwrap();
        system.get().await.ok()
    });
    assert_eq!(value_read_later.await, [Some(99), Some(1), Some(99), None]);
}
