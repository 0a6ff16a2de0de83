//! The errors of the API.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The result of an API call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    /// The machine-readable error code.
    pub code: Code,
    /// A human-readable description of the cause and its fix.
    pub detail: String,
}

/// The kind of a failure. A code keeps its meaning across releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// A field or parameter is missing, unknown or malformed.
    InvalidRequest,
    /// A field exceeds one of the documented limits.
    LimitExceeded,
    /// The API key is missing or invalid.
    Unauthorized,
    /// The key does not allow this call, or the request came from another site.
    Forbidden,
    /// No such route, message or job.
    NotFound,
    /// The user is not a member of the channel.
    NotMember,
    /// The route exists, but does not allow this method.
    MethodNotAllowed,
    /// Reading the request's body timed out.
    RequestTimeout,
    /// The message is not at the version given as `if_version`.
    VersionConflict,
    /// The call conflicts with the server's current state.
    Conflict,
    /// The message that was sent with this nonce has since been deleted.
    MessageDeleted,
    /// The request's body is too large.
    BodyTooLarge,
    /// An internal server error, or corrupt data in the store.
    Internal,
    /// The server is overloaded, and rejected the request with no effect.
    Overloaded,
    /// The store or the channel's owner is unreachable. A write may or may not have been committed.
    Unavailable,
    /// The request timed out. A write may or may not have been committed.
    Timeout,
    /// The disk is full, and nothing was written.
    StorageFull,
}

impl Code {
    /// The HTTP status of this code.
    pub fn status(self) -> u16 {
        self.status_and_title().0
    }

    fn status_and_title(self) -> (u16, &'static str) {
        match self {
            Self::InvalidRequest | Self::LimitExceeded => (400, "Bad Request"),
            Self::Unauthorized => (401, "Unauthorized"),
            Self::Forbidden => (403, "Forbidden"),
            Self::NotFound | Self::NotMember => (404, "Not Found"),
            Self::MethodNotAllowed => (405, "Method Not Allowed"),
            Self::RequestTimeout => (408, "Request Timeout"),
            Self::VersionConflict | Self::Conflict => (409, "Conflict"),
            Self::MessageDeleted => (410, "Gone"),
            Self::BodyTooLarge => (413, "Content Too Large"),
            Self::Internal => (500, "Internal Server Error"),
            Self::Overloaded | Self::Unavailable | Self::Timeout => (503, "Service Unavailable"),
            Self::StorageFull => (507, "Insufficient Storage"),
        }
    }
}

/// The code's name in the API, such as `invalid_request`.
impl std::fmt::Display for Code {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// The number of bytes kept at each end of a truncated `detail`.
const RETAINED_DETAIL_BYTES: usize = 512;

impl Error {
    /// An error of any kind.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let mut detail = detail.into();
        // A parse error quotes its input, which can be megabytes. The end of the message says what was expected.
        if detail.len() > 3 * RETAINED_DETAIL_BYTES {
            let middle = detail.floor_char_boundary(RETAINED_DETAIL_BYTES)
                ..detail.floor_char_boundary(detail.len() - RETAINED_DETAIL_BYTES);
            detail.replace_range(middle, "…");
        }
        Self { code, detail }
    }

    /// A request that is malformed.
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    /// A request that exceeds a limit.
    pub fn limit(detail: impl Into<String>) -> Self {
        Self::new(Code::LimitExceeded, detail)
    }

    /// Prefixes the error with its `location` in a larger request, such as `line 7` or `requests[2]`.
    pub fn at(self, location: impl std::fmt::Display) -> Self {
        Self::new(self.code, format!("{location}: {}", self.detail))
    }
}

/// The body of an error response: RFC 9457 problem details.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`: `code` identifies the problem.
    #[schema(example = "about:blank")]
    pub r#type: String,
    /// The reason phrase of the HTTP status.
    #[schema(example = "Bad Request")]
    pub title: String,
    /// The HTTP status.
    #[schema(example = 400)]
    pub status: u16,
    /// The machine-readable error code.
    pub code: Code,
    /// A human-readable description of the cause and its fix.
    #[schema(example = "`limit` is 500; it must be from 1 to 100")]
    pub detail: String,
}

impl From<Error> for Problem {
    fn from(Error { code, detail }: Error) -> Self {
        let (status, title) = code.status_and_title();
        Self { r#type: "about:blank".into(), title: title.into(), status, code, detail }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::new(problem.code, problem.detail)
    }
}
