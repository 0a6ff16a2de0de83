//! Health checks, metrics, the OpenAPI document, node status and the RPC endpoint.

use axum::{
    Json,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use serde::Serialize;
use throng_service::NodeStatus;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{
    responses::JSON,
    state::{AppStateExtractor, Routes},
};
use crate::{
    http::{auth, error::ApiResult, request_body::RawBody},
    openapi::INTERNAL_TAG,
    transport::peer_client,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn declare_routes() -> Routes {
    vec![
        routes!(check_health),
        routes!(check_readiness),
        routes!(get_metrics),
        routes!(get_openapi),
        routes!(list_nodes),
        routes!(handle_peer_rpc),
    ]
}

/// Check that the process is alive
#[utoipa::path(
    get, path = "/healthz", operation_id = "check_health",
    tag = "operations", security(()),
    responses(
        (status = 200, description = "The server is up.", content_type = "text/plain", body = String, example = "ok"),
    )
)]
async fn check_health() -> &'static str {
    "ok\n"
}

/// Check that the node accepts requests
#[utoipa::path(
    get, path = "/readyz", operation_id = "check_readiness",
    tag = "operations", security(()),
    responses(
        (status = 200, description = "The node is ready.", content_type = "text/plain", body = String, example = "ok"),
        (status = 503, description = "The node is starting or stopping, or cannot reach its store."),
    )
)]
async fn check_readiness(state: AppStateExtractor) -> ApiResult<&'static str> {
    state.service.check_ready()?;
    Ok("ok\n")
}

/// Read this node's metrics
#[utoipa::path(
    get, path = "/metrics", operation_id = "get_metrics",
    tag = "operations", security(("key" = ["read"])),
    responses(
        (status = 200, description = "For Prometheus.", content_type = "application/openmetrics-text", body = String),
    )
)]
async fn get_metrics(state: AppStateExtractor) -> ApiResult<Response> {
    let text = state.metrics.render();
    // The peers' limiter, so that an overload by callers does not hide the metrics that show it.
    let reservation = state.service.memory().peers.reserve(text.len())?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], reservation.attach(text)).into_response())
}

/// Read this document
#[utoipa::path(
    get, path = "/openapi.json", operation_id = "get_openapi",
    tag = "operations", security(()),
    responses((status = 200, description = "The API, in OpenAPI 3.1.", body = Object))
)]
async fn get_openapi(state: AppStateExtractor) -> Response {
    ([(header::CONTENT_TYPE, JSON)], state.openapi.clone()).into_response()
}

/// The nodes of the cluster.
#[derive(Serialize, ToSchema)]
struct NodeList {
    /// One item for each node. A server on a data directory is the only one.
    nodes: Vec<NodeStatus>,
}

/// List the nodes
#[utoipa::path(
    get, path = "/v1/nodes", operation_id = "list_nodes",
    tag = "operations", security(("key" = ["read"])),
    responses((status = 200, description = "Each node, with its slots, memory and counters.", body = NodeList))
)]
async fn list_nodes(state: AppStateExtractor) -> Json<NodeList> {
    Json(NodeList { nodes: state.service.list_nodes().await })
}

#[utoipa::path(
    post, path = peer_client::PATH, operation_id = "answer_peer", tag = INTERNAL_TAG, security(("cluster" = []))
)]
async fn handle_peer_rpc(state: AppStateExtractor, headers: HeaderMap, RawBody(frame): RawBody) -> ApiResult<Bytes> {
    Ok(state.service.handle_rpc(auth::get_bearer_token(&headers).unwrap_or_default(), frame).await?)
}
