//! The register that assigns each slot to a node. Its JSON field names are part of the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{migration_state::MigrationState, slot::Slot};

/// Identifies one incarnation of a node. A node gets a new id when it restarts or is fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl NodeId {
    /// Generates an id from the system's random source.
    pub fn random() -> Self {
        Self(getrandom::u64().expect("the system has a random source"))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The members of a cluster and their slots.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotMap {
    /// The shared secret that authenticates RPCs.
    pub secret: String,
    /// No previous owner of a slot used a write timestamp above this.
    ///
    /// A format 1 node requires the field `floor`, so one that was suspended during an upgrade cannot rejoin.
    #[serde(alias = "floor")]
    pub timestamp_floor: u64,
    /// Incremented when a node observes a rollback of the database.
    #[serde(rename = "epoch", default)]
    pub rollback_epoch: u64,
    /// The members, in the order in which they joined.
    pub nodes: Vec<Member>,
    /// This store's state in a store migration, if it takes part in one.
    #[serde(rename = "relocation")]
    pub migration: Option<MigrationState>,
    /// The commit logs that may have rows, including those of former members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<LogRecord>,
}

/// What the slot map records of one node's commit log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogRecord {
    pub(crate) node_id: NodeId,
    /// A bit for each unavailable segment that has no entry to recover.
    pub(crate) skipped_mask: u16,
    pub(crate) ranges: Vec<LogRange>,
}

/// The entries that the next owner of `slots` must recover: those logged above `start_timestamp`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogRange {
    pub start_timestamp: u64,
    pub slots: Vec<Slot>,
}

/// A node's entry in the slot map.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The node's current id.
    pub id: NodeId,
    /// The host and port at which its peers reach it.
    pub address: String,
    /// Whether it is handing its slots to its peers.
    #[serde(rename = "leaving")]
    pub is_draining: bool,
    /// The slots that it owns.
    pub slots: Vec<Slot>,
}

impl SlotMap {
    /// The name of the register that stores the map.
    pub const REGISTER: &str = "cluster";

    /// Creates the first map of a cluster, with a new secret.
    pub fn with_random_secret() -> Self {
        Self { secret: (0..4).map(|_| format!("{:016x}", NodeId::random().0)).collect(), ..Self::default() }
    }

    /// Makes node `id` the only member and the owner of every slot, with a log that starts at `timestamp_floor`.
    pub fn assign_all_slots(&mut self, id: NodeId, address: &str) {
        self.nodes = vec![Member { id, address: address.into(), is_draining: false, slots: Slot::all().collect() }];
        let range = LogRange { start_timestamp: self.timestamp_floor, slots: Slot::all().collect() };
        self.logs = vec![LogRecord { node_id: id, skipped_mask: 0, ranges: vec![range] }];
    }

    pub(crate) fn find_member(&self, id: NodeId) -> Option<&Member> {
        self.nodes.iter().find(|member| member.id == id)
    }

    pub(crate) fn get_current_owner(&self, slot: Slot) -> Option<&Member> {
        self.nodes.iter().find(|member| member.slots.contains(&slot))
    }

    /// The node that should own `slot`. With rendezvous hashing, a join moves slots only to the new node. While every
    /// node is draining, each slot keeps its current owner.
    pub(crate) fn get_target_owner(&self, slot: Slot) -> Option<&Member> {
        let active = self.nodes.iter().filter(|member| !member.is_draining);
        // Of two incarnations at one address the newer is later in `nodes`, so it wins the tie.
        let get_score = |member: &&Member| xxh3_64_with_seed(member.address.as_bytes(), slot.index() as u64);
        active.max_by_key(get_score).or(self.get_current_owner(slot))
    }

    /// The addresses of the members, except `own_address`.
    pub(crate) fn list_peer_addresses(&self, own_address: Option<&str>) -> Vec<String> {
        let addresses = self.nodes.iter().map(|member| &member.address);
        addresses.filter(|address| Some(address.as_str()) != own_address).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::register::encode_register;

    #[test]
    fn format_1_json_round_trips_with_only_floor_renamed() {
        let nodes = r#"[{"id":7,"address":"a:1","leaving":true,"slots":[0,255]}]"#;
        for (stored_state, state) in [
            ("null", None),
            (r#"{"leaving":"t"}"#, Some(MigrationState::Source("t".into()))),
            (r#"{"retired":"t"}"#, Some(MigrationState::Decommissioned("t".into()))),
            (r#""filling""#, Some(MigrationState::Backfilling)),
            (r#""filled""#, Some(MigrationState::CutoverPending)),
        ] {
            let stored = format!(r#"{{"secret":"s","floor":5,"epoch":2,"nodes":{nodes},"relocation":{stored_state}}}"#);
            let map: SlotMap = serde_json::from_str(&stored).unwrap();
            assert_eq!((map.timestamp_floor, map.rollback_epoch, &map.migration), (5, 2, &state));
            assert_eq!(encode_register(&map), stored.replace("floor", "timestamp_floor"));
        }
        let logs = r#"[{"node_id":7,"skipped_mask":2,"ranges":[{"start_timestamp":5,"slots":[0]}]}]"#;
        assert_eq!(encode_register(&serde_json::from_str::<Vec<LogRecord>>(logs).unwrap()), logs);
    }
}
