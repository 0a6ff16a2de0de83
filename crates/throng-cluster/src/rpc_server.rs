//! Dispatches the RPCs of peers, through a table from RPC name to handler.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use throng_model::{Error, Result};

use crate::{
    cluster::{Cluster, RpcFunction},
    frame::{self, RequestFrame},
    request::{NodeRequest, SlotRequest},
    tasks::new_shutdown_error,
};

/// A component that handles RPCs. Implement it only with `register_requests!`.
pub trait RpcHandler: Send + Sync + Sized + 'static {
    /// Adds each of this handler's request types to `registrar`.
    fn register_requests(registrar: &RpcRegistrar<'_, Self>);
}

/// Declares the requests of a handler type, and implements [`RpcHandler`] and `Registered` for them.
///
/// ```
/// # use std::sync::Arc;
/// # use throng_cluster::{Cluster, NodeRequest, register_requests};
/// # struct Handler;
/// # #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// # struct Ping;
/// # impl NodeRequest for Ping {
/// #     type Handler = Handler;
/// #     type Response = ();
/// #     const NAME: &str = "Ping";
/// #     async fn handle(self, _: &Arc<Handler>) -> throng_model::Result<()> { Ok(()) }
/// # }
/// register_requests!(Handler { slot: [], node: [Ping] });
/// # async fn ping(cluster: &Cluster) {
/// let response = cluster.send_to_node("peer:7700", Ping).await;
/// # }
/// ```
///
/// A request that is not listed cannot be sent:
///
/// ```compile_fail,E0277
/// # use std::sync::Arc;
/// # use throng_cluster::{Cluster, NodeRequest, register_requests};
/// # struct Handler;
/// # #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// # struct Ping;
/// # impl NodeRequest for Ping {
/// #     type Handler = Handler;
/// #     type Response = ();
/// #     const NAME: &str = "Ping";
/// #     async fn handle(self, _: &Arc<Handler>) -> throng_model::Result<()> { Ok(()) }
/// # }
/// register_requests!(Handler { slot: [], node: [] });
/// # async fn ping(cluster: &Cluster) {
/// let response = cluster.send_to_node("peer:7700", Ping).await;
/// # }
/// ```
#[macro_export]
macro_rules! register_requests {
    ($handler:ty { slot: [$($slot:ty),* $(,)?], node: [$($node:ty),* $(,)?] $(,)? }) => {
        $(impl $crate::Registered for $slot {})*
        $(impl $crate::Registered for $node {})*

        impl $crate::RpcHandler for $handler {
            fn register_requests(_registrar: &$crate::RpcRegistrar<'_, Self>) {
                $(_registrar.add_slot_request::<$slot>();)*
                $(_registrar.add_node_request::<$node>();)*
            }
        }
    };
}

/// Adds the requests of one handler to a cluster's dispatch table.
pub struct RpcRegistrar<'a, H> {
    cluster: &'a Cluster,
    handler: Weak<H>,
}

impl<H: Send + Sync + 'static> RpcRegistrar<'_, H> {
    /// Dispatches forwarded batches of `R` to the handler.
    pub fn add_slot_request<R: SlotRequest<Handler = H>>(&self) {
        self.add_function(R::NAME, R::READ_ONLY, |cluster, handler, requests: Vec<R>| async move {
            cluster.run_forwarded_batch(&handler, requests).await
        });
    }

    /// Dispatches `R` to the handler.
    pub fn add_node_request<R: NodeRequest<Handler = H>>(&self) {
        self.add_function(R::NAME, false, |_, handler, request: R| async move { request.handle(&handler).await });
    }

    fn add_function<Request, Response, F>(
        &self,
        name: &'static str,
        is_read_only: bool,
        handle: impl Fn(Arc<Cluster>, Arc<H>, Request) -> F + Copy + Send + Sync + 'static,
    ) where
        Request: DeserializeOwned + Send,
        Response: Serialize + Send,
        F: Future<Output = Result<Response>> + Send,
    {
        let handler = self.handler.clone();
        let function: RpcFunction = Box::new(move |cluster, body| {
            let handler = handler.upgrade();
            Box::pin(async move {
                let Some(handler) = handler else { return encode_error(new_shutdown_error()) };
                let request = frame::decode(&body);
                // A request reserves what it queues under its own key, so a flooded key cannot hold the peers' limiter.
                drop(body);
                let result = match request {
                    Ok(request) => handle(cluster.clone(), handler, request).await,
                    Err(error) => Err(frame::new_request_decode_error(name, cluster.address(), error)),
                };
                encode_result(&cluster, result, is_read_only)
            })
        });
        let previous = self.cluster.rpc_functions.write().insert(name, function);
        assert!(previous.is_none(), "RPC `{name}` is registered twice");
    }
}

impl Cluster {
    /// Adds the requests of `handler` to the dispatch table, by a weak reference.
    ///
    /// # Panics
    ///
    /// If the table already has the name of one of those requests.
    pub fn register_handler<H: RpcHandler>(&self, handler: &Arc<H>) {
        H::register_requests(&RpcRegistrar { cluster: self, handler: Arc::downgrade(handler) });
    }

    /// Runs the request in `frame`, and returns the response frame. The caller must have verified the peer's secret.
    pub async fn handle_rpc(self: &Arc<Self>, frame: Bytes) -> Bytes {
        let RequestFrame { name, body } = RequestFrame::split(frame);
        let response = self.rpc_functions.read().get(name.as_str()).map(|function| function(self.clone(), body));
        match response {
            Some(response) => response.await,
            None => encode_error(frame::new_request_decode_error(&name, self.address(), "unknown RPC name")),
        }
    }
}

/// Encodes `result`, charged to the response limiter. Only the response of a read-only request can be rejected.
fn encode_result(cluster: &Cluster, result: Result<impl Serialize>, is_read_only: bool) -> Bytes {
    let response = frame::encode_response(&result);
    // This releases the reservations of the bytes that `response` now has a copy of.
    drop(result);
    let limiter = &cluster.memory.responses;
    let reservation =
        if is_read_only { limiter.reserve(response.len()) } else { Ok(limiter.reserve_unchecked(response.len())) };
    reservation.map_or_else(encode_error, |reservation| reservation.attach(response))
}

fn encode_error(error: Error) -> Bytes {
    frame::encode_response(&Err::<(), _>(error)).into()
}
