//! RPCs to other nodes: one HTTP/2 connection to each, on the same port as the public API.
//!
//! The service retries a write only after [`PeerError::NotSent`], so that error is returned only when it is certain: no
//! stream was opened, the peer's `GOAWAY` or `REFUSED_STREAM` excluded the stream, or the peer rejected the request
//! without processing it.

use std::{collections::HashMap, error::Error as StdError, sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::http::{HeaderValue, Request, Response, header};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use h2::{Ping, PingPong, Reason, RecvStream, client::SendRequest};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use throng_model::{Code, Problem};
use throng_service::{MemoryLimiter, PeerError, PeerTransport};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::connection::MAX_CONCURRENT_STREAMS;
use crate::request_id::{RequestId, X_REQUEST_ID};

pub(crate) const PATH: &str = "/internal/peer";
/// The largest frame, in either direction.
pub(crate) const MAX_FRAME_BYTES: usize = 64 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// The timeout for connecting and for a ping. It detects a paused or dead peer whose socket stays open.
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
const WINDOW_BYTES: u32 = 4 << 20;

/// An established connection or a pending attempt, shared by all RPCs to one address.
type SharedConnection = Shared<BoxFuture<'static, Result<SendRequest<Bytes>, String>>>;
type BoxError = Box<dyn StdError + Send + Sync>;

pub(crate) struct Http2PeerClient {
    tls: Option<TlsConnector>,
    connections: Arc<Mutex<HashMap<String, SharedConnection>>>,
}

#[async_trait]
impl PeerTransport for Http2PeerClient {
    async fn call(
        &self,
        address: &str,
        secret: &str,
        frame: Bytes,
        limiter: &MemoryLimiter,
    ) -> Result<Bytes, PeerError> {
        let request = self.build_request(address, secret, frame.len()).map_err(new_not_sent_error)?;
        let connection = self.get_or_connect(address);
        let sender = connection.clone().await.map_err(PeerError::NotSent)?;
        let stream = sender.ready().await.and_then(|mut sender| sender.send_request(request, false));
        let (response, mut body) = stream.map_err(|error| {
            // The peer sent `GOAWAY`. Pending responses still arrive on this connection, and new RPCs need another.
            remove_connection(&self.connections, address, &connection);
            new_not_sent_error(error)
        })?;
        // If this fails, the stream has been reset, and `response` returns the reason.
        let _ = body.send_data(frame, true);
        match response.await {
            Ok(response) => read_response(response, limiter).await,
            Err(error) if is_unprocessed(&error) => Err(new_not_sent_error(error)),
            Err(error) => Err(new_outcome_unknown_error(error)),
        }
    }
}

impl Http2PeerClient {
    pub(crate) fn new(tls: Option<TlsConnector>) -> Self {
        Self { tls, connections: Arc::default() }
    }

    fn build_request(&self, address: &str, secret: &str, length: usize) -> Result<Request<()>, axum::http::Error> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let mut secret = HeaderValue::try_from(format!("Bearer {secret}"))?;
        secret.set_sensitive(true);
        let mut request = Request::post(format!("{scheme}://{address}{PATH}"))
            .header(header::AUTHORIZATION, secret)
            .header(header::CONTENT_LENGTH, length);
        if let Some(id) = RequestId::current() {
            request = request.header(&X_REQUEST_ID, id);
        }
        request.body(())
    }

    /// A spawned task establishes, drives and finally removes each connection, even if every caller is cancelled.
    fn get_or_connect(&self, address: &str) -> SharedConnection {
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get(address) {
            return connection.clone();
        }
        let (result_sender, result_receiver) = oneshot::channel();
        let connection = result_receiver
            .map(|result| result.unwrap_or_else(|_| Err("this node is stopping".into())))
            .boxed()
            .shared();
        connections.insert(address.into(), connection.clone());

        let weak_connections = Arc::downgrade(&self.connections);
        let weak_connection = connection.downgrade().expect("the future has not been polled");
        let address = address.to_owned();
        let tls = self.tls.clone();
        tokio::spawn(async move {
            let result =
                timeout(PEER_TIMEOUT, connect(&address, tls)).await.unwrap_or_else(|_| Err(new_timeout_error()));
            let unregister = || {
                weak_connections
                    .upgrade()
                    .zip(weak_connection.upgrade())
                    .map(|(connections, connection)| remove_connection(&connections, &address, &connection))
            };
            match result {
                Ok((sender, driver)) => {
                    let _ = result_sender.send(Ok(sender));
                    let cause = driver.await;
                    tracing::debug!(peer = address, %cause, "peer connection closed");
                    unregister();
                }
                Err(cause) => {
                    unregister();
                    let _ = result_sender.send(Err(cause.to_string()));
                }
            }
        });
        connection
    }
}

