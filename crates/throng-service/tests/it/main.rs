//! The service's tests. A failing seed is printed, and `THRONG_SEED=n` runs it alone; `THRONG_SEEDS=n` runs n of them.

mod caches;
mod channels;
mod clocks;
mod commit_log;
mod erasure;
mod fencing;
mod format_migrations;
mod future_dates;
mod guarantees;
mod harness;
mod histories;
mod model;
mod moves;
mod read_states;
mod schema;
mod simulation;
mod stores;
mod test_cluster;
mod tombstones;
mod writes;
