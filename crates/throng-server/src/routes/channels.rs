//! Channels and their members.

use axum::{http::StatusCode, response::Response};
use throng_model::{AddMembers, Channel, ChannelList, HotChannels, ListQuery, MemberList, UpdateChannel};
use throng_service::commands;
use utoipa_axum::routes;

use super::{
    paths::{ChannelPath, MemberPath},
    responses::{build_json_response, encode_read_result, encode_write_result},
    state::{AppStateExtractor, Routes},
};
use crate::http::{
    error::ApiResult,
    parameters::{Path, Query},
    request_body::JsonBody,
};

pub(super) fn declare_routes() -> Routes {
    vec![
        routes!(list_channels),
        routes!(list_hot_channels),
        routes!(get_channel),
        routes!(update_channel),
        routes!(delete_channel),
        routes!(add_members),
        routes!(list_members),
        routes!(remove_member),
    ]
}

/// List channels
#[utoipa::path(
    get, path = "/v1/channels", operation_id = "list_channels",
    tag = "channels", security(("key" = ["read"])),
    params(ListQuery),
    responses((status = 200, description = "The channels that have been used.", body = ChannelList))
)]
async fn list_channels(state: AppStateExtractor, Query(query): Query<ListQuery>) -> ApiResult<Response> {
    Ok(build_json_response(state.service.list_channels(query).await?))
}

/// List the busiest channels
#[utoipa::path(
    get, path = "/v1/hot-channels", operation_id = "list_hot_channels",
    tag = "channels", security(("key" = ["read"])),
    responses((status = 200, description = "The busiest channels of the cluster, now.", body = HotChannels))
)]
async fn list_hot_channels(state: AppStateExtractor) -> ApiResult<Response> {
    encode_read_result(&state, &state.service.list_hot_channels().await?)
}

/// Read a channel
#[utoipa::path(
    get, path = "/v1/channels/{channel}", operation_id = "get_channel",
    tag = "channels", security(("key" = ["read"])),
    params(ChannelPath),
    responses((status = 200, description = "The channel. One that was never used is empty.", body = Channel))
)]
async fn get_channel(state: AppStateExtractor, Path(path): Path<ChannelPath>) -> ApiResult<Response> {
    encode_read_result(&state, &state.service.get_channel(path.channel).await?)
}

/// Set a channel's metadata
#[utoipa::path(
    patch, path = "/v1/channels/{channel}", operation_id = "update_channel",
    tag = "channels", security(("key" = ["write"])),
    params(ChannelPath),
    request_body(content = UpdateChannel, example = json!({"metadata": {"name": "General"}})),
    responses((status = 200, description = "The updated channel.", body = Channel))
)]
async fn update_channel(
    state: AppStateExtractor,
    Path(path): Path<ChannelPath>,
    JsonBody(update): JsonBody<UpdateChannel>,
) -> ApiResult<Response> {
    let is_write = update.metadata.is_some();
    let command = commands::UpdateChannel { channel_id: path.channel, metadata: update.metadata };
    let channel = state.service.write(command).await?;
    if is_write { Ok(encode_write_result(&state, &channel)) } else { encode_read_result(&state, &channel) }
}

/// Delete a channel
#[utoipa::path(
    delete, path = "/v1/channels/{channel}", operation_id = "delete_channel",
    tag = "channels", security(("key" = ["write"])),
    params(ChannelPath),
    responses((status = 204, description = "Its history and members are deleted, and its id can be reused."))
)]
async fn delete_channel(state: AppStateExtractor, Path(path): Path<ChannelPath>) -> ApiResult<StatusCode> {
    state.service.delete_channel(path.channel).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Add members
///
/// Each member has a read state in the channel. Sending a message neither requires nor creates a membership.
#[utoipa::path(
    post, path = "/v1/channels/{channel}/members", operation_id = "add_members",
    tag = "channels", security(("key" = ["write"])),
    params(ChannelPath),
    request_body(content = AddMembers, example = json!({"user_ids": ["ada", "bob"]})),
    responses(
        (status = 204, description = "The users are members."),
        (status = 409, description = "One of the users is being erased. The others may have been added."),
    )
)]
async fn add_members(
    state: AppStateExtractor,
    Path(path): Path<ChannelPath>,
    JsonBody(members): JsonBody<AddMembers>,
) -> ApiResult<StatusCode> {
    state.service.add_members(path.channel, members).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List members
#[utoipa::path(
    get, path = "/v1/channels/{channel}/members", operation_id = "list_members",
    tag = "channels", security(("key" = ["read"])),
    params(ChannelPath, ListQuery),
    responses((status = 200, description = "The members, and how far each has read.", body = MemberList))
)]
async fn list_members(
    state: AppStateExtractor,
    Path(path): Path<ChannelPath>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Response> {
    encode_read_result(&state, &state.service.list_members(path.channel, query).await?)
}

/// Remove a member
#[utoipa::path(
    delete, path = "/v1/channels/{channel}/members/{user}", operation_id = "remove_member",
    tag = "channels", security(("key" = ["write"])),
    params(MemberPath),
    responses((status = 204, description = "The user is not a member, and their read state is deleted."))
)]
async fn remove_member(state: AppStateExtractor, Path(path): Path<MemberPath>) -> ApiResult<StatusCode> {
    state.service.remove_member(path.channel, path.user).await?;
    Ok(StatusCode::NO_CONTENT)
}
