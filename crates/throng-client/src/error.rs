//! The errors of a call.

use crate::{ApiError, Code};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A call that failed, after any retries.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An error response from Throng, or a value that it would reject.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// No connection was made, so the request was not sent.
    #[error("cannot connect to {server}; check the address, and that the server is running")]
    Unreachable {
        /// The server's URL.
        server: String,
        /// The transport error.
        source: BoxError,
    },
    /// The request was sent, but no complete response arrived. A write may have been committed.
    #[error("no complete response arrived from {server}")]
    Lost {
        /// The server's URL.
        server: String,
        /// The transport error.
        source: BoxError,
    },
    /// The response is not from Throng, but from a proxy or another program at that address.
    #[error("unexpected response from {server} (HTTP {status}: {detail}); check the address and any proxy")]
    Unexpected {
        /// The server's URL.
        server: String,
        /// The response's HTTP status.
        status: u16,
        /// The start of the response body, or the parse error.
        detail: String,
    },
    /// A setting of the [`Builder`](crate::Builder) cannot be used.
    #[error("{0}")]
    Setting(String),
}

impl Error {
    /// The error code, if Throng returned one.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Api(error) => Some(error.code),
            _ => None,
        }
    }
}
