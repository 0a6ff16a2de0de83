//! Removes the lease registers of nodes that have left the slot map.
//!
//! A register is removed only after its lease has ended, and only when the map, whose floor then covers the node's
//! timestamps, does not list the node. A renewal compares the register's content, so it fails on a removed register.

use std::{sync::Arc, time::Duration};

use throng_model::Result;
use throng_store::Register;
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    lease::{LeaseRecord, RENEWAL_INTERVAL, parse_node_id},
    register::decode_register,
    slot::Slot,
    slot_map::SlotMap,
};

/// Longer than `LEASE_EXPIRY`, so that a register that is equal in two passes holds an expired lease.
const PASS_INTERVAL: Duration = Duration::from_secs(30);
const REGISTERS_PER_PASS: usize = 1000;

/// Only one node collects: the owner of the slot of `SlotMap::REGISTER`.
pub(crate) async fn run_collector(cluster: Arc<Cluster>) {
    let mut previous = Vec::new();
    loop {
        sleep(RENEWAL_INTERVAL).await;
        if cluster.owns_slot(Slot::from_key(SlotMap::REGISTER)) {
            match remove_expired_leases(&cluster, &previous).await {
                Ok(remaining) => previous = remaining,
                Err(error) => tracing::debug!(%error, "cannot remove expired lease registers"),
            }
            sleep(PASS_INTERVAL).await;
        }
    }
}

/// Removes each unlisted node's register that is fenced or is also in `previous`. Returns those that remain.
async fn remove_expired_leases(cluster: &Cluster, previous: &[(String, Register)]) -> Result<Vec<(String, Register)>> {
    let store = cluster.storage.proxy().active_store();
    let convert_error = |error| cluster.storage.record_error(error);
    let registers = store.list_registers(REGISTERS_PER_PASS).await.map_err(convert_error)?;
    let map = cluster.read_slot_map().await?.value;
    let mut remaining = Vec::new();
    for entry in registers {
        let (name, register) = &entry;
        if parse_node_id(name).is_none_or(|id| map.find_member(id).is_some()) {
            continue;
        }
        let is_fenced = decode_register::<LeaseRecord>(name, register).is_ok_and(|record| record.is_fenced);
        if is_fenced || previous.contains(&entry) {
            store.remove_register(name, register).await.map_err(convert_error)?;
        } else {
            remaining.push(entry);
        }
    }
    Ok(remaining)
}
