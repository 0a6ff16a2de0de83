//! Verifies, before a node joins, that its advertised address leads to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use throng_model::{Code, Error, Result};
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    failure_detector::{LeaseStatus, observe_lease},
    lease::RENEWAL_INTERVAL,
    request::NodeRequest,
    slot_map::NodeId,
};

/// Fails unless `address` leads to this node, both from this node and from a running peer.
pub(crate) async fn check_address(cluster: &Arc<Cluster>, address: &str) -> Result<()> {
    let probe = ProbeAddress { address: address.into(), expected_id: cluster.node_id() };
    let own_result = probe.clone().handle(cluster).await;
    own_result.map_err(|error| new_address_error(format!("this node cannot reach itself at {address}: {error}")))?;

    let map = cluster.slot_map();
    let mut unreachable_peer = None;
    for peer in map.nodes.iter().filter(|member| member.address != address && !member.is_draining) {
        match cluster.send_to_node(&peer.address, GetNodeId).await {
            Ok(_) => {
                return cluster.send_to_node(&peer.address, probe).await.map_err(|error| {
                    new_address_error(format!(
                        "the node at {} cannot reach this one at {address}: {error}",
                        peer.address
                    ))
                });
            }
            Err(error) => unreachable_peer = Some((peer, error)),
        }
    }
    // The unreachable peers may all have crashed. A lease renewal shows that one has not.
    if let Some((peer, error)) = unreachable_peer
        && let LeaseStatus::Active(previous) = observe_lease(cluster, peer.id, None).await?
    {
        sleep(RENEWAL_INTERVAL * 2).await;
        let status = observe_lease(cluster, peer.id, Some(previous)).await?;
        if matches!(status, LeaseStatus::Active(observation) if observation.is_alive) {
            let cause = format!("a node is running at {}, and this one cannot reach it: {error}", peer.address);
            return Err(new_address_error(cause));
        }
    }
    Ok(())
}

fn new_address_error(cause: String) -> Error {
    let detail = format!("{cause}; set --advertise, on each node, to a host and port at which the others reach it");
    Error::new(Code::Unavailable, detail)
}

/// Requests a node's id.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetNodeId;

impl NodeRequest for GetNodeId {
    type Handler = Cluster;
    type Response = NodeId;
    const NAME: &str = "GetNodeId";

    async fn handle(self, cluster: &Arc<Cluster>) -> Result<NodeId> {
        Ok(cluster.node_id())
    }
}

/// Succeeds if the receiving node reaches the node `expected_id` at `address`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProbeAddress {
    address: String,
    expected_id: NodeId,
}

impl NodeRequest for ProbeAddress {
    type Handler = Cluster;
    type Response = ();
    const NAME: &str = "ProbeAddress";

    async fn handle(self, cluster: &Arc<Cluster>) -> Result<()> {
        let actual_id = cluster.send_to_node(&self.address, GetNodeId).await?;
        if actual_id == self.expected_id {
            return Ok(());
        }
        let detail = format!("another node responds at that address (id {actual_id}, expected {})", self.expected_id);
        Err(Error::new(Code::Unavailable, detail))
    }
}
