//! The router: maps a request's method and path to its handler and access rule.
//!
//! The table is built from the handlers' OpenAPI declarations, so authorization and the published document cannot
//! disagree. A route that declares no security requirement needs an admin key.

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, header, request::Parts},
    response::Response,
    routing::MethodRouter,
};
use serde::Deserialize;
use serde_json::Value;
use throng_model::{Code, Error, Result};
use tower::ServiceExt;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::UtoipaMethodRouter;

use super::{
    auth::Scope,
    parameters::{self, PathTemplate},
};
use crate::metrics::{EndpointMetrics, Metrics};

/// Handlers that need the state `S`, and the OpenAPI document that declares them.
pub(crate) struct Declarations<S> {
    pub(crate) document: Value,
    /// Keyed by operation id.
    handlers: HashMap<String, MethodRouter<S>>,
}

impl<S> Declarations<S> {
    /// Adds the operations and schemas of `routes` to `document`.
    pub(crate) fn new(mut document: OpenApi, routes: impl IntoIterator<Item = UtoipaMethodRouter<S>>) -> Self {
        let mut handlers = HashMap::new();
        for (schemas, paths, handler) in routes {
            let items = paths.paths.values();
            for operation in
                items.flat_map(|item| [&item.get, &item.put, &item.post, &item.patch, &item.delete]).flatten()
            {
                let id = operation.operation_id.as_ref().expect("every operation declares an id");
                let previous = handlers.insert(id.clone(), handler.clone());
                assert!(previous.is_none(), "duplicate operation id `{id}`");
            }
            document.paths.merge(paths);
            document.components.get_or_insert_default().schemas.extend(schemas);
        }
        Self { document: serde_json::to_value(document).expect("an OpenAPI document is serializable"), handlers }
    }
}

/// The credential that an endpoint requires.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// None: the endpoint exposes no stored data. Declared as `security(())`.
    Public,
    /// An API key with at least this scope. Declared as `security(("key" = ["read"]))`.
    Key(Scope),
    /// The cluster secret. Declared as `security(("cluster" = []))`.
    Peer,
}

impl Access {
    pub(crate) fn from_operation(operation: &Value) -> Self {
        match operation["security"][0].as_object() {
            Some(schemes) if schemes.is_empty() => Self::Public,
            Some(schemes) if schemes.contains_key("cluster") => Self::Peer,
            _ => Self::Key(Scope::deserialize(&operation["security"][0]["key"][0]).unwrap_or(Scope::Admin)),
        }
    }
}

pub(crate) struct Endpoint {
    /// The operation id, which is also the label in metrics and logs.
    pub(crate) name: String,
    /// The path, with its parameters in braces.
    pub(crate) template: Arc<str>,
    pub(crate) access: Access,
    pub(crate) is_page: bool,
    pub(crate) is_event_stream: bool,
    /// Whether its response is streamed for as long as the client reads.
    pub(crate) is_long_lived: bool,
    pub(crate) metrics: EndpointMetrics,
    route_match: RouteMatch,
}

enum RouteMatch {
    Handler { method: Method, handler: Box<MethodRouter>, accepts_query: bool, accepts_body: bool },
    WrongMethod { allow: String },
    NoRoute,
}

/// The endpoints of one path, and the endpoint that rejects its other methods.
struct Route {
    endpoints: Vec<Endpoint>,
    wrong_method: Endpoint,
}

pub(crate) struct RouteTable {
    routes: matchit::Router<Route>,
    no_route: Endpoint,
}

