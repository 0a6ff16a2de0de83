//! Converts an error of the client into an HTTP response.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use throng_client::Error;

pub(crate) type ApiResult<T> = Result<T, ApiError>;

pub(crate) struct ApiError(Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.0.code().and_then(|code| StatusCode::from_u16(code.status()).ok());
        (status.unwrap_or(StatusCode::BAD_GATEWAY), self.0.to_string()).into_response()
    }
}
