//! RPCs from other nodes, and the status and metrics of nodes.

use std::sync::Arc;

use bytes::Bytes;
use prometheus_client::registry::Registry;
use throng_model::{Code, Error, Result};

use super::service::Service;
use crate::metrics::{GetNodeStatus, MetricsCollector, NodeStatus};

impl Service {
    /// Returns whether `secret` authenticates its sender as a node of this cluster.
    pub fn verify_secret(&self, secret: &str) -> bool {
        self.cluster.verify_secret(secret)
    }

    /// Handles a `frame` that another node's [`PeerTransport`](throng_cluster::PeerTransport) sent, and returns the
    /// response frame.
    pub async fn handle_rpc(&self, secret: &str, frame: Bytes) -> Result<Bytes> {
        if !self.verify_secret(secret) {
            let detail = "invalid cluster secret: only a node on the same keyspace may send RPCs";
            return Err(Error::new(Code::Unauthorized, detail));
        }
        Ok(self.cluster.handle_rpc(frame).await)
    }

    /// Adds the service's metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(MetricsCollector(Arc::downgrade(&self.metrics))));
    }

    /// Returns the status of every node in the cluster, this node's first.
    pub async fn list_nodes(&self) -> Vec<NodeStatus> {
        let results = self.cluster.broadcast(&self.metrics, GetNodeStatus).await;
        let mut nodes: Vec<_> = results.into_iter().flatten().map(|response| response.status).collect();
        for member in &self.cluster.slot_map().nodes {
            let address = Some(member.address.clone());
            if nodes.iter().all(|node| node.address != address) {
                nodes.push(NodeStatus { address, slots: member.slots.len(), ..NodeStatus::default() });
            }
        }
        nodes
    }
}
