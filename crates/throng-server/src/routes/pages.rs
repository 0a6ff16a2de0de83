//! Pages of history.

use std::convert::Infallible;

use axum::{
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use throng_model::{Page, PageQuery, PageRequests, Pages};
use throng_service::Service;
use utoipa_axum::routes;

use super::{
    paths::ChannelPath,
    responses::JSON,
    state::{AppStateExtractor, Routes},
};
use crate::http::{
    error::ApiResult,
    page_encoding,
    parameters::{Path, Query},
    request_body::JsonBody,
};

pub(super) fn declare_routes() -> Routes {
    vec![routes!(get_page), routes!(get_pages)]
}

/// Read a page of history
///
/// A page is newest first, and has every write acknowledged before the request began, unless `max_stale` is given.
#[utoipa::path(
    get, path = "/v1/channels/{channel}/messages", operation_id = "get_page",
    tag = "messages", security(("key" = ["read"])),
    params(
        ChannelPath,
        PageQuery,
        ("If-None-Match" = Option<String>, Header, nullable = false, description = "The `ETag` of your cached copy."),
    ),
    responses(
        (status = 200, description = "The page.", body = Page, headers(
            ("ETag" = String, description = "Changes when the page does."),
            ("Age" = u64, description = "With `max_stale`, how many seconds old the page is."),
        )),
        (status = 304, description = "The page matches `If-None-Match`."),
    )
)]
async fn get_page(
    state: AppStateExtractor,
    Path(path): Path<ChannelPath>,
    Query(query): Query<PageQuery>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    read_page(&state.service, path, query, headers).await
}

/// Read many pages
///
/// Each page succeeds or fails independently. Pages beyond a total of 16 MiB are errors.
#[utoipa::path(
    post, path = "/v1/pages", operation_id = "get_pages",
    tag = "messages", security(("key" = ["read"])),
    request_body(content = PageRequests, example = json!({"requests": [{"channel_id": "general", "limit": 1}]})),
    responses((status = 200, description = "A page or an error for each request, in order.", body = Pages))
)]
async fn get_pages(state: AppStateExtractor, JsonBody(requests): JsonBody<PageRequests>) -> ApiResult<Response> {
    let chunks = state.service.get_pages(requests)?.map(Ok::<_, Infallible>);
    Ok(([(header::CONTENT_TYPE, JSON)], Body::from_stream(chunks)).into_response())
}

/// The implementation of `get_page`, which the dispatcher also calls directly.
pub(crate) async fn read_page(
    service: &Service,
    path: ChannelPath,
    query: PageQuery,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let page = service.get_page(path.channel, query).await?;
    Ok(page_encoding::build_response(&page.body, page.age, headers, &service.memory().responses))
}
