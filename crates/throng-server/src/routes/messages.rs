//! Single messages, and their pins.

use axum::{http::StatusCode, response::Response};
use throng_model::{BulkDelete, EditMessage, ListQuery, Message, MessageList, SendMessage};
use throng_service::commands;
use utoipa_axum::routes;

use super::{
    paths::{ChannelPath, MessagePath},
    responses::build_json_response,
    state::{AppStateExtractor, Routes},
};
use crate::http::{
    error::ApiResult,
    parameters::{Path, Query},
    request_body::JsonBody,
};

pub(super) fn declare_routes() -> Routes {
    vec![
        routes!(send_message),
        routes!(get_message),
        routes!(edit_message),
        routes!(delete_message),
        routes!(delete_messages),
        routes!(pin_message),
        routes!(unpin_message),
        routes!(list_pins),
    ]
}

/// Send a message
///
/// The response is sent once the message is durable. With a `nonce` the request is safe to retry.
#[utoipa::path(
    post, path = "/v1/channels/{channel}/messages", operation_id = "send_message",
    tag = "messages", security(("key" = ["write"])),
    params(ChannelPath),
    request_body(content = SendMessage, example = json!({"author_id": "ada", "content": "hi", "nonce": "6f1c2a"})),
    responses(
        (status = 201, description = "The message is stored.", body = Message),
        (status = 200, description = "The nonce was used before: this is the message that it created.", body = Message),
        (status = 409, description = "The author is being erased."),
        (status = 410, description = "The nonce was used before, and its message has been deleted."),
    )
)]
async fn send_message(
    state: AppStateExtractor,
    Path(path): Path<ChannelPath>,
    JsonBody(message): JsonBody<SendMessage>,
) -> ApiResult<(StatusCode, Response)> {
    let command = commands::SendMessage { channel_id: path.channel, message: message.into() };
    let sent = state.service.write(command).await?;
    Ok((if sent.created { StatusCode::CREATED } else { StatusCode::OK }, build_json_response(sent.message)))
}

/// Read a message
#[utoipa::path(
    get, path = "/v1/channels/{channel}/messages/{id}", operation_id = "get_message",
    tag = "messages", security(("key" = ["read"])),
    params(MessagePath),
    responses(
        (status = 200, description = "The message.", body = Message),
        (status = 404, description = "There is no such message."),
    )
)]
async fn get_message(state: AppStateExtractor, Path(path): Path<MessagePath>) -> ApiResult<Response> {
    Ok(build_json_response(state.service.get_message(path.channel, path.id).await?))
}

/// Edit a message
///
/// Each field in the request replaces the whole field of the message. An edit never restores a deleted message.
#[utoipa::path(
    patch, path = "/v1/channels/{channel}/messages/{id}", operation_id = "edit_message",
    tag = "messages", security(("key" = ["write"])),
    params(MessagePath),
    request_body(content = EditMessage, example = json!({"content": "hello", "if_version": 0})),
    responses(
        (status = 200, description = "The edited message.", body = Message),
        (status = 404, description = "There is no such message."),
        (status = 409, description = "The message is not at `if_version`."),
    )
)]
async fn edit_message(
    state: AppStateExtractor,
    Path(path): Path<MessagePath>,
    JsonBody(edit): JsonBody<EditMessage>,
) -> ApiResult<Response> {
    let command = commands::EditMessage { channel_id: path.channel, id: path.id, edit: edit.into() };
    Ok(build_json_response(state.service.write(command).await?))
}

/// Delete a message
#[utoipa::path(
    delete, path = "/v1/channels/{channel}/messages/{id}", operation_id = "delete_message",
    tag = "messages", security(("key" = ["write"])),
    params(MessagePath),
    responses((status = 204, description = "The message is deleted, or was already."))
)]
async fn delete_message(state: AppStateExtractor, Path(path): Path<MessagePath>) -> ApiResult<StatusCode> {
    let command = commands::DeleteMessages { channel_id: path.channel, ids: vec![path.id] };
    state.service.write(command).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete many messages
#[utoipa::path(
    post, path = "/v1/channels/{channel}/messages/bulk-delete", operation_id = "delete_messages",
    tag = "messages", security(("key" = ["write"])),
    params(ChannelPath),
    request_body(content = BulkDelete, example = json!({"ids": ["1589000000000000000"]})),
    responses((status = 204, description = "The messages are deleted, or were already."))
)]
async fn delete_messages(
    state: AppStateExtractor,
    Path(path): Path<ChannelPath>,
    JsonBody(BulkDelete { ids }): JsonBody<BulkDelete>,
) -> ApiResult<StatusCode> {
    let command = commands::DeleteMessages { channel_id: path.channel, ids };
    state.service.write(command).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pin a message
///
/// A channel has at most 1,000 pins. Pinning sends `message.updated`, and is not an edit.
#[utoipa::path(
    put, path = "/v1/channels/{channel}/pins/{id}", operation_id = "pin_message",
    tag = "pins", security(("key" = ["write"])),
    params(MessagePath),
    responses(
        (status = 204, description = "The message is pinned, or was already."),
        (status = 404, description = "There is no such message."),
    )
)]
async fn pin_message(state: AppStateExtractor, Path(path): Path<MessagePath>) -> ApiResult<StatusCode> {
    let command = commands::SetPinned { channel_id: path.channel, id: path.id, is_pinned: true };
    state.service.write(command).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Unpin a message
#[utoipa::path(
    delete, path = "/v1/channels/{channel}/pins/{id}", operation_id = "unpin_message",
    tag = "pins", security(("key" = ["write"])),
    params(MessagePath),
    responses((status = 204, description = "The message is not pinned."))
)]
async fn unpin_message(state: AppStateExtractor, Path(path): Path<MessagePath>) -> ApiResult<StatusCode> {
    let command = commands::SetPinned { channel_id: path.channel, id: path.id, is_pinned: false };
    state.service.write(command).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a channel's pins
#[utoipa::path(
    get, path = "/v1/channels/{channel}/pins", operation_id = "list_pins",
    tag = "pins", security(("key" = ["read"])),
    params(ChannelPath, ListQuery),
    responses((status = 200, description = "The pinned messages, newest first.", body = MessageList))
)]
async fn list_pins(
    state: AppStateExtractor,
    Path(path): Path<ChannelPath>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Response> {
    Ok(build_json_response(state.service.list_pins(path.channel, query).await?))
}
