//! Import and export of history, in NDJSON.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use serde::Deserialize;
use throng_model::{ChannelId, Imported, Record};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    responses::encode_write_result,
    state::{AppStateExtractor, Routes},
};
use crate::http::{error::ApiResult, parameters::Query, request_body::RawBody};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(import_history), routes!(export_history)]
}

/// Import history
///
/// The body has one record on each line. An import adds what is missing and replaces nothing, so it is safe to retry.
#[utoipa::path(
    post, path = "/v1/import", operation_id = "import_history",
    tag = "history", security(("key" = ["admin"])),
    request_body(content = Record, content_type = "application/x-ndjson", example = json!({
        "type": "message", "channel_id": "general", "author_id": "ada", "content": "hi",
        "created_at": "2012-03-01T10:00:00Z", "external_id": "row-17",
    })),
    responses(
        (status = 200, description = "Every line is stored, was already, or is reported as skipped.", body = Imported),
        (status = 400, description = "A line is invalid. The detail has its number, and nothing is stored."),
        (status = 409, description = "The erasure of a member began during the request. Repeat the request."),
    )
)]
async fn import_history(state: AppStateExtractor, RawBody(lines): RawBody) -> ApiResult<Response> {
    Ok(encode_write_result(&state, &state.service.import(&lines).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExportQuery {
    /// Only these channels. Repeat the parameter for each.
    #[serde(default)]
    channel_id: Vec<ChannelId>,
}

/// Export history
///
/// One record on each line, from an `export` record to an `end` record. If the export fails, the response is aborted.
#[utoipa::path(
    get, path = "/v1/export", operation_id = "export_history",
    tag = "history", security(("key" = ["admin"])),
    params(ExportQuery),
    responses(
        (status = 200, description = "The records.", content_type = "application/x-ndjson", body = Record),
        (status = 404, description = "A channel in `channel_id` is not in use."),
    )
)]
async fn export_history(state: AppStateExtractor, Query(query): Query<ExportQuery>) -> ApiResult<Response> {
    state.service.check_ready()?;
    let lines =
        state.service.export(query.channel_id).await?.inspect_err(|error| tracing::warn!(%error, "export failed"));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}
