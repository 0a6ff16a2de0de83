//! Cluster options, and the Cassandra settings derived from them.

use std::net::SocketAddr;
use std::path::Path;

/// The configuration of a cluster.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The number of nodes. Node N listens on 127.0.0.N, which on macOS must first be made an alias of `lo0`.
    pub nodes: u8,
    /// The CQL port of every node; 0 picks a free one.
    pub port: u16,
    /// Each node's heap size in MiB.
    pub heap_mib: u32,
    /// Whether clients must log in, as `cassandra` with the password `cassandra`.
    pub password: bool,
    /// Whether clients' connections are encrypted.
    pub tls: Tls,
    /// The workload that the nodes are tuned for.
    pub tuning: Tuning,
}

impl Default for Options {
    fn default() -> Self {
        Self { nodes: 1, port: 0, heap_mib: 1024, password: false, tls: Tls::Off, tuning: Tuning::Stock }
    }
}

/// Whether clients' connections are encrypted.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Tls {
    /// Plain connections
    #[default]
    Off,
    /// Nodes present a certificate
    Server,
    /// Clients must present one too
    Mutual,
}

/// The workload that the nodes are tuned for.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Tuning {
    /// Cassandra's own defaults, for benchmarks
    #[default]
    Stock,
    /// Many small keyspaces, created quickly; the schema may not survive a kill
    Tests,
    /// Fault injection: a write is synced before it is acknowledged, and a restart is quick
    Faults,
}

/// Schema changes skip their flush.
const TEST_FLAGS: &[&str] = &["-Dcassandra.unsafesystem=true", "-Dcassandra.test.flush_local_schema_changes=false"];

/// Disables JMX bean registration and the JVM's optimizing compiler.
const FAST_STARTUP_FLAGS: &[&str] = &[
    "-Dorg.apache.cassandra.disable_mbean_registration=true",
    "-XX:TieredStopAtLevel=1",
    "-XX:ReservedCodeCacheSize=160m",
];

/// Tables allocate no memtable slabs, and long timeouts tolerate a busy machine.
const TEST_YAML: &str = "\
memtable_allocation_type: unslabbed_heap_buffers
key_cache_size: 0MiB
read_request_timeout: 20s
range_request_timeout: 20s
write_request_timeout: 20s
counter_write_request_timeout: 20s
request_timeout: 20s
";

impl Options {
    pub(super) fn build_jvm_flags(&self) -> Vec<String> {
        let mut flags = vec![format!("-Xms{}m", self.heap_mib), format!("-Xmx{}m", self.heap_mib)];
        if self.tuning != Tuning::Stock {
            flags.extend(FAST_STARTUP_FLAGS.iter().map(|&flag| flag.to_owned()));
        }
        if self.tuning == Tuning::Tests {
            flags.extend(TEST_FLAGS.iter().map(|&flag| flag.to_owned()));
        }
        flags
    }

    /// The `cassandra.yaml` of the node that serves CQL at `address`.
    pub(super) fn render_yaml(&self, address: SocketAddr, seed: SocketAddr, cluster_directory: &Path) -> String {
        let ip = address.ip();
        let port = address.port();
        let storage_port = seed.port();
        let sync = if self.tuning == Tuning::Faults { "batch" } else { "periodic\ncommitlog_sync_period: 10000ms" };
        let mut yaml = format!(
            "\
cluster_name: throng-{storage_port}
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
commitlog_sync: {sync}
listen_address: {ip}
rpc_address: {ip}
native_transport_port: {port}
storage_port: {storage_port}
num_tokens: 16
auto_bootstrap: false
auto_snapshot: false
materialized_views_enabled: true
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters:
      - seeds: \"{seed}\"
"
        );
        if self.tuning == Tuning::Tests {
            yaml += TEST_YAML;
        }
        if self.password {
            // Replicated, so that logins survive the loss of a node.
            yaml += &format!("authenticator: PasswordAuthenticator\ndefault_keyspace_rf: {}\n", self.nodes.min(3));
        }
        if self.tls != Tls::Off {
            let directory = cluster_directory.display();
            let mutual = self.tls == Tls::Mutual;
            yaml += &format!(
                "\
client_encryption_options:
  enabled: true
  optional: false
  require_client_auth: {mutual}
  keystore: {directory}/server.pem
  truststore: {directory}/ca.crt
  ssl_context_factory:
    class_name: org.apache.cassandra.security.PEMBasedSslContextFactory
"
            );
        }
        yaml
    }
}
