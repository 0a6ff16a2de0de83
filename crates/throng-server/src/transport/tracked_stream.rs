//! A TCP stream that records write progress, and closes without discarding its last response.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// Flags shared by the stream, the requests and the idle check of one connection.
#[derive(Default)]
pub(crate) struct ConnectionFlags {
    /// A request started or bytes were sent. Received bytes do not count, or a slow sender would never time out.
    pub(crate) has_progress: AtomicBool,
    /// A request's body was left unread.
    pub(crate) has_unread_body: AtomicBool,
    /// An HTTP/1 event stream is being sent, which only its client can end.
    pub(crate) is_event_stream: AtomicBool,
}

pub(crate) struct TrackedStream {
    stream: TcpStream,
    flags: Arc<ConnectionFlags>,
    is_write_closed: bool,
}

impl TrackedStream {
    pub(crate) fn new(stream: TcpStream, flags: Arc<ConnectionFlags>) -> Self {
        Self { stream, flags, is_write_closed: false }
    }

    fn record_progress(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.flags.has_progress.store(true, Relaxed);
        }
        written
    }
}

impl AsyncRead for TrackedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for TrackedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.record_progress(written)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, bufs: &[IoSlice]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.record_progress(written)
    }

    /// Without this, hyper would copy every page into a buffer of the connection's own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A client that half-closes still gets its response, so hyper does not watch for the end of the input. An event
    /// stream would then outlive its client until a write failed. hyper flushes on every poll, so the check is here.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.flags.is_event_stream.load(Relaxed)
            && self.stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]))? == Poll::Ready(0)
        {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Closing with unread input sends a TCP reset, so a client that is still sending would not receive the error
    /// response. The input is therefore discarded until the client closes or the idle timeout expires.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if !self.is_write_closed {
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
            self.is_write_closed = true;
        }
        while self.flags.has_unread_body.load(Relaxed) {
            let mut buffer = [0; 16 << 10];
            let mut discarded = ReadBuf::new(&mut buffer);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut discarded))?;
            if discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
