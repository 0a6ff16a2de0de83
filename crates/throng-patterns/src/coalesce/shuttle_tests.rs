//! Joining, completing, cancelling and forgetting, in any order: no caller hangs or receives a stale result, and no
//! state leaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::join_all;
use shuttle::future::yield_now;

use super::{Coalescer, Mode};
use crate::sync::{explore_schedules, spawn};

/// A source that a run reads when it starts.
#[derive(Clone, Default)]
struct Fixture {
    coalescer: Coalescer<u8, u32, ()>,
    version: Arc<AtomicU32>,
}

impl Fixture {
    async fn read(self, mode: Mode) -> u32 {
        let start = || {
            let version = self.version.load(SeqCst);
            yield_now().map(move |()| Ok(version))
        };
        self.coalescer.call(0, 0, mode, start).await.unwrap()
    }

    async fn poll_once_and_cancel(self, mode: Mode) -> u32 {
        self.read(mode).now_or_never().unwrap_or_default()
    }

    fn write(&self) -> u32 {
        self.version.fetch_add(1, SeqCst) + 1
    }

    async fn write_and_read_fresh(self) -> u32 {
        let written = self.write();
        let read = self.read(Mode::Fresh).await;
        assert!(read >= written, "wrote {written}, then read {read}");
        read
    }

    /// Waits for the task of an abandoned run to exit. A leaked task would exceed shuttle's step limit.
    async fn assert_no_leaks(self, tasks: impl IntoIterator<Item = shuttle::future::JoinHandle<u32>>) {
        assert!(join_all(tasks).await.iter().all(Result::is_ok));
        while Arc::strong_count(&self.coalescer.shards[0]) > 1 {
            yield_now().await;
        }
        assert!(self.coalescer.shards[0].0.lock().is_empty());
    }
}

#[test]
fn cancelled_callers_do_not_block_others() {
    explore_schedules(|| {
        let fixture = Fixture::default();
        let tasks = [
            spawn(fixture.clone().poll_once_and_cancel(Mode::Join)),
            spawn(fixture.clone().poll_once_and_cancel(Mode::Join)),
            spawn(fixture.clone().read(Mode::Join)),
            spawn(fixture.clone().read(Mode::Join)),
        ];
        fixture.assert_no_leaks(tasks)
    });
}

#[test]
fn fresh_call_reads_own_write_despite_cancellations() {
    explore_schedules(|| {
        let fixture = Fixture::default();
        let tasks = [
            spawn(fixture.clone().poll_once_and_cancel(Mode::Join)),
            spawn(fixture.clone().poll_once_and_cancel(Mode::Fresh)),
            spawn(fixture.clone().read(Mode::Join)),
            spawn(fixture.clone().write_and_read_fresh()),
            spawn(fixture.clone().write_and_read_fresh()),
        ];
        fixture.assert_no_leaks(tasks)
    });
}

#[test]
fn call_after_forget_never_joins_earlier_run() {
    explore_schedules(|| {
        let fixture = Fixture::default();
        let forgetter = fixture.clone();
        let tasks = [
            spawn(fixture.clone().read(Mode::Join)),
            spawn(fixture.clone().poll_once_and_cancel(Mode::Join)),
            spawn(fixture.clone().write_and_read_fresh()),
            spawn(async move {
                let written = forgetter.write();
                forgetter.coalescer.forget_and(0, &0, || ());
                let read = forgetter.read(Mode::Join).await;
                assert!(read >= written, "wrote {written}, then read {read}");
                read
            }),
        ];
        fixture.assert_no_leaks(tasks)
    });
}
