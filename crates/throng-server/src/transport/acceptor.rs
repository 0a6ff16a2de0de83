//! Accepts connections, limits their number and closes idle ones.
//!
//! One rule covers idle connections, slow requests and clients that stop reading: a connection is closed if it starts
//! no request and sends no bytes for the idle timeout. Requests set no timer of their own.

use std::{
    pin::pin,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use throng_service::MemoryLimiter;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    connection::{Connection, MAX_CONCURRENT_STREAMS, RequestHandler},
    read_buffer::BoundedReader,
    tracked_stream::TrackedStream,
};
use crate::{metrics::Metrics, options::Options};

/// Connections above `max_connections` that are accepted to receive a 503. Any more are closed without a response.
const MAX_EXCESS_CONNECTIONS: usize = 512;
const EXCESS_IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// The maximum size of a request line with its headers, and of the buffer of an HTTP/1 connection.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How many times per idle timeout a connection is checked for progress.
const CHECKS_PER_IDLE_TIMEOUT: u32 = 4;
/// How long a shutdown waits for a request that is already in transit.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_millis(100);
/// The delay after a failed `accept`, which would otherwise spin while file descriptors are exhausted.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct Acceptor<H> {
    handler: Arc<H>,
    metrics: Arc<Metrics>,
    /// Charged for long request heads until they are authenticated.
    head_limiter: MemoryLimiter,
    http: auto::Builder<TokioExecutor>,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    idle_timeout: Duration,
}

impl<H: RequestHandler> Acceptor<H> {
    pub(crate) fn new(
        handler: Arc<H>,
        metrics: Arc<Metrics>,
        head_limiter: MemoryLimiter,
        tls: Option<TlsAcceptor>,
        options: &Options,
    ) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().half_close(true).header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES);
        // A peer resets many streams at once when its RPCs time out, which must not trigger h2's rapid-reset
        // protection.
        http.http2()
            .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
            .max_pending_accept_reset_streams(MAX_CONCURRENT_STREAMS as usize)
            .max_header_list_size(MAX_HEAD_BYTES as u32);
        Self {
            handler,
            metrics,
            head_limiter,
            http,
            tls,
            max_connections: options.max_connections,
            idle_timeout: options.idle_timeout,
        }
    }

    /// Serves until `stop`, and returns when the last connection has closed.
    pub(crate) async fn run(self, listener: TcpListener, stop: CancellationToken) {
        let acceptor = Arc::new(self);
        let regular_tasks = TaskTracker::new();
        let excess_tasks = TaskTracker::new();
        let spawn_connection = |stream| {
            let is_excess = regular_tasks.len() >= acceptor.max_connections;
            if !is_excess || excess_tasks.len() < MAX_EXCESS_CONNECTIONS {
                // A child token avoids taking a shared lock each time that the connection is polled.
                let connection = Arc::clone(&acceptor).serve_tcp(stream, is_excess, stop.child_token());
                if is_excess { &excess_tasks } else { &regular_tasks }.spawn(connection);
            }
        };
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => spawn_connection(stream),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
        // Closing the port would reset those that the kernel has accepted already.
        while let Some(Ok((stream, _))) = tokio::task::unconstrained(listener.accept()).now_or_never() {
            spawn_connection(stream);
        }
        drop(listener);
        for connections in [regular_tasks, excess_tasks] {
            connections.close();
            connections.wait().await;
        }
    }

    async fn serve_tcp(self: Arc<Self>, stream: TcpStream, is_excess: bool, stop: CancellationToken) {
        let _gauge_guard = self.metrics.track_connection();
        let _ = stream.set_nodelay(true);
        let connection = Connection {
            handler: Arc::clone(&self.handler),
            flags: Arc::default(),
            is_excess,
            read_buffer: Arc::default(),
            reservation: OnceLock::new(),
            admitted_stream_bytes: Arc::default(),
            other_stream_bytes: Arc::default(),
        };
        let socket = TrackedStream::new(stream, Arc::clone(&connection.flags));
        let idle_timeout = if is_excess { EXCESS_IDLE_TIMEOUT } else { self.idle_timeout };
        let Some(tls) = &self.tls else { return self.serve_http(socket, connection, idle_timeout, &stop).await };
        // Boxed, so that the future of a plaintext connection does not include the TLS state.
        Box::pin(async {
            match stop.run_until_cancelled(timeout(idle_timeout / CHECKS_PER_IDLE_TIMEOUT, tls.accept(socket))).await {
                Some(Ok(Ok(stream))) => self.serve_http(stream, connection, idle_timeout, &stop).await,
                Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
                Some(Err(_)) | None => {}
            }
        })
        .await;
    }

    async fn serve_http<S>(
        &self,
        stream: S,
        connection: Connection<H>,
        idle_timeout: Duration,
        stop: &CancellationToken,
    ) where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let connection = Arc::new(connection);
        let service = service_fn(|request| H::handle_request(Arc::clone(&connection), request));
        let stream = BoundedReader::new(stream, Arc::clone(&connection.read_buffer), self.head_limiter.clone());
        let mut http = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let mut stopped = pin!(stop.cancelled().fuse());
        let mut check_timer = pin!(sleep(idle_timeout / CHECKS_PER_IDLE_TIMEOUT));
        let mut idle_check_count = 0;
        let mut is_stopping = false;
        loop {
            tokio::select! {
                biased;
                _ = &mut http => return,
                () = &mut stopped => {
                    is_stopping = true;
                    check_timer.as_mut().reset(Instant::now() + SHUTDOWN_GRACE_PERIOD);
                }
                () = &mut check_timer => {
                    let has_progress = connection.flags.has_progress.swap(false, Relaxed);
                    idle_check_count = if has_progress { 0 } else { idle_check_count + 1 };
                    if idle_check_count > CHECKS_PER_IDLE_TIMEOUT {
                        return;
                    }
                    if is_stopping || idle_check_count == CHECKS_PER_IDLE_TIMEOUT {
                        http.as_mut().graceful_shutdown();
                    }
                    check_timer.as_mut().reset(Instant::now() + idle_timeout / CHECKS_PER_IDLE_TIMEOUT);
                }
            }
        }
    }
}
