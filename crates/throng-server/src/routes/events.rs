//! The stream of server-sent events.

use std::convert::Infallible;

use axum::{
    body::Body,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use throng_model::EventFilter;
use utoipa_axum::routes;

use super::state::{AppStateExtractor, Routes};
use crate::http::{error::ApiResult, parameters::Query};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(stream_events)]
}

/// Follow changes
///
/// Server-sent events from the whole cluster, each once its write is durable. The stream is live once its headers
/// arrive. If it cannot resume, or its client falls behind, it sends `reset`: reload the data that you display.
///
/// | event | data |
/// |---|---|
/// | `message.created`, `message.updated` | `Message` |
/// | `message.deleted` | `MessagesDeleted` |
/// | `reaction.added`, `reaction.removed` | `ReactionChange` |
/// | `member.joined`, `member.left`, `read_state.updated` | `MembershipChange` |
/// | `channel.updated`, `channel.deleted` | `Channel` |
/// | `reset` | `channel_id`, if it is about one channel |
#[utoipa::path(
    get, path = "/v1/events", operation_id = "stream_events",
    tag = "events", security(("key" = ["read"])),
    params(
        EventFilter,
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "The last `id` that you received."),
    ),
    responses((
        status = 200, description = "The stream. It ends when its node stops, or its key is removed.",
        content_type = "text/event-stream", body = String,
        example = "event: message.deleted\ndata: {\"channel_id\":\"general\",\"ids\":[\"1589000000000000000\"]}\n\n",
    ))
)]
async fn stream_events(
    state: AppStateExtractor,
    Query(filter): Query<EventFilter>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    // A non-ASCII id is passed on as an invalid id, so that the stream starts with `reset`.
    let last_id = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| id.to_str().unwrap_or("?"));
    let frames = state.service.subscribe(filter, last_id).await?;
    // `x-accel-buffering` stops nginx from buffering events.
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(frames.map(Ok::<_, Infallible>))).into_response())
}
