//! Fault-injecting stores and the conformance suite, for the tests of other crates.

pub mod conformance;
mod failpoint;
mod fault_injection;
pub mod fixtures;
mod gate;
mod injected_error;
pub mod model;
mod partition_faults;
mod replica;
mod rng;
mod simulated;

pub use failpoint::{Delivery, Failpoint, MutatingCall};
pub use fault_injection::{FaultInjectingStore, Faults};
pub use gate::Gate;
pub use partition_faults::PartitionFaults;
pub use simulated::{NetworkFaults, SimulatedClient, SimulatedCluster, Snapshot};

/// Returns a `cql://` URL of a new keyspace on the server at `THRONG_TEST_CQL` (`host:port`).
///
/// # Panics
/// If that variable is not set.
pub fn create_test_cql_url() -> String {
    let hosts = std::env::var("THRONG_TEST_CQL").expect("run `cargo xtask test`, or set THRONG_TEST_CQL=host:port");
    format!("cql://{hosts}/throng_test_{:016x}", fastrand::Rng::new().u64(..))
}
