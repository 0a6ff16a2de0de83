//! Reads a request's body within limits of size, time and memory, and parses it.

use std::time::Duration;

use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use serde::de::DeserializeOwned;
use throng_model::{Code, Error, Result, from_json};
use throng_service::{MemoryLimiter, Reservation};
use tokio::time::timeout;

use super::error::ApiError;
use crate::transport::read_buffer::ReadBufferUsage;

/// An unread body within these limits is discarded, so that its connection can be reused.
const MAX_DISCARD_BYTES: u64 = 64 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_millis(100);

/// Reads a whole body, and charges it to `limiter` as it arrives: a declared length reserves nothing.
///
/// The caller must hold the reservation until the response is ready, because it also accounts for the parsed request.
pub(crate) async fn read(
    body: &mut Incoming,
    limit_bytes: usize,
    read_timeout: Duration,
    limiter: &MemoryLimiter,
    read_buffer: &ReadBufferUsage,
) -> Result<(Bytes, Reservation)> {
    let new_size_error = || {
        let detail = format!("the body has more than {} MiB; send less in each request", limit_bytes >> 20);
        Error::new(Code::BodyTooLarge, detail)
    };
    let size_hint = body.size_hint();
    if size_hint.lower() > limit_bytes as u64 {
        return Err(new_size_error());
    }
    let max_bytes = size_hint.upper().map_or(limit_bytes, |declared| declared as usize);
    let mut reservation = limiter.reserve_unchecked(0);
    let mut bytes = Vec::new();
    let collect = async {
        while let Some(frame) = body.frame().await {
            read_buffer.mark_consumed();
            let frame =
                frame.map_err(|error| Error::invalid(format!("the body is malformed or truncated: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            let length = bytes.len() + data.len();
            if length > limit_bytes {
                return Err(new_size_error());
            }
            if length > bytes.capacity() {
                let capacity = (2 * bytes.capacity()).min(max_bytes).max(length);
                reservation.resize(capacity)?;
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(data);
        }
        Ok(())
    };
    let new_timeout_error =
        |_| Error::new(Code::RequestTimeout, format!("the body did not arrive within {read_timeout:?}; send it again"));
    timeout(read_timeout, collect).await.map_err(new_timeout_error)??;
    Ok((bytes.into(), reservation))
}

/// Discards the rest of a body that no handler read, and returns whether its end was reached.
pub(crate) async fn discard(mut body: Incoming, read_buffer: &ReadBufferUsage) -> bool {
    let discard = async {
        let mut remaining_bytes = MAX_DISCARD_BYTES;
        while !body.is_end_stream() && body.size_hint().lower() < remaining_bytes {
            match body.frame().await {
                Some(Ok(frame)) => {
                    remaining_bytes =
                        remaining_bytes.saturating_sub(frame.data_ref().map_or(0, |data| data.len() as u64))
                }
                Some(Err(_)) => return false,
                None => return true,
            }
            read_buffer.mark_consumed();
        }
        body.is_end_stream()
    };
    timeout(DISCARD_TIMEOUT, discard).await.unwrap_or(false)
}

/// The body, which [`read`] has bounded already.
pub(crate) struct RawBody(pub(crate) Bytes);

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let body = request.into_body().collect().await.map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self(body.to_bytes()))
    }
}

/// The body parsed as JSON, regardless of `Content-Type`. An empty body is parsed as `{}`.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        let json = if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes[..] };
        Ok(Self(from_json(json)?))
    }
}
