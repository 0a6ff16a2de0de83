//! The queue must be fair, reject jobs only when it is full, and never run a cancelled job.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use throng_patterns::{AsyncPool, PoolError, Ticket};
use tokio::time::{Instant, sleep, timeout};

use crate::source::ms;

/// Returns a pool whose workers have started and are idle.
async fn create_pool(workers: usize, queue: usize) -> Arc<AsyncPool> {
    let pool = AsyncPool::builder(workers, || ready(())).queue(queue).build();
    sleep(ms(1)).await;
    Arc::new(pool)
}

/// Runs a job of 100 ms.
async fn run_job(pool: &AsyncPool, ticket: impl Into<Ticket>) -> Result<(), PoolError> {
    pool.run(ticket, |()| Box::pin(sleep(ms(100)))).await
}

/// Submits `jobs` jobs from another task, and waits until the workers have started on them.
async fn spawn_batch(pool: &Arc<AsyncPool>, ticket: Ticket, jobs: usize) -> tokio::task::JoinHandle<usize> {
    let pool = pool.clone();
    let done = tokio::spawn(async move {
        pool.batch(ticket, 0..jobs, |(), _| Box::pin(sleep(ms(100)))).await.into_iter().flatten().count()
    });
    sleep(ms(1)).await;
    done
}

#[tokio::test(start_paused = true)]
async fn batch_runs_on_all_workers_and_returns_results_in_order() {
    let (pool, started_at) = (create_pool(3, 10).await, Instant::now());
    let results = pool.batch("key", [300, 200, 100], |(), latency| {
        Box::pin(async move {
            sleep(ms(latency)).await;
            latency
        })
    });
    assert_eq!((results.await, started_at.elapsed()), (vec![Ok(300), Ok(200), Ok(100)], ms(300)));
}

#[tokio::test(start_paused = true)]
async fn heavy_key_neither_delays_nor_displaces_other_key() {
    let pool = create_pool(4, 100).await;
    let heavy_batch = spawn_batch(&pool, Ticket::new("heavy"), 1000).await;
    assert_eq!(run_job(&pool, "heavy").await, Err(PoolError::Full));

    let requested_at = Instant::now();
    assert_eq!(run_job(&pool, "light").await, Ok(()));
    assert!(requested_at.elapsed() <= ms(200), "one job to wait for, and its own");
    assert_eq!(heavy_batch.await.unwrap(), 103, "one queued job of the batch was shed");
    assert_eq!(pool.stats().refused, 898);
}

#[tokio::test(start_paused = true)]
async fn full_queue_is_shared_evenly_in_per_key_order() {
    let pool = create_pool(1, 30).await;
    let _busy = spawn_batch(&pool, Ticket::new("other"), 1).await;
    let batches = ["a", "b", "c"].map(|key| pool.batch(key, 0..100, |(), _| Box::pin(async { Instant::now() })));
    for results in join_all(batches).await {
        assert!(results[..10].iter().map(|started| started.unwrap()).is_sorted());
        assert_eq!(results[10..], [Err(PoolError::Full); 90]);
    }
}

#[tokio::test(start_paused = true)]
async fn queue_of_single_job_keys_rejects_new_job() {
    let pool = create_pool(1, 2).await;
    let results = join_all((0..4).map(|key| run_job(&pool, key))).await;
    assert_eq!(results, [Ok(()), Ok(()), Ok(()), Err(PoolError::Full)]);
}

#[tokio::test(start_paused = true)]
async fn admits_caller_without_cooperative_budget() {
    let pool = create_pool(1, 1).await;
    for _ in 0..10 {
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::coop::consume_budget().await;
        }
        assert_eq!(run_job(&pool, "key").await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn unbounded_jobs_are_never_rejected_and_use_no_capacity() {
    let pool = create_pool(2, 1).await;
    let unbounded_batch = spawn_batch(&pool, Ticket::new("purge").wait_for_room(), 50).await;
    assert_eq!(timeout(ms(200), run_job(&pool, "read")).await, Ok(Ok(())));
    assert_eq!(unbounded_batch.await.unwrap(), 50);
}

#[tokio::test(start_paused = true)]
async fn cancelled_job_frees_capacity_and_never_runs() {
    let pool = create_pool(1, 1).await;
    let _busy = spawn_batch(&pool, Ticket::new("busy"), 1).await;
    assert!(timeout(ms(10), run_job(&pool, "left")).await.is_err());
    assert_eq!(run_job(&pool, "next").await, Ok(()));
    assert_eq!((pool.stats().started, pool.stats().abandoned), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn deadline_expires_queued_job_but_not_running_job() {
    let (pool, started_at) = (create_pool(1, 10).await, Instant::now());
    let ticket = Ticket::new("key").deadline(started_at + ms(30));
    let queued = async { (run_job(&pool, ticket).await, started_at.elapsed()) };
    assert_eq!(tokio::join!(biased; run_job(&pool, ticket), queued), (Ok(()), (Err(PoolError::Expired), ms(30))));

    assert_eq!(run_job(&pool, ticket).await, Err(PoolError::Expired));
    assert_eq!((pool.stats().started, pool.stats().expired), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn state_is_built_once_reset_between_jobs_and_rebuilt_after_a_panic() {
    let built = AtomicU32::new(0);
    let make = move || ready((built.fetch_add(1, SeqCst), Vec::new()));
    let pool = AsyncPool::builder(1, make).reset(|(_, scratch)| scratch.clear()).build();

    let results = pool.batch("key", [false, false, true, false], |(build, scratch), panics| {
        Box::pin(async move {
            scratch.push(());
            assert!(!panics, "injected panic in the job");
            (*build, scratch.len())
        })
    });
    assert_eq!(results.await, [Ok((0, 1)), Ok((0, 1)), Err(PoolError::Panicked), Ok((1, 1))]);
    assert_eq!(pool.stats().panicked, 1);
}

#[tokio::test(start_paused = true)]
async fn jobs_fail_until_state_constructor_succeeds() {
    let ready_at = Instant::now() + ms(1000);
    let pool = AsyncPool::builder(1, move || async move { assert!(Instant::now() >= ready_at, "not yet") }).build();
    assert_eq!(run_job(&pool, "key").await, Err(PoolError::Panicked));
    sleep(ms(1000)).await;
    assert_eq!(run_job(&pool, "key").await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn rejects_reentrant_job() {
    let (own, other) = (create_pool(1, 10).await, create_pool(1, 10).await);
    let inner = own.clone();
    let job =
        own.run("key", |()| Box::pin(async move { (run_job(&inner, "key").await, run_job(&other, "key").await) }));
    assert_eq!(job.await, Ok((Err(PoolError::Reentrant), Ok(()))));
}

#[tokio::test(start_paused = true)]
async fn shutdown_drains_queue_and_rejects_new_jobs() {
    let pool = create_pool(2, 10).await;
    let queued = spawn_batch(&pool, Ticket::new("key"), 10).await;
    let ((), late) = tokio::join!(biased; pool.shutdown(), run_job(&pool, "late"));
    assert_eq!((pool.stats().started, pool.stats().running, pool.stats().workers), (10, 0, 0));
    assert_eq!((queued.await.unwrap(), late), (10, Err(PoolError::Closed)));
}

#[tokio::test(start_paused = true)]
async fn dropping_pool_cancels_running_jobs() {
    let pool = create_pool(2, 10).await;
    assert!(timeout(ms(10), run_job(&pool, "key")).await.is_err());
    drop(pool);
    sleep(ms(1)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}
