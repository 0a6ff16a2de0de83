//! Sends RPCs to peers.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Serialize, de::DeserializeOwned};
use throng_model::Result;

use crate::{
    cluster::Cluster,
    frame,
    memory::MemoryLimiter,
    request::{NodeRequest, Registered},
    transport::PeerError,
};

impl Cluster {
    /// Sends `request` to the node at `address`, with the request timeout.
    pub async fn send_to_node<R: NodeRequest + Registered>(&self, address: &str, request: R) -> Result<R::Response> {
        self.run_with_timeout(1, self.send_rpc(address, R::NAME, &request, &self.memory.peers)).await??
    }

    /// Runs `request` on every peer, and then on this node. This node's result is first.
    pub async fn broadcast<R: NodeRequest + Registered>(
        &self,
        handler: &Arc<R::Handler>,
        request: R,
    ) -> Vec<Result<R::Response>> {
        let addresses = self.list_peer_addresses();
        let mut results = join_all(addresses.iter().map(|address| self.send_to_node(address, request.clone()))).await;
        results.insert(0, request.handle(handler).await);
        results
    }

    /// Sends the RPC `name`, and charges both frames to `limiter`. The inner result is the peer's.
    pub(crate) async fn send_rpc<Request: Serialize, Response: DeserializeOwned>(
        &self,
        address: &str,
        name: &str,
        request: &Request,
        limiter: &MemoryLimiter,
    ) -> Result<Result<Response>, PeerError> {
        let config = self.peer_config.get().ok_or_else(|| PeerError::NotSent("this node is standalone".into()))?;
        let request = frame::encode_request(name, request);
        let request = limiter.reserve(request.len()).map_err(PeerError::Overloaded)?.attach(request);
        let response = config.peers.call(address, &self.slot_map().secret, request, limiter).await?;
        Ok(frame::decode(&response).map_err(|error| frame::new_response_decode_error(name, address, error)).flatten())
    }
}
