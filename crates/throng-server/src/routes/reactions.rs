//! Reactions.

use axum::{http::StatusCode, response::Response};
use throng_model::{ListQuery, ReactorList};
use throng_service::commands;
use utoipa_axum::routes;

use super::{
    paths::{EmojiPath, ReactionPath},
    responses::encode_read_result,
    state::{AppStateExtractor, Routes},
};
use crate::http::{
    error::ApiResult,
    parameters::{Path, Query},
};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(add_reaction), routes!(remove_reaction), routes!(list_reactors)]
}

/// Add a reaction
///
/// A user reacts once with each emoji, and a message has at most 100 different emoji.
#[utoipa::path(
    put, path = "/v1/channels/{channel}/messages/{id}/reactions/{emoji}/{user}", operation_id = "add_reaction",
    tag = "reactions", security(("key" = ["write"])),
    params(ReactionPath),
    responses(
        (status = 204, description = "The reaction is added, or already existed."),
        (status = 404, description = "There is no such message."),
        (status = 409, description = "The user is being erased."),
    )
)]
async fn add_reaction(state: AppStateExtractor, Path(path): Path<ReactionPath>) -> ApiResult<StatusCode> {
    let command = commands::SetReaction {
        channel_id: path.channel,
        message_id: path.id,
        emoji: path.emoji,
        user_id: path.user,
        is_present: true,
    };
    state.service.write(command).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a reaction
#[utoipa::path(
    delete, path = "/v1/channels/{channel}/messages/{id}/reactions/{emoji}/{user}", operation_id = "remove_reaction",
    tag = "reactions", security(("key" = ["write"])),
    params(ReactionPath),
    responses((status = 204, description = "The reaction is removed, or did not exist."))
)]
async fn remove_reaction(state: AppStateExtractor, Path(path): Path<ReactionPath>) -> ApiResult<StatusCode> {
    let command = commands::SetReaction {
        channel_id: path.channel,
        message_id: path.id,
        emoji: path.emoji,
        user_id: path.user,
        is_present: false,
    };
    state.service.write(command).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List who reacted
#[utoipa::path(
    get, path = "/v1/channels/{channel}/messages/{id}/reactions/{emoji}", operation_id = "list_reactors",
    tag = "reactions", security(("key" = ["read"])),
    params(EmojiPath, ListQuery),
    responses((status = 200, description = "The users who reacted with this emoji.", body = ReactorList))
)]
async fn list_reactors(
    state: AppStateExtractor,
    Path(path): Path<EmojiPath>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Response> {
    encode_read_result(&state, &state.service.list_reactors(path.channel, path.id, path.emoji, query).await?)
}
