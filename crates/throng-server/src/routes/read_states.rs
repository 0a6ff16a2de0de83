//! Read states: the read position of each user in each channel.

use axum::{http::StatusCode, response::Response};
use throng_model::{Ack, Acks, MarkUnread, ReadStateList, ReadStateQuery};
use utoipa_axum::routes;

use super::{
    paths::{ReadStatePath, UserPath},
    responses::build_json_response,
    state::{AppStateExtractor, Routes},
};
use crate::http::{
    error::ApiResult,
    parameters::{Path, Query},
    request_body::JsonBody,
};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(ack_channel), routes!(ack_channels), routes!(mark_unread), routes!(list_read_states)]
}

/// Mark a channel read
///
/// An ack only moves forward, and never so far that a later send counts as read. `{}`, or no body, means the newest.
#[utoipa::path(
    post, path = "/v1/users/{user}/channels/{channel}/ack", operation_id = "ack",
    tag = "read states", security(("key" = ["write"])),
    params(ReadStatePath),
    request_body(content = Ack, example = json!({"message_id": "1589000000000000000"})),
    responses(
        (status = 204, description = "The user has read at least this far."),
        (status = 404, description = "The user is not a member of the channel."),
    )
)]
async fn ack_channel(
    state: AppStateExtractor,
    Path(path): Path<ReadStatePath>,
    JsonBody(ack): JsonBody<Ack>,
) -> ApiResult<StatusCode> {
    state.service.ack(path.user, path.channel, ack).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Mark many channels read
#[utoipa::path(
    post, path = "/v1/acks", operation_id = "ack_many",
    tag = "read states", security(("key" = ["write"])),
    request_body(content = Acks, example = json!({"acks": [{"user_id": "ada", "channel_id": "general"}]})),
    responses((status = 204, description = "The members' acks are stored, and those of non-members are ignored."))
)]
async fn ack_channels(state: AppStateExtractor, JsonBody(acks): JsonBody<Acks>) -> ApiResult<StatusCode> {
    state.service.ack_batch(acks).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Mark a message unread
#[utoipa::path(
    post, path = "/v1/users/{user}/channels/{channel}/mark-unread", operation_id = "mark_unread",
    tag = "read states", security(("key" = ["write"])),
    params(ReadStatePath),
    request_body(content = MarkUnread, example = json!({"message_id": "1589000000000000000"})),
    responses(
        (status = 204, description = "That message is the first unread one."),
        (status = 404, description = "The user is not a member of the channel."),
    )
)]
async fn mark_unread(
    state: AppStateExtractor,
    Path(path): Path<ReadStatePath>,
    JsonBody(mark): JsonBody<MarkUnread>,
) -> ApiResult<StatusCode> {
    state.service.mark_unread(path.user, path.channel, mark).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a user's read states
///
/// With `order=activity` and `with_last_message=true`, this is an inbox.
#[utoipa::path(
    get, path = "/v1/users/{user}/read-states", operation_id = "list_read_states",
    tag = "read states", security(("key" = ["read"])),
    params(UserPath, ReadStateQuery),
    responses((status = 200, description = "The user's channels, each with its badges.", body = ReadStateList))
)]
async fn list_read_states(
    state: AppStateExtractor,
    Path(path): Path<UserPath>,
    Query(query): Query<ReadStateQuery>,
) -> ApiResult<Response> {
    Ok(build_json_response(state.service.list_read_states(path.user, query).await?))
}
