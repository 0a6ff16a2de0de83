//! Moves a running cluster to another store, for any schema. A standalone node counts as a cluster of one.
//!
//! Every call to the store passes through a node's `switchable_store`. During a move, it hands each write that the
//! source has accepted to `dual_write`, which sends it to the `target` at the same timestamp. One node runs the
//! `coordinator`. That runs the `backfill` beneath those writes, then runs `verify`, and directs the other nodes with
//! the commands in `protocol`. At the `cutover` every node pauses, one compare-and-swap of the slot map decommissions
//! the source, and each node continues on the target with the same slots, caches and streams. `control` starts and
//! aborts a move.
//!
//! The backfill only saves work. The stores are made equal by a verification *attempt*, which has a timestamp floor:
//!
//! 1. Each write above the floor reaches the target. A node that cannot guarantee this invalidates the attempt.
//! 2. Each other write, and its dual write if it had one, completed before the comparison began.
//! 3. Wherever the target differs, the comparison writes the source's value at the floor.
//!
//! So a row that changes during the attempt gets its last write, and any other row gets the source's value. An attempt
//! exists only in memory and ends with any change to the slot map, so a restarted node has no state to recover.

mod backfill;
mod control;
mod coordinator;
mod cutover;
mod dual_write;
mod error;
mod factory;
mod migration;
mod progress;
mod protocol;
mod registers;
mod scan;
mod switchable_store;
mod target;
mod throttled_io;
mod verify;

pub use factory::StoreFactory;
pub use migration::{MigrationConfig, MigrationDependencies, StoreMigration};
pub use switchable_store::SwitchableStore;
