//! Moving the running server to another database.

use axum::{Json, http::StatusCode};
use throng_model::{MoveStatus, StartMove};
use utoipa_axum::routes;

use super::state::{AppStateExtractor, Routes};
use crate::http::{error::ApiResult, request_body::JsonBody};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(start_move), routes!(get_move), routes!(abort_move)]
}

/// Move to another database
///
/// The server copies its data to the keyspace and switches to it, while it keeps serving. The request is idempotent.
#[utoipa::path(
    post, path = "/v1/move", operation_id = "start_move",
    tag = "operations", security(("key" = ["admin"])),
    request_body(content = StartMove, example = json!({"to": "cql://db1,db2/chat"})),
    responses(
        (status = 202, description = "The move is in progress, or done.", body = MoveStatus),
        (status = 409, description = "The target cannot be used, or a move to another is in progress."),
    )
)]
async fn start_move(
    state: AppStateExtractor,
    JsonBody(start): JsonBody<StartMove>,
) -> ApiResult<(StatusCode, Json<MoveStatus>)> {
    Ok((StatusCode::ACCEPTED, Json(state.service.start_move(start).await?)))
}

/// Read a move's status
#[utoipa::path(
    get, path = "/v1/move", operation_id = "get_move",
    tag = "operations", security(("key" = ["read"])),
    responses(
        (status = 200, description = "The move that is in progress, or that led to this store.", body = MoveStatus),
        (status = 404, description = "There is no such move."),
    )
)]
async fn get_move(state: AppStateExtractor) -> ApiResult<Json<MoveStatus>> {
    Ok(Json(state.service.get_move_status().await?))
}

/// Abort a move
#[utoipa::path(
    delete, path = "/v1/move", operation_id = "abort_move",
    tag = "operations", security(("key" = ["admin"])),
    responses(
        (status = 204, description = "The server stays on its store, with nothing lost."),
        (status = 404, description = "No move is in progress."),
        (status = 409, description = "The server has switched already."),
    )
)]
async fn abort_move(state: AppStateExtractor) -> ApiResult<StatusCode> {
    state.service.abort_move().await?;
    Ok(StatusCode::NO_CONTENT)
}
