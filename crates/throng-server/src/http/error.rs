//! Error responses, in `application/problem+json`.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use throng_model::{Error, Problem};

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

pub(crate) type ApiResult<T> = Result<T, ApiError>;

/// The error type of handlers. Its response carries the [`Error`] as an extension, for the log and the metrics.
pub(crate) struct ApiError(Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.status()).expect("every code maps to a valid HTTP status");
        let json = serde_json::to_vec(&Problem::from(self.0.clone())).expect("a problem is serializable");
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], json).into_response();
        let extra_header = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        };
        response.headers_mut().extend(extra_header);
        response.extensions_mut().insert(self.0);
        response
    }
}
