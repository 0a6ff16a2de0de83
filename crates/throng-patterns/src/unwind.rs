//! Contains panics in a caller's code. Whatever panicked is dropped afterwards and never used again, which is what
//! makes the assertion of unwind safety true.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

/// `None` if `work` panicked.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// `None` if `work` panicked.
pub(crate) async fn catch_panic_async<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| catch_panic(|| work.as_mut().poll(cx)).map_or(Poll::Ready(None), |poll| poll.map(Some))).await
}
