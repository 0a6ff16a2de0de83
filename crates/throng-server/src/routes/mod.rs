//! The handlers. Each translates a request into one service call, and has its own OpenAPI declaration.

mod channels;
mod console;
mod events;
mod import_export;
mod messages;
pub(crate) mod pages;
mod paths;
mod reactions;
mod read_states;
mod responses;
mod state;
mod status;
mod store_migration;
mod users;

use std::sync::Arc;

use throng_service::Service;
use utoipa::OpenApi;

use self::state::AppState;
use crate::{
    http::route_table::{Declarations, RouteTable},
    metrics::Metrics,
    openapi::{self, ApiDoc},
};

pub(crate) fn build_route_table(service: &Service, metrics: &Arc<Metrics>) -> RouteTable {
    let routes = [
        messages::declare_routes(),
        pages::declare_routes(),
        reactions::declare_routes(),
        channels::declare_routes(),
        read_states::declare_routes(),
        events::declare_routes(),
        import_export::declare_routes(),
        users::declare_routes(),
        store_migration::declare_routes(),
        status::declare_routes(),
        console::declare_routes(),
    ];
    let declarations = Declarations::new(ApiDoc::openapi(), routes.into_iter().flatten());
    let openapi = openapi::encode_document(declarations.document.clone());
    let state = Arc::new(AppState { service: service.clone(), metrics: Arc::clone(metrics), openapi });
    RouteTable::new(declarations, &state, metrics)
}
