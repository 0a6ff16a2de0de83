//! One value, refreshed on a timer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::backoff::{Backoff, REFRESH_INITIAL_DELAY, REFRESH_MAX_DELAY, apply_jitter};
use crate::unwind::catch_panic_async;
use crate::{Aged, RunError};

/// The counters of a [`Refreshed`] value since it was started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefreshedStats {
    /// Loads that have ended.
    pub loads: u64,
    /// Loads that returned an error or panicked.
    pub failed: u64,
    /// Consecutive failed loads since the last successful one.
    pub failing: u32,
}

struct RefreshState<V, E> {
    last_success: Option<(V, Instant)>,
    error: Option<RunError<E>>,
    counters: RefreshedStats,
}

/// One value, loaded immediately and then periodically. The last successful value is kept while the source is down.
///
/// Loads never overlap, so give the loader a timeout: while one hangs, the value only grows older. Reads clone the
/// value; put a large one in an `Arc`. Clones share the value, and refreshing ends when the last is dropped.
///
/// ```
/// use std::time::Duration;
/// use throng_patterns::Refreshed;
///
/// # async fn query_popular_films() -> Result<Vec<&'static str>, String> { Ok(vec!["Metropolis"]) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let films = Refreshed::every(Duration::from_secs(30), query_popular_films);
///
/// let popular = films.get().await.unwrap();
/// assert_eq!(popular.value, ["Metropolis"]);
/// assert!(popular.age < Duration::from_secs(30));
/// # }
/// ```
pub struct Refreshed<V, E> {
    latest: watch::Receiver<RefreshState<V, E>>,
    task: Arc<JoinSet<()>>,
}

impl<V, E> Refreshed<V, E>
where
    V: Clone + Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    /// Starts a load now. Each later load starts at most `interval` after the previous one started, or as soon as that
    /// one ends. A failed load is retried after 100 ms, doubling up to the greater of 10 s and `interval`.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn every<F>(interval: Duration, mut load: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        let mut backoff = Backoff::new(REFRESH_INITIAL_DELAY, interval.max(REFRESH_MAX_DELAY));
        let (sender, latest) =
            watch::channel(RefreshState { last_success: None, error: None, counters: RefreshedStats::default() });
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                let started_at = Instant::now();
                let result = catch_panic_async(async { load().await.map_err(RunError::Failed) }).await;
                sender
                    .send_modify(|latest| latest.record_result(result.unwrap_or(Err(RunError::Panicked)), started_at));
                let delay = if sender.borrow().counters.failing == 0 {
                    backoff.reset();
                    apply_jitter(interval).saturating_sub(started_at.elapsed())
                } else {
                    backoff.next_delay()
                };
                sleep(delay).await;
            }
        });
        Self { latest, task: Arc::new(task) }
    }

    /// The last successful value, of any age. Waits only for the first load, and fails only if no load has succeeded.
    pub async fn get(&self) -> Result<Aged<V>, RunError<E>> {
        if let Some(value) = self.peek() {
            return Ok(value);
        }
        // This fails only if the runtime has shut down, which leaves neither a value nor an error.
        drop(self.latest.clone().wait_for(|latest| latest.counters.loads > 0).await);
        // The error is read first, because a successful load clears it and stores a value in one step.
        let error = self.last_error();
        self.peek().ok_or(error.unwrap_or(RunError::Panicked))
    }

    /// The last successful value, if any. Never waits.
    pub fn peek(&self) -> Option<Aged<V>> {
        self.latest
            .borrow()
            .last_success
            .as_ref()
            .map(|(value, started_at)| Aged { value: value.clone(), age: started_at.elapsed() })
    }

    /// Why the latest load failed, if it did.
    pub fn last_error(&self) -> Option<RunError<E>> {
        self.latest.borrow().error.clone()
    }

    /// A snapshot of the counters.
    pub fn stats(&self) -> RefreshedStats {
        self.latest.borrow().counters
    }
}

impl<V, E> RefreshState<V, E> {
    fn record_result(&mut self, result: Result<V, RunError<E>>, started_at: Instant) {
        self.counters.loads += 1;
        match result {
            Ok(value) => (self.last_success, self.error, self.counters.failing) = (Some((value, started_at)), None, 0),
            Err(error) => {
                self.error = Some(error);
                self.counters.failed += 1;
                self.counters.failing = self.counters.failing.saturating_add(1);
            }
        }
    }
}

impl<V, E> Clone for Refreshed<V, E> {
    fn clone(&self) -> Self {
        Self { latest: self.latest.clone(), task: self.task.clone() }
    }
}

impl<V, E> fmt::Debug for Refreshed<V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refreshed").field(&self.latest.borrow().counters).finish()
    }
}