impl RouteTable {
    pub(crate) fn new<S: Clone + Send + Sync + 'static>(
        declarations: Declarations<S>,
        state: &S,
        metrics: &Metrics,
    ) -> Self {
        let Declarations { document, handlers: mut handlers_by_id } = declarations;
        let new_endpoint = |name: &str, template: &str, access, route_match| Endpoint {
            name: name.into(),
            template: template.into(),
            access,
            is_page: name == "get_page",
            is_event_stream: name == "stream_events",
            is_long_lived: matches!(name, "stream_events" | "export_history"),
            metrics: metrics.register_endpoint(name),
            route_match,
        };
        let mut routes = matchit::Router::new();
        for (template, item) in document["paths"].as_object().into_iter().flatten() {
            let mut endpoints = Vec::new();
            let mut allowed_methods = Vec::new();
            for (method, declaration) in item.as_object().into_iter().flatten() {
                let method: Method = method.to_uppercase().parse().expect("a path declares only methods");
                let accepts_query =
                    declaration["parameters"].as_array().into_iter().flatten().any(|p| p["in"] == "query");
                let name = declaration["operationId"].as_str().expect("every operation declares an id");
                allowed_methods.push(if method == Method::GET { "GET, HEAD".into() } else { method.to_string() });
                let access = Access::from_operation(declaration);
                let accepts_body = access == Access::Peer || declaration.get("requestBody").is_some();
                let handler = handlers_by_id.remove(name).expect("every declared operation has a handler");
                let handler = Box::new(handler.with_state(state.clone()));
                endpoints.push(new_endpoint(
                    name,
                    template,
                    access,
                    RouteMatch::Handler { method, handler, accepts_query, accepts_body },
                ));
            }
            let route_match = RouteMatch::WrongMethod { allow: allowed_methods.join(", ") };
            let wrong_method = new_endpoint("unknown", template, Access::Public, route_match);
            routes.insert(template, Route { endpoints, wrong_method }).expect("route templates do not conflict");
        }
        assert!(handlers_by_id.is_empty(), "operations with a duplicate method and path: {:?}", handlers_by_id.keys());
        Self { routes, no_route: new_endpoint("unknown", "", Access::Public, RouteMatch::NoRoute) }
    }

    /// If no handler matches, returns an endpoint whose [`Endpoint::validate_request`] fails.
    pub(crate) fn find_endpoint(&self, request_method: &Method, path: &str) -> &Endpoint {
        let Ok(matchit::Match { value: route, .. }) = self.routes.at(path) else { return &self.no_route };
        let request_method = if request_method == Method::HEAD { &Method::GET } else { request_method };
        let endpoint = route.endpoints.iter().find(|endpoint| match &endpoint.route_match {
            RouteMatch::Handler { method, .. } => method == request_method,
            RouteMatch::WrongMethod { .. } | RouteMatch::NoRoute => false,
        });
        endpoint.unwrap_or(&route.wrong_method)
    }
}

impl Endpoint {
    /// Rejects a request that has no handler, or that has a query although its handler accepts none.
    pub(crate) fn validate_request(&self, head: &Parts) -> Result<()> {
        #[derive(Deserialize)]
        struct NoParameters {}

        match &self.route_match {
            RouteMatch::Handler { accepts_query: true, .. } => Ok(()),
            RouteMatch::Handler { .. } => parameters::parse_query(head.uri.query()).map(|NoParameters {}| ()),
            RouteMatch::WrongMethod { allow } => Err(Error::new(
                Code::MethodNotAllowed,
                format!("{} does not take the method {:.32}; use one of {allow}", self.template, head.method.as_str()),
            )),
            RouteMatch::NoRoute => Err(Error::new(
                Code::NotFound,
                format!(
                    "no route has the path {:.200}; /openapi.json lists them, and a / in an id is %2F",
                    head.uri.path()
                ),
            )),
        }
    }

    /// Runs the handler on a `request` that has passed [`Self::validate_request`]. A `HEAD` response has no body.
    pub(crate) async fn call_handler(&self, mut request: Request) -> Response {
        let RouteMatch::Handler { handler, .. } = &self.route_match else {
            unreachable!("a request without a handler is rejected")
        };
        request.extensions_mut().insert(PathTemplate(Arc::clone(&self.template)));
        let Ok(response) = MethodRouter::clone(handler).oneshot(request).await;
        response
    }

    /// Whether its handler reads a body. Any other request's body is never buffered.
    pub(crate) fn accepts_body(&self) -> bool {
        matches!(self.route_match, RouteMatch::Handler { accepts_body: true, .. })
    }

    /// Adds the `Allow` header that a 405 requires.
    pub(crate) fn add_allow_header(&self, error: &Error, headers: &mut HeaderMap) {
        if let (RouteMatch::WrongMethod { allow }, Code::MethodNotAllowed) = (&self.route_match, error.code) {
            headers.insert(header::ALLOW, HeaderValue::from_str(allow).expect("method names are ASCII"));
        }
    }
}
