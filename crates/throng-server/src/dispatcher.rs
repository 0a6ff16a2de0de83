//! The request pipeline: routing, authorization, body limits, the handler, metrics and the log.
//!
//! It is one function instead of a middleware stack, because each layer would add an allocation to every page read.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    http::{HeaderValue, Method, Request, Version, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::body::{Body as _, Incoming};
use throng_model::{Code, Error, Result, limits};
use throng_service::Service;

use crate::{
    http::{
        auth::{self, ApiKeyStore},
        error::ApiError,
        origin_check, parameters, request_body,
        request_log::RequestLog,
        response_body::{ResponseBody, StreamReservation},
        route_table::{Access, Endpoint, RouteTable},
    },
    metrics::Metrics,
    request_id::RequestId,
    routes,
    transport::{
        connection::{Connection, RequestHandler},
        peer_client,
    },
};

/// The memory of an admitted HTTP/2 stream besides its head: its task, and a response too small for a reservation.
const STREAM_BYTES: usize = 4 << 10;
/// The read and write buffers of a connection.
const CONNECTION_BYTES: usize = 16 << 10;
/// The memory of a queued rejection, or of the response of a public route, on an HTTP/2 connection.
const SMALL_RESPONSE_BYTES: usize = 1 << 10;

pub(crate) struct RequestDispatcher {
    pub(crate) service: Service,
    pub(crate) metrics: Arc<Metrics>,
    route_table: RouteTable,
    keys: Option<Arc<ApiKeyStore>>,
    log: RequestLog,
    body_timeout: Duration,
    draining: AtomicBool,
}

impl RequestDispatcher {
    pub(crate) fn new(service: Service, keys: Option<Arc<ApiKeyStore>>, body_timeout: Duration) -> Self {
        let metrics = Arc::new(Metrics::new(&service));
        let route_table = routes::build_route_table(&service, &metrics);
        Self { service, metrics, route_table, keys, log: RequestLog::new(), body_timeout, draining: false.into() }
    }

    /// Adds `Connection: close` to every later HTTP/1 response, so that busy clients disconnect between requests.
    pub(crate) fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    /// Authenticates a request and reserves the memory of its head. Returns its HTTP/2 stream's reservation.
    fn admit_request(
        &self,
        connection: &Connection<Self>,
        endpoint: &Endpoint,
        head: &Parts,
    ) -> Result<Option<Arc<StreamReservation>>> {
        self.authorize(endpoint.access, head)?;
        let Access::Key(_) = endpoint.access else { return Ok(None) };
        if connection.is_excess {
            return Err(Error::new(Code::Overloaded, "this node has reached --max-connections; try again soon"));
        }
        connection.reservation.get_or_init(|| self.service.memory().connections.reserve(CONNECTION_BYTES).ok());
        let limiter = &self.service.memory().requests;
        if head.version < Version::HTTP_2 {
            return connection.read_buffer.transfer_to(limiter).map(|()| None);
        }
        let header_bytes: usize = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let head_bytes = header_bytes + head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        StreamReservation::new(limiter, &connection.admitted_stream_bytes, STREAM_BYTES + head_bytes).map(Some)
    }

    /// For a response that can last indefinitely, returns a future that resolves when the request's key is revoked.
    fn watch_key_revocation(&self, endpoint: &Endpoint, head: &Parts) -> Option<BoxFuture<'static, ()>> {
        let keys = self.keys.as_ref().filter(|_| endpoint.is_long_lived)?;
        let Access::Key(scope) = endpoint.access else { return None };
        let token = auth::get_bearer_token(&head.headers).filter(|&key| keys.check(Some(key), scope).is_ok())?;
        Some(Arc::clone(keys).wait_for_revocation(token.into(), scope).boxed())
    }

    async fn dispatch(
        &self,
        connection: &Connection<Self>,
        endpoint: &Endpoint,
        head: &mut Parts,
        body: &mut Incoming,
    ) -> Result<Response, ApiError> {
        endpoint.validate_request(head)?;
        // `call_handler` allocates several times per request, so page reads, the hot path, call their handler directly.
        if endpoint.is_page && head.method == Method::GET {
            let path = parameters::parse_path(&endpoint.template, head.uri.path())?;
            let query = parameters::parse_query(head.uri.query())?;
            return routes::pages::read_page(&self.service, path, query, std::mem::take(&mut head.headers)).await;
        }
        // Boxed, so that the future of a connection that only reads pages stays small.
        Box::pin(self.read_body_and_call_handler(connection, endpoint, head, body)).await
    }

    async fn read_body_and_call_handler(
        &self,
        connection: &Connection<Self>,
        endpoint: &Endpoint,
        head: &mut Parts,
        body: &mut Incoming,
    ) -> Result<Response, ApiError> {
        let mut request = Request::new(Body::empty());
        let _reservation = if endpoint.accepts_body() {
            let memory = self.service.memory();
            let (limit, limiter) = match endpoint.access {
                Access::Peer => (peer_client::MAX_FRAME_BYTES, &memory.peers),
                _ => (limits::BODY_BYTES, &memory.requests),
            };
            let (bytes, reservation) =
                request_body::read(body, limit, self.body_timeout, limiter, &connection.read_buffer).await?;
            if endpoint.access == Access::Peer {
                // The service releases a frame as soon as it has decoded it.
                *request.body_mut() = reservation.attach(bytes).into();
                None
            } else {
                *request.body_mut() = bytes.into();
                Some(reservation)
            }
        } else {
            None
        };
        *request.method_mut() = std::mem::take(&mut head.method);
        *request.uri_mut() = std::mem::take(&mut head.uri);
        *request.headers_mut() = std::mem::take(&mut head.headers);
        Ok(endpoint.call_handler(request).await)
    }

    fn authorize(&self, access: Access, head: &Parts) -> Result<()> {
        let token = || auth::get_bearer_token(&head.headers);
        match (access, &self.keys) {
            (Access::Peer, _) if token().is_some_and(|secret| self.service.verify_secret(secret)) => Ok(()),
            (Access::Peer, _) => Err(Error::new(Code::Unauthorized, "this route is for the nodes of this cluster")),
            (Access::Key(required_scope), Some(keys)) => keys.check(token(), required_scope),
            (Access::Public, Some(_)) => Ok(()),
            (Access::Key(_), None) => {
                origin_check::check_host_and_origin(head).and_then(|()| origin_check::check_fetch_site(head))
            }
            // A link on another site may lead to the console.
            (Access::Public, None) => origin_check::check_host_and_origin(head),
        }
    }
}

