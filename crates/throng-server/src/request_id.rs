//! Request ids, which correlate a response, its log lines and the RPCs that it causes.

use std::fmt;

use axum::http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) static X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 128;

tokio::task_local! {
    static CURRENT: RequestId;
}

/// The client's `X-Request-Id`, or a random number that is formatted only when needed.
#[derive(Clone)]
pub(crate) enum RequestId {
    Provided(HeaderValue),
    Generated(u64),
}

impl RequestId {
    pub(crate) fn from_headers(headers: &HeaderMap) -> Self {
        let is_valid = |id: &[u8]| (1..=MAX_ID_BYTES).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic);
        match headers.get(&X_REQUEST_ID) {
            Some(id) if is_valid(id.as_bytes()) => Self::Provided(id.clone()),
            _ => Self::Generated(fastrand::u64(..)),
        }
    }

    /// The id of the request that the current task is handling, if any.
    pub(crate) fn current() -> Option<HeaderValue> {
        CURRENT.try_with(Self::to_header).ok()
    }

    pub(crate) fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, future)
    }

    /// Sets the response header if the client provided the id or the request failed.
    pub(crate) fn add_to_response(&self, is_error: bool, headers: &mut HeaderMap) {
        if is_error || matches!(self, Self::Provided(_)) {
            headers.insert(&X_REQUEST_ID, self.to_header());
        }
    }

    fn to_header(&self) -> HeaderValue {
        match self {
            Self::Provided(id) => id.clone(),
            Self::Generated(_) => self.to_string().try_into().expect("hexadecimal digits"),
        }
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Provided(id) => f.write_str(id.to_str().unwrap_or_default()),
            Self::Generated(number) => write!(f, "{number:016x}"),
        }
    }
}
