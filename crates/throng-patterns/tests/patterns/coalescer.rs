//! A shared run must not depend on its starter, block its key, or return a stale result to a `fresh` caller.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use throng_patterns::{Coalescer, RunError};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::source::{MockSource, Unavailable, ms};

type RunResult = Result<u32, RunError<Unavailable>>;

#[derive(Clone)]
struct Fixture {
    coalescer: Coalescer<u8, u32, Unavailable>,
    source: MockSource,
}

impl Fixture {
    fn new() -> Self {
        Self { coalescer: Coalescer::new(), source: MockSource::new() }
    }

    async fn join(&self) -> RunResult {
        self.coalescer.join(0, || self.source.read()).await
    }

    async fn fresh(&self) -> RunResult {
        self.coalescer.fresh(0, || self.source.read()).await
    }

    /// Spawns a caller, and returns 10 ms into its call.
    async fn spawn_caller(&self) -> JoinHandle<RunResult> {
        let fixture = self.clone();
        let caller = tokio::spawn(async move { fixture.join().await });
        sleep(ms(10)).await;
        caller
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_one_run_without_caching() {
    let fixture = Fixture::new();
    assert_eq!(join_all((0..1000).map(|_| fixture.join())).await, vec![Ok(0); 1000]);
    fixture.source.state().version = 1;
    assert_eq!(fixture.join().await, Ok(1));

    let stats = fixture.coalescer.stats();
    assert_eq!((stats.calls, stats.runs, stats.in_flight, fixture.source.read_count()), (1001, 2, 0, 2));
}

#[tokio::test(start_paused = true)]
async fn different_keys_run_concurrently() {
    let fixture = Fixture::new();
    join_all((0..100).map(|key| fixture.coalescer.join(key, || fixture.source.read()))).await;
    assert_eq!(fixture.source.state().max_running, 100);
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_one_error() {
    let fixture = Fixture::new();
    fixture.source.state().is_down = true;
    assert_eq!(join_all((0..10).map(|_| fixture.join())).await, vec![Err(RunError::Failed(Unavailable)); 10]);
    assert_eq!((fixture.source.read_count(), fixture.coalescer.stats().failed), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn run_continues_when_starter_is_cancelled() {
    let (fixture, started_at) = (Fixture::new(), Instant::now());
    let (starter, other) = (fixture.spawn_caller().await, fixture.spawn_caller().await);
    starter.abort();

    assert_eq!(other.await.unwrap(), Ok(0));
    assert_eq!((fixture.source.read_count(), started_at.elapsed()), (1, ms(100)));
}

#[tokio::test(start_paused = true)]
async fn unpolled_starter_does_not_block_other_callers() {
    for fresh in [false, true] {
        let fixture = Fixture::new();
        let mut starter = pin!(fixture.join());
        assert!(poll!(&mut starter).is_pending());

        let other = async { if fresh { fixture.fresh().await } else { fixture.join().await } };
        assert_eq!(timeout(ms(1000), other).await, Ok(Ok(0)));
        assert_eq!(starter.await, Ok(0));
    }
}

#[tokio::test(start_paused = true)]
async fn cancels_run_without_callers_and_releases_key() {
    for callers in [1, 3] {
        let fixture = Fixture::new();
        assert!(timeout(ms(10), join_all((0..callers).map(|_| fixture.join()))).await.is_err());
        sleep(ms(1)).await;

        assert_eq!((fixture.source.state().running, fixture.coalescer.stats().abandoned), (0, 1));
        assert_eq!(fixture.join().await, Ok(0));
    }
}

#[tokio::test(start_paused = true)]
async fn panic_fails_every_caller_and_next_call_runs_again() {
    for callers in [1, 3] {
        let fixture = Fixture::new();
        fixture.source.state().panics = true;
        assert_eq!(join_all((0..callers).map(|_| fixture.join())).await, vec![Err(RunError::Panicked); callers]);

        fixture.source.state().panics = false;
        assert_eq!((fixture.join().await, fixture.coalescer.stats().panicked), (Ok(0), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn catches_panic_in_start_function() {
    let fixture = Fixture::new();
    let start = || -> std::future::Ready<_> { panic!("injected panic in `start`") };
    assert_eq!(fixture.coalescer.join(0, start).await, Err(RunError::Panicked));
    assert_eq!(fixture.join().await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn fresh_callers_share_next_run_and_read_earlier_writes() {
    let fixture = Fixture::new();
    let early = fixture.spawn_caller().await;
    fixture.source.state().version = 1;

    let (joined, fresh) = tokio::join!(fixture.join(), join_all((0..100).map(|_| fixture.fresh())));
    assert_eq!((early.await.unwrap(), joined, fresh), (Ok(0), Ok(0), vec![Ok(1); 100]));
    assert_eq!((fixture.source.read_count(), fixture.coalescer.stats().runs), (2, 2));
    assert_eq!(fixture.source.state().max_running, 1);
}

#[tokio::test(start_paused = true)]
async fn fresh_caller_does_not_wait_for_abandoned_run() {
    let (fixture, started_at) = (Fixture::new(), Instant::now());
    let (timed_out, fresh) = tokio::join!(biased; timeout(ms(10), fixture.join()), fixture.fresh());
    assert_eq!((timed_out.ok(), fresh, started_at.elapsed()), (None, Ok(0), ms(110)));
}

#[tokio::test(start_paused = true)]
async fn abandoned_queued_run_never_starts() {
    let fixture = Fixture::new();
    let early = fixture.spawn_caller().await;
    assert!(timeout(ms(10), fixture.fresh()).await.is_err());
    assert_eq!(early.await.unwrap(), Ok(0));
    assert_eq!((fixture.source.read_count(), fixture.coalescer.stats().in_flight), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn forgotten_run_completes_without_removing_its_successor() {
    let fixture = Fixture::new();
    let old = fixture.spawn_caller().await;
    fixture.source.state().version = 1;
    fixture.coalescer.forget(&0);
    let new = fixture.spawn_caller().await;

    assert_eq!(old.await.unwrap(), Ok(0));
    assert_eq!((fixture.join().await, new.await.unwrap(), fixture.source.read_count()), (Ok(1), Ok(1), 2));
}

#[tokio::test(start_paused = true)]
async fn completed_run_cannot_be_joined() {
    let fixture = Fixture::new();
    let mut unpolled_caller = pin!(fixture.join());
    assert!(poll!(&mut unpolled_caller).is_pending());
    assert_eq!(fixture.join().await, Ok(0));

    fixture.source.state().version = 1;
    assert_eq!((fixture.join().await, unpolled_caller.await), (Ok(1), Ok(0)));
}
