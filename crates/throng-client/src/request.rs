//! Builds, sends and retries one request.

use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::{
    Method, Response,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Client, Error, Problem, Result,
    retry::{BACKOFF, RetryPolicy, next_retry_delay},
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A stream that is idle for this long is treated as a dead connection. An event stream sends keep-alives.
const STREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Percent-encodes `id` as one path segment.
pub(crate) fn encode_path_segment(id: &str) -> PercentEncode<'_> {
    utf8_percent_encode(id, RESERVED)
}

/// An unsent request. Its default policy is [`RetryPolicy::Idempotent`].
#[must_use]
pub(crate) struct RequestBuilder<'a> {
    client: &'a Client,
    request: reqwest::RequestBuilder,
    retry_policy: RetryPolicy,
}

impl Client {
    pub(crate) fn request(&self, method: Method, path: impl AsRef<str>) -> RequestBuilder<'_> {
        let request = self.http.request(method, format!("{}{}", self.server, path.as_ref()));
        RequestBuilder { client: self, request, retry_policy: RetryPolicy::Idempotent }
    }

    /// Reads the next chunk of a streamed `response`, or `None` at its end.
    pub(crate) async fn next_chunk(&self, response: &mut Response) -> Result<Option<Bytes>> {
        let chunk =
            timeout(STREAM_IDLE_TIMEOUT, response.chunk()).await.map_err(|elapsed| self.new_lost_error(elapsed))?;
        chunk.map_err(|error| self.convert_transport_error(error))
    }

    pub(crate) fn new_unexpected_error(&self, status: u16, detail: &str) -> Error {
        let detail = detail.trim().escape_debug().take(200).collect();
        Error::Unexpected { server: self.server().into(), status, detail }
    }

    fn new_lost_error(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::Lost { server: self.server().into(), source: cause.into() }
    }

    fn convert_transport_error(&self, error: reqwest::Error) -> Error {
        if error.is_connect() {
            Error::Unreachable { server: self.server().into(), source: error.without_url().into() }
        } else {
            self.new_lost_error(error.without_url())
        }
    }

    async fn read_error_response(&self, response: Response) -> Error {
        let status = response.status().as_u16();
        match response.bytes().await {
            Ok(body) => match serde_json::from_slice::<Problem>(&body) {
                Ok(problem) => Error::Api(problem.into()),
                Err(_) => self.new_unexpected_error(status, &String::from_utf8_lossy(&body)),
            },
            Err(error) => self.convert_transport_error(error),
        }
    }
}

impl RequestBuilder<'_> {
    pub(crate) fn query(self, query: &impl Serialize) -> Self {
        Self { request: self.request.query(query), ..self }
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Self {
        Self { request: self.request.json(body), ..self }
    }

    pub(crate) fn body(self, content_type: &str, body: Bytes) -> Self {
        Self { request: self.request.header(CONTENT_TYPE, content_type).body(body), ..self }
    }

    pub(crate) fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.header(name, value), ..self }
    }

    pub(crate) fn retry_policy(self, retry_policy: RetryPolicy) -> Self {
        Self { retry_policy, ..self }
    }

    /// Sends the request and parses its JSON response.
    pub(crate) async fn fetch_json<T: DeserializeOwned>(self) -> Result<T> {
        let client = self.client;
        let body = self.send_with_retries(Response::bytes).await?;
        serde_json::from_slice(&body).map_err(|error| client.new_unexpected_error(200, &error.to_string()))
    }

    pub(crate) async fn fetch_text(self) -> Result<String> {
        self.send_with_retries(Response::text).await
    }

    /// Sends the request and discards its response. Reading the body frees the connection for reuse.
    pub(crate) async fn execute(self) -> Result<()> {
        self.send_with_retries(Response::bytes).await.map(drop)
    }

    /// Sends the request, and returns a response whose body is read with [`Client::next_chunk`].
    pub(crate) async fn open_stream(self) -> Result<Response> {
        self.send_with_retries(|response| async { Ok(response) }).await
    }

    async fn send_with_retries<T, F>(self, read_body: impl Fn(Response) -> F) -> Result<T>
    where
        F: Future<Output = reqwest::Result<T>>,
    {
        let Self { client, request, retry_policy } = self;
        let request =
            request.build().map_err(|error| Error::Setting(format!("cannot build the request: {error:?}")))?;
        let started_at = Instant::now();
        let mut backoff = BACKOFF;
        loop {
            let mut retry_after = None;
            let attempt = async {
                let request = request.try_clone().expect("bodies are held in memory");
                let response =
                    client.http.execute(request).await.map_err(|error| client.convert_transport_error(error))?;
                if response.status().is_success() {
                    return read_body(response).await.map_err(|error| client.convert_transport_error(error));
                }
                retry_after = parse_retry_after(&response);
                Err(client.read_error_response(response).await)
            };
            let error = match timeout(client.timeout, attempt).await {
                Ok(Ok(output)) => return Ok(output),
                Ok(Err(error)) => error,
                Err(elapsed) => client.new_lost_error(elapsed),
            };
            let delay = next_retry_delay(&mut backoff, retry_after);
            if !retry_policy.allows_retry(&error) || started_at.elapsed() + delay > client.retry_for {
                return Err(error);
            }
            sleep(delay).await;
        }
    }
}

fn parse_retry_after(response: &Response) -> Option<Duration> {
    let seconds: u32 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}
