//! Clusters of real Cassandra nodes on this machine, run from Apache's own jars.
//!
//! A [`Cluster`] has its own directory and ports, so several can run at once, and its nodes end when it is dropped or
//! this process dies. Each [`Node`] can be killed, paused, resumed and restarted.

mod certificates;
mod cluster;
mod node;
mod options;

use anyhow::Result;

pub use certificates::Certificates;
pub use cluster::Cluster;
pub use node::Node;
pub use options::{Options, Tls, Tuning};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of nodes, on 127.0.0.1, 127.0.0.2 and so on
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: u8,
    /// The CQL port; 0 picks a free one
    #[arg(long, default_value_t = 9042)]
    port: u16,
    /// Each node's heap size in MiB
    #[arg(long, default_value_t = Options::default().heap_mib)]
    heap_mib: u32,
    /// Require a user and password (cassandra, cassandra)
    #[arg(long)]
    password: bool,
    /// Encrypt clients' connections, with temporary certificates
    #[arg(long, value_enum, default_value_t)]
    tls: Tls,
    /// The workload that the nodes are tuned for
    #[arg(long, value_enum, default_value_t)]
    tuning: Tuning,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let Args { nodes, port, heap_mib, password, tls, tuning } = args;
    let mut cluster = Cluster::start(Options { nodes, port, heap_mib, password, tls, tuning })?;
    for node in cluster.nodes() {
        println!("{}  pid {}  log {}", node.address(), node.pid(), node.get_log_path().display());
    }
    if let Some(Certificates { authority, client, client_key }) = cluster.certificates() {
        println!("CA {}\nclient {}\nkey {}", authority.display(), client.display(), client_key.display());
    }
    println!("Ready at {}. Ctrl-C stops it and deletes its data.", cluster.format_url("KEYSPACE"));
    cluster.nodes_mut().iter_mut().try_for_each(Node::wait)
}
