//! Migrates a store of an earlier format when a node starts, before it joins the cluster.
//!
//! The `catalog` lists the migrations. Each is a list of idempotent steps, and a `step` receives the pages of a `scan`
//! of one table. The `runner` runs them on one node at a time: the one that holds the `lock` on the register with the
//! `progress`. Other starting nodes wait, and one takes over if that register stops changing.
//!
//! Each write first reserves its timestamp by a compare-and-swap of that register. So a node that has lost the lock
//! starts no write, and its delayed writes lose to those of its successor under last-write-wins. The slot map's floor is
//! raised to the last timestamp before any node joins, so they also lose to every live write.

mod catalog;
mod lock;
mod progress;
mod replay_journal;
mod retry;
mod runner;
mod scan;
mod step;
mod user_ids;

pub(crate) use runner::FormatMigrator;
