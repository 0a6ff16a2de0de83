//! The state of one inbound connection, and the handler of its requests.

use std::sync::{Arc, OnceLock, atomic::AtomicUsize};

use bytes::Bytes;
use hyper::{
    Request, Response,
    body::{Body, Incoming},
};
use throng_model::Result;
use throng_service::Reservation;

use super::{read_buffer::ReadBufferUsage, tracked_stream::ConnectionFlags};

/// The maximum of concurrent requests on an HTTP/2 connection. All RPCs from one peer share a connection.
pub(super) const MAX_CONCURRENT_STREAMS: u32 = 16_384;

/// Produces the response to each request of a connection.
pub(crate) trait RequestHandler: Sized + Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error = axum::Error> + Send + 'static;

    /// An error resets the HTTP/2 stream, or closes the HTTP/1 connection.
    fn handle_request(
        connection: Arc<Connection<Self>>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Self::Body>>> + Send + 'static;
}

/// A request clones the `Arc` of its connection, which avoids contention on the reference count of `handler`.
pub(crate) struct Connection<H> {
    pub(crate) handler: Arc<H>,
    pub(crate) flags: Arc<ConnectionFlags>,
    /// Whether it was accepted above `max_connections`. If so, it serves only peers and routes that need no key.
    pub(crate) is_excess: bool,
    pub(crate) read_buffer: Arc<ReadBufferUsage>,
    /// Its fixed buffers, reserved at its first authenticated request if the limiter had capacity then.
    pub(crate) reservation: OnceLock<Option<Reservation>>,
    /// The bytes that its admitted HTTP/2 streams have reserved.
    pub(crate) admitted_stream_bytes: Arc<AtomicUsize>,
    /// The bytes that its unauthenticated and rejected HTTP/2 streams have reserved.
    pub(crate) other_stream_bytes: Arc<AtomicUsize>,
}
