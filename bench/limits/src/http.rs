//! Single HTTP connections, whose responses can be left unread.

use anyhow::{Result, ensure};
use futures_util::{FutureExt, future::BoxFuture};
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

#[derive(Clone)]
pub(crate) struct RequestSpec {
    method: Method,
    path: String,
    body: Bytes,
}

impl RequestSpec {
    pub(crate) fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), body: Bytes::new() }
    }

    pub(crate) fn with_body(self, body: impl ToString) -> Self {
        Self { body: body.to_string().into(), ..self }
    }

    /// The same request, with `{index}` in its path replaced.
    pub(crate) fn with_index(&self, index: usize) -> Self {
        Self { path: self.path.replace("{index}", &index.to_string()), ..self.clone() }
    }

    fn build(&self, origin: &str) -> Request<Full<Bytes>> {
        let builder = Request::builder().method(&self.method).uri(format!("{origin}{}", self.path));
        builder.body(self.body.clone().into()).expect("every load has a valid path")
    }
}

pub(crate) enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    pub(crate) async fn open_http1(address: &str) -> Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
        tokio::spawn(connection);
        Ok(Self::Http1(sender))
    }

    /// Its flow-control window is small, so that the server has to hold what is not read.
    pub(crate) async fn open_http2(address: &str) -> Result<Self> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(16 << 10);
        let (sender, connection) = builder.handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
        tokio::spawn(connection);
        Ok(Self::Http2(sender))
    }

    /// Waits until the connection takes another request.
    pub(crate) async fn wait_until_ready(&mut self) -> hyper::Result<()> {
        match self {
            Self::Http1(sender) => sender.ready().await,
            Self::Http2(sender) => sender.ready().await,
        }
    }

    /// Resolves when the response's headers arrive.
    pub(crate) fn send(&mut self, request: &RequestSpec) -> BoxFuture<'static, hyper::Result<Response<Incoming>>> {
        match self {
            Self::Http1(sender) => sender.send_request(request.build("")).boxed(),
            Self::Http2(sender) => sender.send_request(request.build("http://localhost")).boxed(),
        }
    }

    /// Returns the body of a response that must be a success.
    pub(crate) async fn fetch(&mut self, request: &RequestSpec) -> Result<Bytes> {
        self.wait_until_ready().await?;
        let response = self.send(request).await?;
        let status = response.status();
        let body = response.collect().await?.to_bytes();
        ensure!(status.is_success(), "{:.100}: {status}: {}", request.path, String::from_utf8_lossy(&body));
        Ok(body)
    }
}
