//! JSON responses that are charged to the memory budget until they are sent.

use axum::{
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use throng_service::EncodedJson;

use super::state::AppState;
use crate::http::error::ApiResult;

pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Encodes the result of a read, and charges it to the memory budget until it is sent.
pub(super) fn encode_read_result(state: &AppState, value: &impl Serialize) -> ApiResult<Response> {
    Ok(build_json_response(EncodedJson::encode(value).reserve(&state.service.memory().responses)?))
}

/// Encodes and charges the result of a committed write, which cannot be rejected. It is no larger than its request.
pub(super) fn encode_write_result(state: &AppState, value: &impl Serialize) -> Response {
    let EncodedJson(json) = EncodedJson::encode(value);
    build_json_response(EncodedJson(state.service.memory().responses.reserve_unchecked(json.len()).attach(json)))
}

/// Wraps JSON that is already charged to the memory budget.
pub(super) fn build_json_response(EncodedJson(json): EncodedJson) -> Response {
    ([(header::CONTENT_TYPE, JSON)], json).into_response()
}