fn remove_connection(
    connections: &Mutex<HashMap<String, SharedConnection>>,
    address: &str,
    connection: &SharedConnection,
) {
    let mut connections = connections.lock();
    if connections.get(address).is_some_and(|current| current.ptr_eq(connection)) {
        connections.remove(address);
    }
}

/// The request sender, and the future that drives the connection and returns the reason that it closed.
type EstablishedConnection = (SendRequest<Bytes>, BoxFuture<'static, BoxError>);

async fn connect(address: &str, tls: Option<TlsConnector>) -> Result<EstablishedConnection, BoxError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return handshake(stream).await };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    handshake(tls.connect(ServerName::try_from(host.to_owned())?, stream).await?).await
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<EstablishedConnection, BoxError> {
    let (sender, mut connection) = h2::client::Builder::new()
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .max_concurrent_reset_streams(MAX_CONCURRENT_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .handshake(stream)
        .await?;
    let mut pings = connection.ping_pong().expect("taken only here");
    // The kernel accepts connections for a paused or exiting process. An RPC sent on one would have an unknown outcome.
    tokio::select! {
        pong = pings.ping(Ping::opaque()) => pong?,
        result = &mut connection => return Err(new_closed_error(result)),
    };
    let driver = async move {
        tokio::select! {
            result = connection => new_closed_error(result),
            () = wait_for_ping_timeout(pings) => new_timeout_error(),
        }
    };
    Ok((sender, driver.boxed()))
}

async fn wait_for_ping_timeout(mut pings: PingPong) {
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PEER_TIMEOUT, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

async fn read_response(response: Response<RecvStream>, limiter: &MemoryLimiter) -> Result<Bytes, PeerError> {
    let (head, mut body) = response.into_parts();
    let length = head.headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let length = MAX_FRAME_BYTES.min(length.unwrap_or(0));
    let reservation = limiter.reserve(length).map_err(PeerError::ResponseDiscarded)?;
    let mut frame = Vec::with_capacity(length);
    while let Some(data) = body.data().await {
        let data = data.map_err(new_outcome_unknown_error)?;
        if frame.len() + data.len() > length {
            return Err(new_outcome_unknown_error(format_args!("the peer's response exceeds {length} bytes")));
        }
        frame.extend_from_slice(&data);
        body.flow_control().release_capacity(data.len()).map_err(new_outcome_unknown_error)?;
    }
    if head.status.is_success() {
        return Ok(reservation.attach(frame));
    }
    Err(match serde_json::from_slice::<Problem>(&frame) {
        Ok(problem) if problem.code == Code::Overloaded => PeerError::Overloaded(problem.into()),
        Ok(problem) if head.status.is_client_error() => new_not_sent_error(problem.detail),
        Ok(problem) => new_outcome_unknown_error(problem.detail),
        Err(_) => new_outcome_unknown_error(format_args!(
            "the peer responded with {} and a body that is not a Throng error",
            head.status
        )),
    })
}

/// h2 fails a stream with the peer's `GOAWAY` only if its id is above the last id that the peer processed.
fn is_unprocessed(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM))
}

fn new_not_sent_error(cause: impl ToString) -> PeerError {
    PeerError::NotSent(cause.to_string())
}

fn new_outcome_unknown_error(cause: impl ToString) -> PeerError {
    PeerError::OutcomeUnknown(cause.to_string())
}

fn new_closed_error(result: Result<(), h2::Error>) -> BoxError {
    result.map_or_else(Into::into, |()| "the peer closed the connection".into())
}

fn new_timeout_error() -> BoxError {
    format!("the peer did not respond within {PEER_TIMEOUT:?}").into()
}
