//! A user's messages, and their erasure.

use axum::{
    Json,
    http::{StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use throng_model::{Erasure, ErasureStatus, ListQuery, MessageList};
use utoipa_axum::routes;

use super::{
    paths::UserPath,
    responses::build_json_response,
    state::{AppStateExtractor, Routes},
};
use crate::http::{
    error::ApiResult,
    parameters::{Path, Query},
};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(list_user_messages), routes!(erase_user), routes!(get_erasure)]
}

/// List a user's messages
#[utoipa::path(
    get, path = "/v1/users/{user}/messages", operation_id = "list_user_messages",
    tag = "users", security(("key" = ["read"])),
    params(UserPath, ListQuery),
    responses((status = 200, description = "The user's messages in all channels.", body = MessageList))
)]
async fn list_user_messages(
    state: AppStateExtractor,
    Path(path): Path<UserPath>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Response> {
    Ok(build_json_response(state.service.list_user_messages(path.user, query).await?))
}

/// Erase a user
///
/// Deletes their messages, reactions and memberships, and the mentions of them, in a background job that resumes after
/// a restart. While it runs, their sends, reactions and joins are rejected.
#[utoipa::path(
    delete, path = "/v1/users/{user}", operation_id = "erase_user",
    tag = "users", security(("key" = ["admin"])),
    params(UserPath),
    responses((
        status = 202, description = "The job is stored.", body = Erasure,
        headers(("Location" = String, description = "The path of the job's status.")),
    ))
)]
async fn erase_user(state: AppStateExtractor, Path(path): Path<UserPath>, uri: Uri) -> ApiResult<Response> {
    state.service.erase_user(path.user).await?;
    let location = [(header::LOCATION, format!("{}/erasure", uri.path()))];
    Ok((StatusCode::ACCEPTED, location, Json(Erasure { status: ErasureStatus::Running })).into_response())
}

/// Read an erasure's status
#[utoipa::path(
    get, path = "/v1/users/{user}/erasure", operation_id = "get_erasure",
    tag = "users", security(("key" = ["admin"])),
    params(UserPath),
    responses(
        (status = 200, description = "The job's status.", body = Erasure),
        (status = 404, description = "This user's erasure was never requested."),
    )
)]
async fn get_erasure(state: AppStateExtractor, Path(path): Path<UserPath>) -> ApiResult<Json<Erasure>> {
    Ok(Json(state.service.get_erasure_status(path.user).await?))
}