impl RequestHandler for RequestDispatcher {
    type Body = ResponseBody;

    /// Fails only if there is no memory even for a rejection. hyper then resets the HTTP/2 stream.
    async fn handle_request(
        connection: Arc<Connection<Self>>,
        request: Request<Incoming>,
    ) -> Result<Response<ResponseBody>> {
        let (dispatcher, start_time) = (&*connection.handler, Instant::now());
        connection.flags.has_progress.store(true, Relaxed);
        connection.read_buffer.mark_consumed();
        let (mut head, mut body) = request.into_parts();
        let (request_id, is_http1) = (RequestId::from_headers(&head.headers), head.version < Version::HTTP_2);

        let endpoint = dispatcher.route_table.find_endpoint(&head.method, head.uri.path());
        let is_cacheable = matches!(head.method, Method::GET | Method::HEAD);
        let revocation = dispatcher.watch_key_revocation(endpoint, &head);
        let (stream, mut response) = match dispatcher.admit_request(&connection, endpoint, &head) {
            Ok(stream) => {
                let handler_future =
                    AssertUnwindSafe(dispatcher.dispatch(&connection, endpoint, &mut head, &mut body)).catch_unwind();
                (
                    stream,
                    request_id
                        .clone()
                        .scope(handler_future)
                        .await
                        .unwrap_or_else(|_| Err(new_panic_error()))
                        .into_response(),
                )
            }
            Err(error) => (None, ApiError::from(error).into_response()),
        };

        let error = response.extensions_mut().remove::<Error>();
        if let Some(error) = &error {
            endpoint.add_allow_header(error, response.headers_mut());
            dispatcher.metrics.count_error(error.code);
        }
        if is_cacheable {
            // A shared cache may otherwise reuse a response, and so hide an acknowledged write.
            response
                .headers_mut()
                .entry(header::CACHE_CONTROL)
                .or_insert(const { HeaderValue::from_static("no-cache") });
        }
        if is_http1 {
            let has_unread_body =
                !body.is_end_stream() && !Box::pin(request_body::discard(body, &connection.read_buffer)).await;
            connection.flags.has_unread_body.store(has_unread_body, Relaxed);
            connection.flags.is_event_stream.store(endpoint.is_event_stream && error.is_none(), Relaxed);
            if has_unread_body
                || connection.is_excess
                || connection.read_buffer.has_grown()
                || dispatcher.draining.load(Relaxed)
            {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
        }
        let elapsed = start_time.elapsed();
        endpoint.metrics.record(response.status(), elapsed);
        dispatcher.log.record(&request_id, &endpoint.name, response.status(), error.as_ref(), elapsed);
        request_id.add_to_response(error.is_some(), response.headers_mut());

        let stream = if stream.is_some() || is_http1 || (endpoint.access == Access::Peer && error.is_none()) {
            stream
        } else {
            let limiter = &dispatcher.service.memory().unauthenticated;
            Some(StreamReservation::new(limiter, &connection.other_stream_bytes, SMALL_RESPONSE_BYTES)?)
        };
        Ok(response.map(|body| ResponseBody { body, stream, revocation }))
    }
}

fn new_panic_error() -> ApiError {
    Error::new(Code::Internal, "the request handler panicked; see the server log").into()
}
