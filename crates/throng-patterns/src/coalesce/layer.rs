//! The coalescer as tower middleware.

use std::fmt;
use std::future::poll_fn;
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::{Coalescer, CoalescerStats, Mode, RunError};

/// Lets concurrent requests with one key share one call to the inner service. A request with no key passes through.
///
/// The key must cover everything that the response depends on, the caller's identity included.
///
/// ```
/// use throng_patterns::CoalesceLayer;
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let titles = ServiceBuilder::new()
///     .layer(CoalesceLayer::join(|isbn: &u64| Some(*isbn)))
///     .service_fn(|isbn: u64| async move { Ok::<_, ()>(format!("book {isbn}")) });
///
/// assert_eq!(titles.oneshot(7).await.unwrap(), "book 7");
/// # }
/// ```
pub struct CoalesceLayer<Request, K> {
    key: fn(&Request) -> Option<K>,
    mode: Mode,
}

impl<Request, K> CoalesceLayer<Request, K> {
    /// Shares calls as [`Coalescer::join`] does.
    pub fn join(key: fn(&Request) -> Option<K>) -> Self {
        Self { key, mode: Mode::Join }
    }

    /// Shares calls as [`Coalescer::fresh`] does.
    pub fn fresh(key: fn(&Request) -> Option<K>) -> Self {
        Self { key, mode: Mode::Fresh }
    }
}

impl<S, Request, K> Layer<S> for CoalesceLayer<Request, K>
where
    S: Service<Request, Response: Clone + Send + Sync + 'static, Error: Clone + Send + Sync + 'static>,
    K: Hash + Eq + Send + 'static,
{
    type Service = Coalesce<S, Request, K>;

    fn layer(&self, inner: S) -> Self::Service {
        Coalesce { inner, layer: self.clone(), coalescer: Coalescer::new() }
    }
}

/// The service that a [`CoalesceLayer`] creates. Its clones share their calls.
///
/// It is always ready. Only a request that starts a call waits for the inner service, so concurrent requests with one
/// key take one of its permits. Put any limit on the number of requests outside this layer.
pub struct Coalesce<S: Service<Request>, Request, K> {
    inner: S,
    layer: CoalesceLayer<Request, K>,
    coalescer: Coalescer<K, S::Response, S::Error>,
}

impl<S, Request, K> Coalesce<S, Request, K>
where
    S: Service<Request, Response: Clone + Send + Sync + 'static, Error: Clone + Send + Sync + 'static>,
    K: Hash + Eq + Send + 'static,
{
    /// A snapshot of the counters.
    pub fn stats(&self) -> CoalescerStats {
        self.coalescer.stats()
    }
}

impl<S, Request, K> Service<Request> for Coalesce<S, Request, K>
where
    S: Service<Request, Response: Clone + Send + Sync, Error: Clone + Send + Sync, Future: Send>,
    S: Clone + Send + 'static,
    Request: Send + 'static,
    K: Hash + Eq + Send + 'static,
{
    type Response = S::Response;
    type Error = RunError<S::Error>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Self { mut inner, layer, coalescer } = self.clone();
        let key = (layer.key)(&request);
        let run = async move {
            poll_fn(|cx| inner.poll_ready(cx)).await?;
            inner.call(request).await
        };
        match key {
            Some(key) => Box::pin(async move { coalescer.call(coalescer.hash(&key), key, layer.mode, || run).await }),
            None => Box::pin(async { run.await.map_err(RunError::Failed) }),
        }
    }
}

impl<Request, K> Clone for CoalesceLayer<Request, K> {
    fn clone(&self) -> Self {
        Self { key: self.key, mode: self.mode }
    }
}

impl<S: Service<Request> + Clone, Request, K> Clone for Coalesce<S, Request, K> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone(), coalescer: self.coalescer.clone() }
    }
}

impl<Request, K> fmt::Debug for CoalesceLayer<Request, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CoalesceLayer").field(&self.mode).finish()
    }
}

impl<S: Service<Request> + fmt::Debug, Request, K> fmt::Debug for Coalesce<S, Request, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coalesce").field("inner", &self.inner).field("mode", &self.layer.mode).finish()
    }
}
