//! Retries the store calls of a migration.

use std::time::Duration;

use futures_util::TryFutureExt;
use throng_cluster::convert_store_error;
use throng_model::{Code, Result};
use throng_patterns::Backoff;

/// After its timeout the node fails to start. The next start resumes the migration.
pub(super) const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(50), Duration::from_secs(2)).with_timeout(Duration::from_secs(60));

/// Repeats `call` while it fails with `unavailable`.
pub(super) async fn retry_call<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let mut backoff = BACKOFF;
    loop {
        match call().await {
            Err(error) if error.code == Code::Unavailable => {
                tracing::warn!(%error, "a store call of the format migration failed");
                if !backoff.wait().await {
                    return Err(error);
                }
            }
            result => return result,
        }
    }
}

/// [`retry_call`] for a method of the store.
pub(super) async fn retry_store_call<T, F>(call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = throng_store::Result<T>>,
{
    retry_call(|| call().map_err(convert_store_error)).await
}
