//! A response's body as it is sent: it holds the memory of its HTTP/2 stream, and ends if its key is revoked.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use hyper::body::{Frame, SizeHint};
use throng_model::Result;
use throng_service::{MemoryLimiter, Reservation};

/// The reservation of one HTTP/2 stream. A connection can have thousands of streams with unread responses.
pub(crate) struct StreamReservation {
    reservation: Reservation,
    /// The total of its connection's streams.
    connection_bytes: Arc<AtomicUsize>,
}

impl StreamReservation {
    /// The connection is the key of the reservation, so one connection cannot exhaust `limiter`.
    pub(crate) fn new(limiter: &MemoryLimiter, connection_bytes: &Arc<AtomicUsize>, bytes: usize) -> Result<Arc<Self>> {
        let reservation = limiter.reserve_for_key(connection_bytes.load(Relaxed), bytes)?;
        connection_bytes.fetch_add(bytes, Relaxed);
        Ok(Arc::new(Self { reservation, connection_bytes: Arc::clone(connection_bytes) }))
    }
}

impl Drop for StreamReservation {
    fn drop(&mut self) {
        self.connection_bytes.fetch_sub(self.reservation.bytes(), Relaxed);
    }
}

/// hyper drops a body once its last chunk is queued, so each chunk holds the stream's reservation until it is sent.
struct Chunk {
    data: Bytes,
    _stream: Arc<StreamReservation>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

pub(crate) struct ResponseBody {
    pub(crate) body: Body,
    /// Absent on HTTP/1, where the connection's allowance covers its one request.
    pub(crate) stream: Option<Arc<StreamReservation>>,
    /// Resolves when the key that a streamed response was requested with no longer allows it.
    pub(crate) revocation: Option<BoxFuture<'static, ()>>,
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.revocation.take_if(|revocation| revocation.poll_unpin(cx).is_ready()).is_some() {
            return Poll::Ready(Some(Err(axum::Error::new("the request's key was revoked"))));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let Some(stream) = &self.stream else { return Poll::Ready(frame) };
        let attach = |data| Bytes::from_owner(Chunk { data, _stream: Arc::clone(stream) });
        Poll::Ready(frame.map(|frame| frame.map(|frame| frame.map_data(attach))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
