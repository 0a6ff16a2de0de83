//! Throng's development tasks: `cargo xtask --help` lists them.
//!
//! Each task is a module with its `Args` and a `run`. They share:
//!
//! - [`cassandra`]: clusters of real Cassandra nodes on this machine
//! - [`http`]: a blocking HTTP client
//! - [`jdk17`]: the JDK on which Cassandra and Spark run
//! - [`maven`]: jars, fetched once
//! - [`toolchains`]: the minimum versions of Go, Java, Maven, Node.js and Python
//! - [`tools`]: the system packages that tasks need, installed where possible
//! - [`workspace`]: the workspace's directories, and running commands in it

mod bench;
// Public because each task uses only a part of the launcher.
pub mod cassandra;
mod chaos;
mod deny;
mod dist;
mod e2e;
mod http;
mod imports;
mod jdk17;
mod maven;
mod test;
mod toolchains;
mod tools;
mod workspace;

use clap::Parser;

/// Throng's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check formatting and lints, then run every test against a real Cassandra
    Test(test::Args),
    /// Test the console, the example and the OpenAPI document, with a browser and generated clients
    E2e(e2e::Args),
    /// Check that no crate has an import cycle among its modules
    Imports(imports::Args),
    /// Check the dependencies' licences and sources, and that none is banned
    Deny,
    /// Pack a release archive for this machine's platform
    Dist(dist::Args),
    /// Run a throwaway Cassandra cluster until Ctrl-C
    Cassandra(cassandra::Args),
    /// Kill and pause the nodes of a cluster, and check the history that its clients record
    Chaos(chaos::Args),
    /// Benchmark Throng against other systems
    Bench(bench::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test(args) => test::run(args),
        Task::E2e(args) => e2e::run(args),
        Task::Imports(args) => imports::run(args),
        Task::Deny => deny::run(),
        Task::Dist(args) => dist::run(args),
        Task::Cassandra(args) => cassandra::run(args),
        Task::Chaos(args) => chaos::run(args),
        Task::Bench(args) => bench::run(args),
    }
}
