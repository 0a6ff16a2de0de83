//! Slot ownership, request routing, RPC and the commit log for nodes that share a store. It contains no chat logic.
//!
//! Keys hash to 256 slots. The slot map, a register in the store, assigns each slot to a node. A node serves a slot for
//! one [`OwnershipEpoch`], and only while its lease is valid. A node on a single-process store is *standalone*: it owns
//! every slot, and its lease never expires.
//!
//! Each layer imports only from the layers listed before it:
//!
//! 1. Node resources: `clock`, `memory`, `tasks` and `register`.
//! 2. Plain state: `slot`, `slot_map`, `migration_state`, `ownership`, `lease`, `log_state`, `storage`, `control_state`
//!    and `cluster`.
//! 3. Failure handling: `fencing`, `rollback`, `lease_renewal`, `failure_detector` and `lease_gc`.
//! 4. Requests: `request` declares them, `router` sends them to a slot's owner, and `rpc_client` and `rpc_server`
//!    exchange them as a `frame` over a `transport`.
//! 5. Writes: `commit_log` makes a batch atomic, and `committer` retries it.
//! 6. Slot assignment: `rebalancer` and `control_loops`.
//! 7. Lifecycle: `clock_sync`, `address_check`, `upgrade`, `membership` and `builder`.
//!
//! The crate calls higher layers only through its own traits: [`ClusterListener`], [`RpcHandler`], [`PeerTransport`]
//! and [`StoreProxy`].

#[macro_use]
mod rpc_server;

mod address_check;
mod builder;
mod clock;
mod clock_sync;
mod cluster;
mod commit_log;
mod committer;
mod control_loops;
mod control_state;
mod failure_detector;
mod fencing;
mod frame;
mod lease;
mod lease_gc;
mod lease_renewal;
mod listener;
mod log_state;
mod membership;
mod memory;
mod migration_state;
mod ownership;
mod rebalancer;
mod register;
mod request;
mod rollback;
mod router;
mod rpc_client;
mod slot;
mod slot_map;
mod storage;
mod tasks;
mod transport;
mod upgrade;

pub use builder::{ClusterBuilder, ClusterComponents};
pub use clock::{HybridClock, MAX_SKEW};
pub use cluster::{Cluster, ClusterConfig, ClusterCounters};
pub use committer::Committer;
pub use control_loops::ControlLoopPauseGuard;
pub use frame::deserialize_shared;
pub use listener::ClusterListener;
pub use log_state::LOG_TABLE;
pub use memory::{MemoryLimiter, MemoryLimiters, Reservation, Reserved};
pub use migration_state::MigrationState;
pub use ownership::{OwnershipEpoch, new_not_owner_error};
pub use register::{Versioned, encode_register};
pub use request::{NodeRequest, Registered, SlotRequest};
pub use rpc_server::{RpcHandler, RpcRegistrar};
pub use slot::{SLOT_COUNT, Slot};
pub use slot_map::{LogRecord, Member, NodeId, SlotMap};
pub use storage::{Storage, StoreProxy, convert_store_error, decode_first_row, decode_rows, flatten_run_error};
pub use tasks::{Tasks, new_shutdown_error};
pub use transport::{PeerConfig, PeerError, PeerTransport};
