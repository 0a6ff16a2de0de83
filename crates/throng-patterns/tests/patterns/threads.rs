//! Blocking workers use the same queue as async workers. These tests cover their threads and per-thread state.

use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use futures_util::FutureExt;
use futures_util::future::join_all;
use throng_patterns::{BlockingPool, PoolError, Ticket};
use tokio::time::Instant;

use crate::source::ms;

#[tokio::test]
async fn batch_runs_concurrently_on_named_threads() {
    let pool = BlockingPool::builder(3, || Rc::new("state need not be Send")).name("reader").build().unwrap();
    let barrier = Barrier::new(3);
    let names = pool.batch("key", 0..3, move |_, _| {
        barrier.wait();
        std::thread::current().name().unwrap().to_owned()
    });
    let mut names: Vec<_> = names.await.into_iter().flatten().collect();
    names.sort();
    assert_eq!(names, ["reader-0", "reader-1", "reader-2"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_concurrent_job_receives_its_own_result() {
    let pool = Arc::new(BlockingPool::builder(3, || ()).build().unwrap());
    let callers = (0..16).map(|caller| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for job in 0..500 {
                assert_eq!(pool.run(caller % 5, move |()| (caller, job)).await, Ok((caller, job)));
            }
        })
    });
    assert!(join_all(callers).await.iter().all(Result::is_ok));
    assert_eq!(pool.stats().started, 8000);
}

#[tokio::test]
async fn state_is_built_once_reset_between_jobs_and_rebuilt_after_a_panic() {
    let built = AtomicU32::new(0);
    let make = move || (built.fetch_add(1, SeqCst), String::new());
    let pool = BlockingPool::builder(1, make).reset(|(_, scratch)| scratch.clear()).build().unwrap();

    let results = pool.batch("key", "ab!c".chars(), |(build, scratch), character| {
        assert!(character != '!', "injected panic in the job");
        scratch.push(character);
        format!("{build}{scratch}")
    });
    assert_eq!(results.await, [Ok("0a".into()), Ok("0b".into()), Err(PoolError::Panicked), Ok("1c".into())]);
}

#[tokio::test(start_paused = true)]
async fn threads_use_paused_clock_for_deadlines() {
    let pool = BlockingPool::builder(1, || ()).build().unwrap();
    tokio::time::sleep(ms(3_600_000)).await;
    assert_eq!(pool.run("key", |()| Instant::now()).await, Ok(Instant::now()));
    assert_eq!(pool.run(Ticket::new("key").deadline(Instant::now()), |()| ()).await, Err(PoolError::Expired));
}

#[tokio::test]
async fn rejects_reentrant_job() {
    let pool = Arc::new(BlockingPool::builder(1, || ()).build().unwrap());
    let inner = pool.clone();
    let nested = pool.run("key", move |()| inner.run("key", |()| ()).now_or_never());
    assert_eq!(nested.await, Ok(Some(Err(PoolError::Reentrant))));
}

#[tokio::test]
async fn shutdown_drains_queue_and_leaks_no_worker() {
    let resource = Arc::new(());
    let held = Arc::downgrade(&resource);
    let pool = BlockingPool::builder(4, move || held.upgrade()).build().unwrap();
    let (results, ()) = tokio::join!(biased; pool.batch("key", 0..100, |_, job| job), pool.shutdown());
    assert_eq!(results, (0..100).map(Ok).collect::<Vec<_>>());
    assert_eq!((Arc::strong_count(&resource), pool.stats().workers), (1, 0));
}

#[tokio::test]
async fn dropping_pool_ends_its_threads() {
    let (held, mut released) = tokio::sync::mpsc::channel::<()>(1);
    drop(BlockingPool::builder(4, move || held.clone()).build().unwrap());
    assert_eq!(tokio::time::timeout(ms(30_000), released.recv()).await, Ok(None));
}
