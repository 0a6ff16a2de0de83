//! Bounds the time of a list that examines any number of items to fill one response.

use std::time::Duration;

use throng_model::{Result, limits::BATCH_ITEMS};
use tokio::time::{Instant, timeout_at};

/// As many items as one batch reads from the store concurrently, so the first chunk takes about as long as one item.
const MIN_CHUNK_SIZE: usize = 128;

/// The last item that a list has examined, from which the next request continues.
pub(super) struct ListProgress<P> {
    position: Option<P>,
    examined_count: usize,
    /// Half the timeout after the start. Past this, a list that has examined any item returns a partial result.
    soft_deadline: Instant,
}

impl<P> ListProgress<P> {
    /// Starts after `position`, for a request that has `timeout`.
    pub(super) fn new(timeout: Duration, position: Option<P>) -> Self {
        Self { position, examined_count: 0, soft_deadline: Instant::now() + timeout / 2 }
    }

    pub(super) fn position(&self) -> Option<&P> {
        self.position.as_ref()
    }

    pub(super) fn advance_to(&mut self, position: P) {
        self.position = Some(position);
        self.examined_count += 1;
    }

    /// The most items to examine in the next step.
    pub(super) fn chunk_size(&self) -> usize {
        (self.examined_count * 4).clamp(MIN_CHUNK_SIZE, BATCH_ITEMS)
    }

    /// Runs `step`, or returns `None` if the list must end at `position`.
    pub(super) async fn run_step<T>(&self, step: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        if self.examined_count == 0 {
            return step.await.map(Some);
        }
        // Steps that are served from the cache never yield.
        tokio::task::yield_now().await;
        if Instant::now() >= self.soft_deadline {
            return Ok(None);
        }
        timeout_at(self.soft_deadline, step).await.ok().transpose()
    }
}
