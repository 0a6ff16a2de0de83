//! Observes the leases of peers, and fences those that have expired.

use throng_model::Result;
use tokio::time::Instant;

use crate::{
    cluster::Cluster,
    control_state::LeaseObservation,
    fencing::{FencingCause, fence_node, is_rollback, new_fenced_error},
    lease::{LEASE_EXPIRY, LeaseRecord, format_register_name},
    register::Versioned,
    slot_map::NodeId,
};

pub(crate) enum LeaseStatus {
    Active(LeaseObservation),
    /// The peer used no write timestamp above `ceiling`.
    Fenced {
        ceiling: u64,
    },
}

/// Reads the lease of `peer_id`, and fences it if it has been unchanged since `previous` for `LEASE_EXPIRY`.
pub(crate) async fn observe_lease(
    cluster: &Cluster,
    peer_id: NodeId,
    previous: Option<LeaseObservation>,
) -> Result<LeaseStatus> {
    let own_id = cluster.node_id();
    let name = format_register_name(peer_id);
    let Versioned { register, value: record } = cluster.storage.read_register::<LeaseRecord>(&name).await?;
    let max_ceiling = cluster.record_ceiling(record.ceiling);
    // A register at version 0 may have been removed since the caller read the map.
    let exists = register.version > 0;
    if exists && previous.as_ref().is_some_and(|previous| is_rollback(&previous.register, &register)) {
        fence_node(cluster, own_id, FencingCause::Rollback);
        return Err(new_fenced_error());
    }
    if record.is_fenced {
        return Ok(LeaseStatus::Fenced { ceiling: record.ceiling });
    }
    let observation = match previous {
        Some(previous) if previous.register == register => previous,
        _ => {
            let is_alive = exists && previous.is_some();
            return Ok(LeaseStatus::Active(LeaseObservation { register, unchanged_since: Instant::now(), is_alive }));
        }
    };
    let ceiling = if exists { record.ceiling } else { max_ceiling };
    let fenced_record = LeaseRecord { ceiling, is_fenced: true };
    if observation.unchanged_since.elapsed() > LEASE_EXPIRY
        && cluster.storage.compare_and_swap(&name, &register, &fenced_record).await?.is_some()
    {
        return Ok(LeaseStatus::Fenced { ceiling });
    }
    Ok(LeaseStatus::Active(observation))
}
