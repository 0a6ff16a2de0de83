//! The state that handlers share.

use std::sync::Arc;

use axum::extract::State;
use bytes::Bytes;
use throng_service::Service;
use utoipa_axum::router::UtoipaMethodRouter;

use crate::metrics::Metrics;

pub(crate) struct AppState {
    pub(crate) service: Service,
    pub(crate) metrics: Arc<Metrics>,
    /// The body of `/openapi.json`.
    pub(crate) openapi: Bytes,
}

/// Handlers, each with its OpenAPI declaration.
pub(super) type Routes = Vec<UtoipaMethodRouter<Arc<AppState>>>;
pub(super) type AppStateExtractor = State<Arc<AppState>>;
