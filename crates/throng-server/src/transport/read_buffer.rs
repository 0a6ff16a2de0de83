//! Keeps the read buffer of an HTTP/1 connection small, and charges the part that a long request head needs.
//!
//! hyper doubles its buffer whenever a read fills it, and never frees it while the connection lives. Reads that stay
//! below its initial size prevent that. Only a head, which hyper must hold whole, then grows the buffer.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use parking_lot::Mutex;
use throng_model::Result;
use throng_service::{MemoryLimiter, Reservation};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    time::{Sleep, sleep},
};

/// One less than the initial size of hyper's buffer.
const MAX_READ_BYTES: usize = (8 << 10) - 1;
/// A head up to this size fits in the fixed allowance of a connection.
const UNRESERVED_HEAD_BYTES: usize = 12 << 10;
/// The timeout for the rest of a longer head, which holds memory before it is authenticated.
const LONG_HEAD_TIMEOUT: Duration = Duration::from_secs(2);
/// How an HTTP/2 connection begins. Its frames are bounded by flow control, and its streams are charged one by one.
const HTTP2_PREFIX: &[u8] = b"PRI ";

/// The memory that the read buffer of one connection holds.
#[derive(Default)]
pub(crate) struct ReadBufferUsage {
    /// Bytes read since a head or a part of a body was last taken from the buffer.
    pending_bytes: AtomicUsize,
    /// Present once the buffer has grown.
    reservation: Mutex<Option<Reservation>>,
}

impl ReadBufferUsage {
    /// Records that the buffered bytes were parsed.
    pub(crate) fn mark_consumed(&self) {
        self.pending_bytes.store(0, Relaxed);
    }

    /// Whether the buffer has grown, so that only closing the connection frees it.
    pub(crate) fn has_grown(&self) -> bool {
        self.reservation.lock().is_some()
    }

    /// Moves the reservation of a grown buffer to `limiter`, once its request is authenticated.
    pub(crate) fn transfer_to(&self, limiter: &MemoryLimiter) -> Result<()> {
        if let Some(reservation) = &mut *self.reservation.lock() {
            *reservation = limiter.reserve(reservation.bytes())?;
        }
        Ok(())
    }

    fn record_read(&self, byte_count: usize, limiter: &MemoryLimiter) -> Result<()> {
        let pending_bytes = self.pending_bytes.fetch_add(byte_count, Relaxed) + byte_count;
        if pending_bytes <= UNRESERVED_HEAD_BYTES {
            return Ok(());
        }
        let buffer_bytes = (pending_bytes + MAX_READ_BYTES).next_power_of_two();
        let mut reservation = self.reservation.lock();
        let reservation = reservation.get_or_insert_with(|| limiter.reserve_unchecked(0));
        reservation.resize(buffer_bytes.max(reservation.bytes()))
    }
}

/// A stream whose reads are bounded and recorded. A read fails if the buffer's growth cannot be reserved.
pub(crate) struct BoundedReader<S> {
    stream: S,
    usage: Arc<ReadBufferUsage>,
    limiter: MemoryLimiter,
    /// The part of [`HTTP2_PREFIX`] that is still expected, or `None` on an HTTP/1 connection.
    expected_prefix: Option<&'static [u8]>,
    /// Set while a long head is incomplete.
    head_deadline: Option<Pin<Box<Sleep>>>,
}

impl<S> BoundedReader<S> {
    pub(crate) fn new(stream: S, usage: Arc<ReadBufferUsage>, limiter: MemoryLimiter) -> Self {
        Self { stream, usage, limiter, expected_prefix: Some(HTTP2_PREFIX), head_deadline: None }
    }

    /// For a read that has to wait. Fails once a long head has been incomplete for [`LONG_HEAD_TIMEOUT`].
    fn poll_head_deadline(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.usage.pending_bytes.load(Relaxed) <= UNRESERVED_HEAD_BYTES {
            self.head_deadline = None;
            return Poll::Pending;
        }
        let deadline = self.head_deadline.get_or_insert_with(|| Box::pin(sleep(LONG_HEAD_TIMEOUT)));
        deadline.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BoundedReader<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.expected_prefix.is_some_and(<[u8]>::is_empty) {
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let start_offset = buf.filled().len();
        if Pin::new(&mut (&mut self.stream).take(MAX_READ_BYTES as u64)).poll_read(cx, buf)?.is_pending() {
            return self.poll_head_deadline(cx);
        }
        let received = &buf.filled()[start_offset..];
        let byte_count = received.len();
        self.expected_prefix =
            self.expected_prefix.and_then(|prefix| prefix.strip_prefix(&received[..byte_count.min(prefix.len())]));
        Poll::Ready(self.usage.record_read(byte_count, &self.limiter).map_err(io::Error::other))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BoundedReader<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, bufs: &[IoSlice]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
